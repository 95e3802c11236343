#include "octile/runtime/train/run.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "octile/autotune/files.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/device/out_of_memory.h"
#include "octile/runtime/io/run_folder.h"
#include "octile/runtime/train/agreement.h"
#include "octile/runtime/train/health.h"
#include "octile/runtime/train/metrics.h"
#include "octile/runtime/train/recovery.h"
#include "octile/runtime/train/report.h"

namespace octile::train {
namespace {

// The host waits for the device about this often, to report and to notice a request to stop.
constexpr double kMillisecondsBetweenWaits = 300;
// Monitoring the FP8 tensors slows a step, so the metrics take only samples.
constexpr int kMonitoredSteps = 50, kShortestMonitoringPeriod = 10;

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
        health_(job, count_skipped_steps()) {
    observer_.on_start(job);
    for (const std::string& line : job.notices) observer_.on_notice(line);
    if (job.resumed) describe_changes(*job.resumed);
    if (job.config.lora) describe_adapters();
    if (job.config.shard && collective == nullptr) {
      observer_.on_notice(
          "--shard has no effect on one process; start several with mpirun or srun");
    }
    if (job.initial && !saves()) {
      observer_.on_notice("the fine-tuned model will be discarded, since there is no --out");
    }
    pass_on_notices();
    trainer_.compile(
        [&](std::size_t done, std::size_t total) { observer_.on_compile(done, total); });
    open_metrics();
  }

  Summary finish() {
    try {
      make_up_evaluation();
      measure_first_weights();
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
    if (!summary_.stopped) summary_.divergence = health_.reason_to_fail(summary_.validation_loss);
    summarize();
    compare_ranks();
    world_.together([&] { write_report(); });
    return summary_;
  }

 private:
  static std::unique_ptr<io::RunFolder> open_folder(const Job& job) {
    if (job.out.empty() || !job.world.is_leader()) return nullptr;
    return std::make_unique<io::RunFolder>(job.out, job.resumed ? job.resumed->folder() : "",
                                           transformers_files(job.data, job.format), job.damaged,
                                           models::weights_file(job.format));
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

  void describe_adapters() {
    const LoraOptions& lora = trainer_.state().model().options().lora;
    std::int64_t count = 0;
    for (const auto& [linear, sections] : lora.sections) {
      const auto& extents = trainer_.state().model().parameters().at(linear + ".weight").extents;
      count += lora.rank * (extents[0] + std::ssize(sections) * extents[1]);
    }
    observer_.on_notice(
        fmt::format("only adapters of rank {} are trained, which have {:.3g}M parameters",
                    lora.rank, count / 1e6));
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
    if (resumed.config().seed != config_.seed)
      observer_.on_notice("--seed has changed, and so has the data's order");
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
    bool is_save_due = false;
    while (step() < config_.steps && !world_.any(observer_.wants_stop())) {
      const std::int64_t before = step();
      take_steps();
      watch_skipped_steps(step() - before);
      if (step() == config_.steps) break;
      // The newest checkpoint should be one to go on from, so it waits for a step that is applied.
      is_save_due |= is_due(step(), config_.save_every);
      if (is_save_due && !health_.is_skipping()) {
        is_save_due = false;
        save();
        open_metrics();
      }
      if (is_due(step(), config_.eval_every)) evaluate();
    }
  }

  // As many as fit between two waits, up to the next step after which something is due.
  [[nodiscard]] int steps_at_once() {
    if (!trainer_.is_warm()) return 1;
    const double slowest_ms = world_.reduced(latest_.milliseconds, ranks::Combine::max);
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
      warm_tokens_ += warm ? record.tokens : 0;
      log(record);
    }
  }

  void log(const StepRecord& record) {
    latest_ = record;
    is_report_stale_ = true;
    health_.note_step(record);
    add_metric(to_json(record));
    observer_.on_step(record);
  }

  void open_metrics() {
    if (!folder_ || metrics_) return;
    const std::string path = folder_->file(io::kMetricsFile);
    try {
      metrics_.emplace(path, step());
    } catch (const Error& error) {
      go_on_without_metrics(error);
    }
  }

  void go_on_without_metrics(const Error& error) {
    metrics_.reset();
    observer_.on_notice(
        fmt::format("{}; the run goes on, without metrics until its next save", error.what()));
  }

  // A full disk may have room again by the next save, so it does not end the run here.
  void add_metric(const io::Json& line) {
    try {
      if (metrics_) metrics_->add(line);
    } catch (const Error& error) {
      go_on_without_metrics(error);
    }
  }

  void watch_skipped_steps(std::int64_t taken) {
    health_.note_skipped_steps(count_skipped_steps(), taken);
    pass_on_notices();
    const std::string reason = health_.reason_to_stop();
    if (!reason.empty()) world_.together([&] { throw Error(reason); });
  }

  void pass_on_notices() {
    for (const std::string& line : health_.take_notices()) observer_.on_notice(line);
    if (!folder_) return;
    for (const std::string& line : folder_->take_notices()) observer_.on_notice(line);
  }

  // A save comes before its step's evaluation, so a signal or a crash can fall between them.
  void make_up_evaluation() {
    const Job& job = trainer_.job();
    if (!job.resumed || !job.held_out || step() == config_.steps) return;
    const RunConfig& before = job.resumed->config();
    if (step() != before.steps && !is_due(step(), before.eval_every)) return;
    if (world_.any(metrics_ && metrics_->lacks_evaluation())) evaluate();
  }

  void measure_first_weights() {
    if (!saves() || !health_.lacks_measure() || step() == config_.steps) return;
    if (trainer_.state().model().scaling().is_steady())
      health_.note_first_weights(trainer_.evaluate_latest_windows());
  }

  std::optional<double> evaluate() {
    const std::optional<double> loss = trainer_.evaluate([&] { return observer_.wants_stop(); });
    if (!loss) return loss;
    // A run that had finished has this line already.
    is_report_stale_ |= metrics_ && metrics_->lacks_evaluation();
    if (is_report_stale_) add_metric(evaluation_to_json(step(), *loss));
    observer_.on_evaluation(step(), *loss);
    return loss;
  }

  std::optional<double> loss_of_weights() {
    // No step has been applied, and the memory plan has no evaluation without scales.
    if (health_.is_skipping() && !trainer_.state().model().scaling().is_steady()) return {};
    try {
      return trainer_.evaluate_latest_windows();
    } catch (const InputError&) {
      return {};  // data that can no longer be read must not prevent a save
    }
  }

  void save() {
    if (!saves() || std::exchange(saved_step_, step()) == step()) return;
    const std::optional<double> loss = loss_of_weights();
    health_.note_weights(loss);
    trainer_.on_leader([&] { publish(loss.has_value()); });
    pass_on_notices();
  }

  void publish(bool is_measured) {
    const auto write = [&](const std::string& to) { trainer_.save(to, health_.record()); };
    summary_.checkpoint = folder_->publish(step(), std::numeric_limits<int>::max(), write);
    if (metrics_ && !io::exists(folder_->file(io::kMetricsFile))) {
      metrics_.emplace(folder_->file(io::kMetricsFile), step());
    }
    // One that may be of no use must not push out those that are.
    if (!is_measured || health_.is_skipping() ||
        !has_finite_weights(summary_.checkpoint, trainer_.job().format))
      return;
    if (health_.has_blown_up()) return folder_->prune(config_.keep, health_.last_good_step());
    health_.note_good_checkpoint(step(), summary_.checkpoint);
    folder_->prune(config_.keep);
  }

  void compare_ranks() {
    if (world_.size() == 1) return;
    summary_.ranks_identical =
        are_ranks_identical(trainer_.context(), world_, trainer_.state().model());
    if (*summary_.ranks_identical) return;
    observer_.on_notice("the ranks' weights or scales differ; a checkpoint has those of rank 0");
  }

  void write_report() {
    if (!folder_ || !is_report_stale_) return;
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
    summary_.family = config_.model.family;
    if (trainer_.job().initial) summary_.initial = trainer_.job().initial->folder;
    summary_.precision = config_.options.precision;
    summary_.parameters = config_.model.spec().parameter_count();
    for (const NamedTensor& part : trainer_.state().optimizer().state())
      summary_.optimizer_bytes += dense_bytes(part.tensor.view());
    for (const NamedTensor& master : trainer_.state().optimized_parameters().state())
      summary_.optimizer_bytes += dense_bytes(master.tensor.view());
    summary_.progress = trainer_.progress();
    summary_.skipped_steps = health_.skipped_steps();
    if (step() > first_step_) {
      summary_.ms_per_step = warm_steps_ > 0 ? warm_ms_ / warm_steps_ : latest_.milliseconds;
      summary_.tokens_per_s = warm_steps_ > 0 ? 1000 * warm_tokens_ / warm_ms_
                                              : 1000 * latest_.tokens / latest_.milliseconds;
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
  std::int64_t first_step_, saved_step_, warm_steps_ = 0, warm_tokens_ = 0;
  Health health_;
  bool is_report_stale_ = false;
  StepRecord latest_;
  double warm_ms_ = 0;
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
                   {"family", summary.family},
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
               {"optimizer_bytes", summary.optimizer_bytes},
               {"compiled", summary.compiled},
               {"timed", summary.timed},
               {"cache_hits", summary.cache_hits},
               {"stopped", summary.stopped}});
  if (!summary.checkpoint.empty()) json["checkpoint"] = summary.checkpoint;
  return json;
}

}  // namespace octile::train
