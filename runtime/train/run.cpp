#include "octile/runtime/train/run.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "octile/autotune/files.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/device/out_of_memory.h"
#include "octile/runtime/io/run_folder.h"
#include "octile/runtime/train/agreement.h"
#include "octile/runtime/train/metrics.h"
#include "octile/runtime/train/report.h"

namespace octile::train {
namespace {

// The host waits for the device about this often, to report and to notice a request to stop.
constexpr double kMillisecondsBetweenWaits = 300;
// Monitoring the FP8 tensors slows a step, so the metrics take only samples.
constexpr int kMonitoredSteps = 50, kShortestMonitoringPeriod = 10;

// A run that skips so many steps in a row has diverged. Fewer may be a scale finding its range.
constexpr int kMostSkippedInARow = 32;

bool is_due(std::int64_t step, int period) { return period != 0 && step % period == 0; }

class Run {
 public:
  Run(const Context& context, const Job& job, ranks::Collective* collective, Observer& observer)
      : config_(job.config),
        world_(job.world),
        observer_(observer),
        folder_(open_folder(job)),
        trainer_(context, job, collective),
        first_step_(step()),
        saved_step_(step()),
        last_progress_(step()),
        skipped_steps_(count_skipped_steps()),
        sound_checkpoint_(job.resumed ? job.resumed->folder() : "") {
    observer_.on_start(job);
    for (const std::string& line : job.notices) observer_.on_notice(line);
    if (job.resumed) describe_changes(*job.resumed);
    pass_on_folder_notices();
    trainer_.compile(
        [&](std::size_t done, std::size_t total) { observer_.on_compile(done, total); });
    open_metrics();
  }

  Summary finish() {
    try {
      train();
    } catch (const InputError&) {
      // A bad id deep in the data must not cost the steps before it.
      if (trainer_.is_between_steps()) save();
      throw;
    }
    save();

    if (step() == config_.steps && trainer_.job().held_out) {
      summary_.validation_loss = evaluate();
    } else if (step() == config_.steps) {
      summary_.stride = trainer_.check_stride();
    }
    summary_.stopped = !summary_.validation_loss && !summary_.stride;
    summarize();
    compare_ranks();
    world_.together([&] { write_report(); });
    return summary_;
  }

 private:
  static std::unique_ptr<io::RunFolder> open_folder(const Job& job) {
    if (job.out.empty() || !job.world.is_leader()) return nullptr;
    return std::make_unique<io::RunFolder>(job.out, job.resumed ? job.resumed->folder() : "",
                                           transformers_files(job.data, job.format));
  }

  [[nodiscard]] std::int64_t step() const { return trainer_.progress().step; }
  [[nodiscard]] bool saves() const { return !trainer_.job().out.empty(); }
  // Zero if no step is monitored. NCCL needs all ranks to leave the graph for the same steps.
  [[nodiscard]] int monitoring_period() {
    if (!saves() || trainer_.state().model().scaling().state().empty()) return 0;
    return std::max(kShortestMonitoringPeriod, config_.steps / kMonitoredSteps);
  }
  int count_skipped_steps() {
    return trainer_.state().optimizer().status(trainer_.context()).skipped_steps;
  }

  void describe_changes(const Checkpoint& resumed) {
    const std::int64_t tokens = trainer_.job().data.tokens;
    if (resumed.data().tokens != tokens) {
      observer_.on_notice(fmt::format("the data has changed from {} tokens to {}, and so its order",
                                      resumed.data().tokens, tokens));
    } else if (const std::string& before = resumed.data().digest;
               !before.empty() && before != trainer_.job().data.digest) {
      observer_.on_notice("the data has changed, though it has as many tokens as before");
    }
    if (resumed.progress().ranks != world_.size()) {
      observer_.on_notice(
          fmt::format("the number of ranks has changed from {} to {}; --batch is for each of them",
                      resumed.progress().ranks, world_.size()));
    }
    if (step() == config_.steps) {
      observer_.on_notice(fmt::format("all {} steps are done; raise --steps to go on", step()));
    }
    if (!saves()) observer_.on_notice("nothing will be saved, since there is no --out");
  }

  void train() {
    while (step() < config_.steps && !world_.any(observer_.wants_stop())) {
      const std::int64_t before = step();
      take_steps();
      watch_skipped_steps(step() - before);
      if (step() == config_.steps) break;
      if (is_due(step(), config_.save_every)) {
        save();
        open_metrics();
      }
      if (is_due(step(), config_.eval_every)) evaluate();
    }
  }

  // As many as fit between two waits, up to the next step after which something is due.
  [[nodiscard]] int steps_at_once() {
    if (!trainer_.is_warm()) return 1;
    const double slowest_ms = world_.reduced(latest_ms_, ranks::Combine::max);
    auto count = static_cast<std::int64_t>(
        std::clamp<double>(kMillisecondsBetweenWaits / slowest_ms, 1, Trainer::kMaxStepsAtOnce));
    for (const int period :
         {config_.steps, config_.save_every, config_.eval_every, monitoring_period()}) {
      if (period != 0) count = std::min(count, period - step() % period);
    }
    return count;
  }

  void take_steps() {
    if (is_due(step(), monitoring_period())) {
      const auto [record, ranges] = trainer_.take_monitored_step();
      log(record);
      add_metric(
          scaling_to_json(trainer_.context(), step(), trainer_.state().model().scaling(), ranges));
      return;
    }
    const bool warm = trainer_.is_warm();
    for (const StepRecord& record : trainer_.take_steps(steps_at_once())) {
      warm_steps_ += warm ? 1 : 0;
      warm_ms_ += warm ? record.milliseconds : 0;
      log(record);
    }
  }

  void log(const StepRecord& record) {
    latest_ms_ = record.milliseconds;
    add_metric(to_json(record));
    observer_.on_step(record);
  }

  void open_metrics() {
    if (folder_ && !metrics_) metrics_.emplace(folder_->file(io::kMetricsFile), step());
  }

  // A full disk may have room again by the next save, so it does not end the run here.
  void add_metric(const io::Json& line) {
    try {
      if (metrics_) metrics_->add(line);
    } catch (const Error& error) {
      metrics_.reset();
      observer_.on_notice(
          fmt::format("{}; the run goes on, without metrics until its next save", error.what()));
    }
  }

  void watch_skipped_steps(std::int64_t taken) {
    const int before = std::exchange(skipped_steps_, count_skipped_steps());
    if (skipped_steps_ - before < taken) last_progress_ = step();
    if (before == 0 && skipped_steps_ > 0) {
      observer_.on_notice(fmt::format(
          "by step {}, a step was skipped for an infinity or a NaN; if more are, lower --lr",
          step()));
    }
    if (step() - last_progress_ < kMostSkippedInARow) return;
    world_.together([&] {
      throw Error(fmt::format(
          "the run has diverged: steps {} to {} were all skipped for an infinity or a NaN; {}",
          last_progress_ + 1, step(),
          sound_checkpoint_.empty()
              ? "start again with a lower --lr"
              : fmt::format(
                    "give a lower --lr, a new --out, and --resume {} or an older checkpoint",
                    sound_checkpoint_)));
    });
  }

  void pass_on_folder_notices() {
    if (!folder_) return;
    for (const std::string& line : folder_->take_notices()) observer_.on_notice(line);
  }

  std::optional<double> evaluate() {
    const std::optional<double> loss = trainer_.evaluate([&] { return observer_.wants_stop(); });
    if (!loss) return loss;
    add_metric(evaluation_to_json(step(), *loss));
    observer_.on_evaluation(step(), *loss);
    return loss;
  }

  void save() {
    if (!saves() || std::exchange(saved_step_, step()) == step()) return;
    const auto write = [&](const std::string& to) { trainer_.save(to); };
    world_.together([&] {
      if (!folder_) return;
      // One that is skipping steps may be of no use, and must not push out those that are.
      const bool is_sound = last_progress_ == step();
      summary_.checkpoint = folder_->publish(
          step(), is_sound ? config_.keep : std::numeric_limits<int>::max(), write);
      if (is_sound) sound_checkpoint_ = summary_.checkpoint;
    });
    pass_on_folder_notices();
  }

  void compare_ranks() {
    if (world_.size() == 1) return;
    summary_.ranks_identical =
        are_ranks_identical(trainer_.context(), world_, trainer_.state().model());
    if (*summary_.ranks_identical) return;
    observer_.on_notice("the ranks' weights or scales differ; a checkpoint has those of rank 0");
  }

  void write_report() {
    if (!folder_ || step() == first_step_) return;
    try {
      autotune::publish_file(folder_->file(io::kReportFile),
                             render_report(config_, summary_, folder_->file(io::kMetricsFile)));
    } catch (const std::runtime_error& error) {
      observer_.on_notice(fmt::format("{}; the checkpoint is saved all the same", error.what()));
    }
  }

  void summarize() {
    const Device& device = trainer_.context().device();
    summary_.device = device.name();
    summary_.preset = config_.preset;
    summary_.precision = config_.options.precision;
    summary_.parameters = config_.model.spec().parameter_count();
    summary_.progress = trainer_.progress();
    summary_.skipped_steps = skipped_steps_;
    if (step() > first_step_) {
      summary_.ms_per_step = warm_steps_ > 0 ? warm_ms_ / warm_steps_ : latest_ms_;
      summary_.tokens_per_s =
          1000 * config_.tokens_per_step() * world_.size() / *summary_.ms_per_step;
    }
    summary_.peak_bytes = device.peak_bytes();
    summary_.compiled = device.counters().compiled;
    summary_.timed = device.counters().timed;
    summary_.cache_hits = device.counters().cache_hits;
  }

  const RunConfig& config_;
  const ranks::World& world_;
  Observer& observer_;
  std::unique_ptr<io::RunFolder> folder_;
  Trainer trainer_;
  std::optional<MetricsFile> metrics_;
  std::int64_t first_step_, saved_step_, warm_steps_ = 0;
  std::int64_t last_progress_;  // the step that ended the latest turn in which any was applied
  int skipped_steps_;
  std::string sound_checkpoint_;  // the latest from before the steps that are being skipped
  double latest_ms_ = 0, warm_ms_ = 0;
  Summary summary_;
};

}  // namespace

Summary run(const Context& context, const Job& job, Observer& observer) {
  context.device().reset_peak();
  require_ranks_agree(job, context.device().info());
  const std::unique_ptr<ranks::Collective> collective =
      ranks::open_collective(job.world, context.device());
  std::optional<Run> started;
  const auto start = [&] { started.emplace(context, job, collective.get(), observer); };
  job.world.together([&] { with_memory_remedy(kTrainingMemoryRemedy, start); });
  return with_memory_remedy(kTrainingMemoryRemedy, [&] { return started->finish(); });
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

io::Json to_json(const Summary& summary) {
  const auto or_null = [](std::optional<double> x) { return x ? io::Json(*x) : io::Json(); };
  io::Json json = {{"device", summary.device},
                   {"precision", name_of(summary.precision)},
                   {"preset", summary.preset},
                   {"parameters", summary.parameters},
                   {"ranks", summary.progress.ranks},
                   {"steps", summary.progress.step},
                   {"skipped_steps", summary.skipped_steps},
                   {"first_loss", summary.progress.first_loss},
                   {"final_loss", summary.progress.last_loss}};
  if (summary.validation_loss) json["validation_loss"] = *summary.validation_loss;
  if (summary.ranks_identical) json["ranks_identical"] = *summary.ranks_identical;
  if (summary.stride) json["stride_ok"] = summary.stride->passed;
  json.update({{"ms_per_step", or_null(summary.ms_per_step)},
               {"tokens_per_s", or_null(summary.tokens_per_s)},
               {"peak_bytes", summary.peak_bytes},
               {"compiled", summary.compiled},
               {"timed", summary.timed},
               {"cache_hits", summary.cache_hits},
               {"stopped", summary.stopped}});
  if (!summary.checkpoint.empty()) json["checkpoint"] = summary.checkpoint;
  return json;
}

}  // namespace octile::train
