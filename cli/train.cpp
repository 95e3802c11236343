#include <fmt/format.h>

#include <atomic>
#include <csignal>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/counted_progress.h"
#include "cli/output.h"
#include "cli/run_flags.h"
#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"
#include "octile/runtime/tensor/runtime.h"
#include "octile/runtime/train/metrics.h"
#include "octile/runtime/train/run.h"

namespace octile::cli {
namespace {

using train::Job;
using train::Summary;

std::atomic<bool> stop_requested = false;

// Repeats are ignored, since `timeout` and job schedulers send one signal by two routes.
void stop_on_signals() {
  const auto stop = [](int) { stop_requested = true; };
  for (const int signal : {SIGINT, SIGTERM, SIGPIPE}) std::signal(signal, stop);
  // Under `nohup` the run goes on.
  if (std::signal(SIGHUP, stop) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);
}

// Losing standard output, as when a terminal closes, must not lose the run: it stops, and is saved.
void print_or_stop(const std::string& line) {
  try {
    print_line(line);
  } catch (const Error&) {
    stop_requested = true;
  }
}

std::string describe(const Job& job, const Device& device) {
  const train::RunConfig& config = job.config;
  const int ranks = job.world.size();
  return fmt::format("{} ({:.3g}M parameters, {}, {}) on {}, {} tokens a step",
                     job.initial ? fmt::format("fine-tuning '{}'", job.initial->folder)
                                 : "training " + config.preset,
                     config.model.parameter_count() / 1e6, name_of(config.options.precision),
                     ranks == 1 ? device.name() : fmt::format("{} x {}", ranks, device.name()),
                     job.data_description, config.tokens_per_step() * ranks);
}

// All that a rank other than the leader needs.
class Stoppable : public train::Observer {
 public:
  void on_start(const Job& /*job*/) override { stop_on_signals(); }
  [[nodiscard]] bool wants_stop() const override { return stop_requested; }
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

std::unique_ptr<train::Observer> observer_for(const Job& job, const Device& device, bool json) {
  if (job.world.is_leader()) return std::make_unique<Display>(device, json);
  return std::make_unique<Stoppable>();
}

std::vector<std::pair<std::string, std::string>> rows_of(const Summary& summary) {
  std::vector<std::pair<std::string, std::string>> rows = {
      {"precision", std::string(name_of(summary.precision))},
      {"first loss", fmt::format("{:.4f}", summary.progress.first_loss)},
      {"final loss", fmt::format("{:.4f}", summary.progress.last_loss)}};
  if (summary.validation_loss) {
    rows.emplace_back("held-out loss", fmt::format("{:.4f}", *summary.validation_loss));
  }
  if (summary.stride) {
    rows.emplace_back("stride", summary.stride->passed ? "reproduced" : "not learnt");
  }
  rows.emplace_back("skipped steps", std::to_string(summary.skipped_steps));
  if (summary.ms_per_step) {
    rows.emplace_back("ms a step", fmt::format("{:.2f}", *summary.ms_per_step));
    rows.emplace_back("tokens a second", fmt::format("{:.0f}", *summary.tokens_per_s));
  }
  rows.emplace_back("peak memory", format_bytes(summary.peak_bytes));
  return rows;
}

void print_summary(const Summary& summary, bool json) {
  if (json) return print_json(to_json(summary));
  const auto print_row = [](std::string_view name, std::string_view value) {
    print_line(fmt::format("{:<17}{}", name, value));
  };
  if (summary.stride) {
    print_row("prompt", fmt::format("{}", fmt::join(summary.stride->prompt, " ")));
    print_row("generated", fmt::format("{}", fmt::join(summary.stride->generated, " ")));
  }
  for (const auto& [name, value] : rows_of(summary)) print_row(name, value);
  if (!summary.checkpoint.empty()) print_row("saved", summary.checkpoint);
}

void print_comparison(const Summary& baseline, const Summary& ours, bool json) {
  const double speedup = *baseline.ms_per_step / *ours.ms_per_step;
  if (json) {
    Json line = to_json(ours);
    line.update({{"speedup", speedup}, {"bf16", to_json(baseline)}});
    print_json(line);
    return;
  }
  const auto left = rows_of(baseline);
  const auto right = rows_of(ours);
  for (std::size_t i = 0; i < left.size(); ++i) {
    print_line(fmt::format("{:<17}{:>12}{:>14}", left[i].first, left[i].second, right[i].second));
  }
  print_line(fmt::format("FP8 runs at {:.2f} times the speed of BF16, in {:.2f} times the memory",
                         speedup, 1.0 * ours.peak_bytes / baseline.peak_bytes));
}

class Train final : public Command {
 public:
  void declare(Flags& flags) override {
    declare_run_flags(flags, request_);
    // An unset shell variable must not mean a run that saves nothing.
    const auto take_out = [&](const std::string& folder) {
      require(!folder.empty(), "--out is empty; name a folder, or leave the flag out");
      request_.out = folder;
    };
    flags.custom("--out", "DIR", false, take_out,
                 "Where to save checkpoints, metrics and a report");
    flags.text("--resume", "DIR", request_.resume, "Continue a run, and save to its folder");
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
      job = prepare(runtime->device());
    });
    job.world = world;
    if (compare_) return compare(*runtime, job, common.json);

    const Summary summary =
        train::run(runtime->context(), job, *observer_for(job, runtime->device(), common.json));
    world.together([&] {
      if (world.is_leader()) print_summary(summary, common.json);
      fail_if_stopped(summary, job);
    });
  }

  [[nodiscard]] Job prepare(const Device& device) const {
    require(!compare_ || (request_.out.empty() && request_.resume.empty()),
            "--compare makes two runs, so it takes neither --out nor --resume");
    Job job = train::prepare(request_, device.info());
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
    throw Error(fmt::format(
        "stopped at step {} of {}; {}", summary.progress.step, job.config.steps,
        saved ? fmt::format("continue with --resume {}", job.out) : "nothing was saved"));
  }

  train::Request request_;
  bool compare_ = false, deterministic_ = false;
};

}  // namespace

std::unique_ptr<Command> make_train() { return std::make_unique<Train>(); }

}  // namespace octile::cli
