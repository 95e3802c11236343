#include "octile/runtime/train/health.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <numeric>

#include "octile/runtime/io/run_folder.h"

namespace octile::train {
namespace {

// A run that skips so many steps in a row has diverged. Fewer may be a scale finding its range.
constexpr int kMostSkippedInARow = 32;

// The moving mean of the loss reaches back about so many steps.
constexpr double kStepsInMean = 16;

// The nat that is added keeps the noise of a loss near zero from counting.
bool is_far_above(double loss, double usual) {
  return !std::isfinite(loss) || loss > 1.5 * usual + 1;
}

bool is_no_better(double loss, double uniform) { return loss >= 0.99 * uniform; }

}  // namespace

Health::Health(const Job& job, int skipped_steps)
    : uniform_loss_(std::log(job.config.model.vocabulary)), skipped_steps_(skipped_steps) {
  if (job.resumed) resume(job);
}

void Health::resume(const Job& job) {
  const Checkpoint& saved = *job.resumed;
  const HealthRecord& record = saved.health();
  step_ = saved.progress().step;
  last_applied_ = step_ - record.skipped_in_a_row;
  mean_loss_ = record.mean_loss;
  lowest_mean_loss_ = record.lowest_mean_loss;
  blown_up_loss_ = record.blown_up_loss;

  note_good_checkpoint(step_, saved.folder());
  if (record.last_good_step) {
    const std::filesystem::path run = (std::filesystem::path(saved.folder()) / "..");
    note_good_checkpoint(*record.last_good_step,
                         run.lexically_normal() / io::checkpoint_name(*record.last_good_step));
  }
  if (has_blown_up()) notices_.push_back(describe_blow_up());

  // Other data has other losses, but those of ruined weights must not become the measure.
  if (saved.data().digest != job.data.digest) {
    lacks_measure_ = !record.last_good_step;
    mean_loss_ = lowest_mean_loss_ = record.last_good_step ? uniform_loss_ : Progress::kNoLoss;
  }
}

void Health::note_first_weights(double loss) {
  if (std::isfinite(loss)) mean_loss_ = std::max(loss, std::min(loss + 1, uniform_loss_));
}

void Health::note_step(const StepRecord& record) {
  step_ = record.step;
  if (!std::isfinite(record.loss)) return;
  if (std::isfinite(record.gradient_norm)) last_finite_ = step_;
  if (record.loss == 0) return;  // as when no token is scored, which says nothing of the weights
  // The mean comes down from above, so that one easy batch cannot set the measure.
  if (std::isnan(mean_loss_)) mean_loss_ = std::max<double>(uniform_loss_, record.loss);
  mean_loss_ += (record.loss - mean_loss_) / kStepsInMean;
  lowest_mean_loss_ = std::fmin(lowest_mean_loss_, mean_loss_);
}

void Health::note_skipped_steps(int skipped_steps, std::int64_t taken) {
  const int before = std::exchange(skipped_steps_, skipped_steps);
  if (skipped_steps == before) {
    last_applied_ = step_;
  } else if (skipped_steps - before < taken) {
    last_applied_ = std::max(last_applied_, last_finite_);
  }
  if (before == 0 && skipped_steps > 0) {
    notices_.push_back(fmt::format(
        "by step {}, a step was skipped for an infinity or a NaN; if more are, lower --lr", step_));
  }
}

void Health::note_weights(std::optional<double> loss) {
  if (!loss) return;
  const bool had_blown_up = has_blown_up();
  // Ruined weights often settle at a uniform guess, which need not be far above the best.
  const double best = lowest_mean_loss_;
  const bool has_collapsed = best < uniform_loss_ - 1 && is_no_better(*loss, uniform_loss_);
  const bool is_far_from_back = *loss > std::max(best, std::midpoint(best, uniform_loss_));
  const bool is_high =
      is_far_above(*loss, best) || has_collapsed || (had_blown_up && is_far_from_back);
  blown_up_loss_ = is_high ? loss : std::nullopt;
  if (has_blown_up() == had_blown_up) return;
  notices_.push_back(has_blown_up()
                         ? describe_blow_up()
                         : fmt::format("by step {}, the loss is back at {:.4g}", step_, *loss));
}

void Health::note_good_checkpoint(std::int64_t step, std::string path) {
  last_good_step_ = step;
  last_good_path_ = std::move(path);
}

HealthRecord Health::record() const {
  HealthRecord record{mean_loss_, lowest_mean_loss_, step_ - last_applied_, blown_up_loss_};
  if (is_skipping() || has_blown_up()) record.last_good_step = last_good_step_;
  return record;
}

std::string Health::reason_to_stop() const {
  if (step_ - last_applied_ < kMostSkippedInARow) return "";
  return fmt::format(
      "the run has diverged: steps {} to {} were all skipped for an infinity or a NaN; {}",
      last_applied_ + 1, step_, advice());
}

// One bad window can give a NaN, so this takes a second sign. So can a scale that has yet to find
// its range, before any step has been applied.
bool Health::ends_in_nans(std::optional<double> held_out_loss) const {
  if (last_applied_ == 0) return false;
  const bool is_nan_in_training = !std::isfinite(blown_up_loss_.value_or(0));
  if (!held_out_loss) return is_nan_in_training && is_skipping();
  return !std::isfinite(*held_out_loss) && (is_nan_in_training || is_skipping());
}

std::string Health::reason_to_fail(std::optional<double> held_out_loss) const {
  if (ends_in_nans(held_out_loss))
    return fmt::format("the run has diverged: its loss ends as an infinity or a NaN; {}", advice());
  const double loss = blown_up_loss_.value_or(0);
  if (!std::isfinite(loss) || !is_no_better(loss, uniform_loss_)) return "";
  // A few hard windows can be as bad as that.
  if (!is_far_above(loss, uniform_loss_) && held_out_loss &&
      !is_no_better(*held_out_loss, uniform_loss_))
    return "";
  return fmt::format(
      "the run has diverged: its loss ends at {:.4g}, and a uniform guess has {:.4g}; {}", loss,
      uniform_loss_, advice());
}

std::string Health::describe_blow_up() const {
  const double loss = blown_up_loss_.value_or(Progress::kNoLoss);
  return fmt::format("by step {}, the loss has blown up {}; unless it recovers, {}", step_,
                     std::isfinite(loss)
                         ? fmt::format("from {:.4g} to {:.4g}", lowest_mean_loss_, loss)
                         : "to an infinity or a NaN",
                     advice());
}

std::string Health::advice() const {
  if (last_good_step_ == 0) return "start again with a lower --lr";
  return fmt::format("give a lower --lr, a new --out, and --resume {}",
                     io::exists(last_good_path_)
                         ? last_good_path_ + ", the last good checkpoint"
                         : fmt::format("with a checkpoint of step {} or before", last_good_step_));
}

}  // namespace octile::train
