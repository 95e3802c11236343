#include <filesystem>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/device_flags.h"
#include "cli/output.h"
#include "cli/run_flags.h"
#include "cli/train_observer.h"
#include "cli/train_summary.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/memory/runtime.h"
#include "octile/runtime/ranks/open.h"
#include "octile/runtime/train/run.h"

namespace octile::cli {
namespace {

using train::Job;
using train::Summary;

class Train final : public Command {
 public:
  void declare(Flags& flags) override {
    declare_run_flags(flags, request_);
    flags.path("--out", "DIR", request_.out, "Where to save checkpoints, metrics and a report");
    flags.path("--resume", "DIR", request_.resume, "Continue a run, and save to its folder");
    flags.toggle("--auto-resume", request_.auto_resume,
                 "Continue the run in --out if it has a checkpoint, or else start it");
    flags.toggle("--deterministic", deterministic_, "Give the same bits on every run, more slowly");
    flags.toggle("--compare", compare_, "Train in BF16, then in FP8, and show both");
  }

  void run(const CommonFlags& common) override {
    ranks::World::run([&](const ranks::World& world) { run_rank(world, common); });
  }

 private:
  void run_rank(const ranks::World& world, const CommonFlags& common) const {
    std::optional<Runtime> runtime;
    Job job;
    world.together([&] {
      runtime.emplace(ranks::open_device(world, quiet_options(common, deterministic_)));
      job = prepare(runtime->device(), world.size());
    });
    job.world = world;
    if (compare_) return compare(*runtime, job, common.json);

    const Summary summary =
        train::run(runtime->context(), job, *observer_for(job, runtime->device(), common.json));
    world.together([&] {
      if (world.is_leader()) print_summary(summary, common.json);
      fail_if_stopped(summary, job);
      if (!summary.divergence.empty()) throw Error(summary.divergence);
    });
  }

  [[nodiscard]] Job prepare(const Device& device, int ranks) const {
    require(!compare_ || (request_.out.empty() && request_.resume.empty()),
            "--compare makes two runs, so it takes neither --out nor --resume");
    train::Request request = request_;
    // There the default is BF16.
    if (compare_ && device.info().emulates_fp8())
      request.flags.insert(request.flags.begin(), {"precision", "--compare", {"fp8"}});
    Job job = prepare_job(request, device.info(), ranks);
    require(!compare_ || device.target().has_fp8(), "--compare needs FP8, which {} lacks",
            device.target().name());
    require(!compare_ || job.config.options.precision == Precision::fp8,
            "--compare runs BF16 and FP8, so it takes no other precision");
    return job;
  }

  static void compare(Runtime& runtime, Job job, bool json) {
    const std::unique_ptr<train::Observer> observer = observer_for(job, runtime.device(), json);
    const auto run_in = [&](Precision precision) {
      runtime.pool().trim();
      job.config.options.precision = precision;
      Summary summary = train::run(runtime.context(), job, *observer);
      job.world.together([&] { fail_if_stopped(summary, job); });
      return summary;
    };
    const Summary baseline = run_in(Precision::bf16);
    if (json && job.world.is_leader()) print_json(to_json(baseline));
    const Summary ours = run_in(Precision::fp8);
    if (job.world.is_leader()) print_comparison(baseline, ours, json);
  }

  static void fail_if_stopped(const Summary& summary, const Job& job) {
    if (!summary.stopped) return;
    const bool saved = !job.out.empty() && (!summary.checkpoint.empty() || job.resumed);
    // The folder may have been renamed.
    const std::string folder =
        summary.checkpoint.empty()
            ? job.out
            : std::filesystem::path(summary.checkpoint).parent_path().string();
    throw Error(fmt::format(
        "stopped at step {} of {}; {}", summary.progress.step, job.config.steps,
        saved ? fmt::format("continue with --resume {}", folder) : "nothing was saved"));
  }

  train::Request request_;
  bool compare_ = false, deterministic_ = false;
};

}  // namespace

std::unique_ptr<Command> make_train() { return std::make_unique<Train>(); }

}  // namespace octile::cli
