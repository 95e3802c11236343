#include "cli/train_observer.h"

#include <nlohmann/json.hpp>

#include "cli/counted_progress.h"
#include "cli/device_flags.h"
#include "cli/output.h"
#include "cli/stop.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/train/metrics.h"

namespace octile::cli {
namespace {

using train::Job;

// Losing standard output, as when a terminal closes, must not lose the run: it stops, and is saved.
void print_or_stop(const std::string& line) {
  try {
    print_line(line);
  } catch (const Error&) {
    request_stop();
  }
}

std::string describe(const Job& job, const Device& device) {
  const train::RunConfig& config = job.config;
  const int ranks = job.world.size();
  return fmt::format("{} ({:.3g}M parameters, {}, {}) on {}, {} tokens a step",
                     job.initial ? fmt::format("fine-tuning '{}'", job.initial->folder)
                                 : "training " + train::model_name(config),
                     config.model.spec().parameter_count() / 1e6, train::precision_label(config),
                     ranks == 1 ? device.name() : fmt::format("{} x {}", ranks, device.name()),
                     job.data_description, config.tokens_per_step() * ranks);
}

// All that a rank other than the leader needs.
class Stoppable : public train::Observer {
 public:
  void on_start(const Job& /*job*/) override { stop_on_signals(); }
  [[nodiscard]] bool wants_stop() const override { return is_stop_requested(); }
};

class Display final : public Stoppable {
 public:
  Display(const Device& device, bool json) : device_(device), json_(json) {}

  void on_start(const Job& job) override {
    if (!std::exchange(announced_, true)) announce(device_);
    notice(describe(job, device_));
    if (job.resumed) notice(fmt::format("resuming from '{}'", job.resumed->folder()));
    steps_ = job.config.steps;
    stepping_.reset();
    Stoppable::on_start(job);
  }

  void on_compile(std::size_t done, std::size_t total) override {
    if (device_.info().is_gpu()) compiling_(done, total);
  }

  void on_step(const train::StepRecord& record) override {
    if (json_) print_or_stop(io::to_text(to_json(record)));
    if (!stepping_) stepping_.emplace("step", steps_, record.step - 1);
    stepping_->update(record.step,
                      fmt::format("loss {:.4f}  {:.1f} ms", record.loss, record.milliseconds));
    if (record.step == steps_) stepping_.reset();
  }

  void on_evaluation(std::int64_t step, double loss) override {
    if (json_) {
      print_or_stop(io::to_text(train::evaluation_to_json(step, loss)));
    } else if (step != steps_) {
      print_or_stop(fmt::format("step {}: held-out loss {:.4f}", step, loss));
    }
  }

  void on_notice(const std::string& line) override { notice(line); }

 private:
  const Device& device_;
  bool json_, announced_ = false;
  std::int64_t steps_ = 0;
  autotune::Progress compiling_ = counted_progress("compiling");
  std::optional<ProgressBar> stepping_;
};

}  // namespace

std::unique_ptr<train::Observer> observer_for(const Job& job, const Device& device, bool json) {
  if (job.world.is_leader()) return std::make_unique<Display>(device, json);
  return std::make_unique<Stoppable>();
}

}  // namespace octile::cli
