#include <chrono>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/counted_progress.h"
#include "cli/device_flags.h"
#include "cli/hub.h"
#include "cli/model_flags.h"
#include "cli/preparing.h"
#include "cli/run_flags.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/io/run_folder.h"
#include "octile/runtime/train/model_calls.h"
#include "octile/runtime/tuning/call_list.h"
#include "octile/runtime/tuning/tuner.h"

namespace octile::cli {
namespace {

class Warmup final : public Command {
 public:
  void declare(Flags& flags) override {
    declare_model_folder(flags, folder_);
    flags.path("--shapes", "FILE", list_, "A JSON list of problems, such as OCTILE_RECORD writes");
    flags.toggle("--deterministic", deterministic_, "Compile for such a run, and tune nothing");
    flags.toggle("--fp8-attention", fp8_attention_, "With --model, as in generate and eval");
    declare_run_flags(flags, request_);
  }

  void run(const CommonFlags& common) override {
    // A model that is only run takes --precision, as it does in `generate`.
    if (!folder_.empty() && request_.flags.size() == 1 && request_.flags[0].key == "precision") {
      precision_ = std::exchange(request_.flags, {}).front().only_value();
    }
    require(int{request_.has_settings()} + int{!folder_.empty()} + int{!list_.empty()} <= 1,
            "give just one of --model, --shapes and a model's settings");
    require(!fp8_attention_ || !folder_.empty(), "--fp8-attention needs --model");
    const auto start = std::chrono::steady_clock::now();
    DeviceOptions options = quiet_options(common, deterministic_);
    options.may_compile_ahead = true;
    options.settings.tune_on_first_use = false;  // all at once is faster
    const std::unique_ptr<Device> device = open_device(options);
    const std::vector<autotune::Call> calls = calls_for(*device);
    announce(*device);
    if (device->target().is_cpu()) {
      notice("the interpreter needs no warming up; give --arch to compile ahead for a GPU");
    }
    warm_up(*device, calls, {counted_progress("compiling"), counted_progress("tuning")});

    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
    const autotune::Counters& counters = device->counters();
    if (common.json) {
      return print_json({{"target", device->target().name()},
                         {"problems", calls.size()},
                         {"compiled", counters.compiled.load()},
                         {"timed", counters.timed.load()},
                         {"cache_hits", counters.cache_hits.load()},
                         {"seconds", spent.count()}});
    }
    print_line(fmt::format(
        "{} problem{} for {}: {} kernels compiled, {} found in the cache, {} candidates "
        "timed, {:.1f} s",
        calls.size(), calls.size() == 1 ? "" : "s", device->target().name(),
        counters.compiled.load(), counters.cache_hits.load(), counters.timed.load(),
        spent.count()));
  }

 private:
  [[nodiscard]] bool is_only_run() const {
    return !folder_.empty() && (!precision_.empty() || fp8_attention_ || !io::exists(folder_) ||
                                !io::holds_checkpoint(folder_));
  }

  [[nodiscard]] std::vector<autotune::Call> calls_for(Device& device) const {
    if (!list_.empty()) return read_calls(list_);
    if (is_only_run()) {
      const models::StoredModel stored = open_model_folder(folder_);
      InferenceOptions options = stored.named_options(precision_, device.target());
      options.fp8_attention = fp8_attention_;
      return train::model_calls(device, stored, options);
    }
    const train::Job job =
        folder_.empty()
            ? prepare_job(request_, device.info())
            : train::prepare_dry_run(folder_, device.info(), prepare_cached, folder_of_model);
    for (const std::string& line : job.notices) notice(line);
    return model_calls(device, job);
  }

  train::Request request_;
  std::string folder_, list_, precision_;
  bool deterministic_ = false, fp8_attention_ = false;
};

}  // namespace

std::unique_ptr<Command> make_warmup() { return std::make_unique<Warmup>(); }

}  // namespace octile::cli
