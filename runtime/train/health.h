#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "octile/runtime/train/trainer.h"

namespace octile::train {

// Judges whether a run has diverged, and which of its checkpoints is the last good one. All ranks
// agree on the first, and only the leader knows the second.
class Health {
 public:
  // `skipped_steps` is the optimizer's count, here and below.
  Health(const Job& job, int skipped_steps);

  // Whether good weights were resumed on other data. Their loss on it then starts the measure.
  [[nodiscard]] bool lacks_measure() const { return lacks_measure_; }
  void note_first_weights(double loss);

  void note_step(const StepRecord& record);
  // After each group of `taken` steps.
  void note_skipped_steps(int skipped_steps, std::int64_t taken);
  // Before a save, with the loss of the weights that it will hold, if that could be measured.
  void note_weights(std::optional<double> loss);
  void note_good_checkpoint(std::int64_t step, std::string path);

  [[nodiscard]] int skipped_steps() const { return skipped_steps_; }
  [[nodiscard]] bool is_skipping() const { return last_applied_ != step_; }
  [[nodiscard]] bool has_blown_up() const { return blown_up_loss_.has_value(); }
  [[nodiscard]] std::int64_t last_good_step() const { return last_good_step_; }
  // What a checkpoint of this step holds.
  [[nodiscard]] HealthRecord record() const;

  // Each is an error's text, or empty: why the run cannot go on, and why it is no success if it
  // ends here.
  [[nodiscard]] std::string reason_to_stop() const;
  [[nodiscard]] std::string reason_to_fail(std::optional<double> held_out_loss) const;
  std::vector<std::string> take_notices() { return std::exchange(notices_, {}); }

 private:
  void resume(const Job& job);
  [[nodiscard]] bool ends_in_nans(std::optional<double> held_out_loss) const;
  [[nodiscard]] std::string describe_blow_up() const;
  [[nodiscard]] std::string advice() const;

  double uniform_loss_;  // of a model that knows nothing
  double mean_loss_ = Progress::kNoLoss, lowest_mean_loss_ = Progress::kNoLoss;
  bool lacks_measure_ = false;
  std::optional<double> blown_up_loss_;
  int skipped_steps_;
  std::int64_t step_ = 0, last_finite_ = 0;
  std::int64_t last_applied_ = 0;    // or the last step that looked so
  std::int64_t last_good_step_ = 0;  // 0 if no checkpoint is good
  std::string last_good_path_;
  std::vector<std::string> notices_;
};

}  // namespace octile::train
