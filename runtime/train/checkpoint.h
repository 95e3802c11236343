#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "octile/runtime/io/tokenizer_folder.h"
#include "octile/runtime/models/model_folder.h"
#include "octile/runtime/train/run_config.h"

namespace octile::train {

// How far a run has come.
struct Progress {
  static constexpr double kNoLoss = std::numeric_limits<double>::quiet_NaN();

  std::int64_t step = 0;           // steps taken
  std::int64_t data_position = 0;  // windows read
  double first_loss = kNoLoss, last_loss = kNoLoss;
  int ranks = 1;        // that took the latest step
  std::string initial;  // the canonical path of the model that the run began from, if any
};

// What a resumed run must know to go on judging whether it diverges.
struct HealthRecord {
  double mean_loss = Progress::kNoLoss, lowest_mean_loss = Progress::kNoLoss;
  std::int64_t skipped_in_a_row = 0;
  std::optional<double> blown_up_loss;
  std::optional<std::int64_t> last_good_step;  // unless this checkpoint is good; 0 if none is
};

// What a run's tokens are.
struct DataSummary {
  bool is_text = false;       // they stand for text: as its bytes, unless there is a tokenizer
  std::int64_t tokens = 0;    // to train on; 0 for the stride task
  bool are_examples = false;  // prompts and completions
  std::shared_ptr<const io::TokenizerFolder> tokenizer;
  std::vector<std::int32_t> end_tokens;  // any of these ends a text
  std::string digest;                    // of the training tokens; empty if it is not known
};

using models::WeightsFormat;

inline constexpr std::string_view kOptimizerFile = "optimizer.safetensors";

// What a checkpoint says of its run, beside the tensors.
struct RunRecord {
  const RunConfig& config;
  const DataSummary& data;
  const Progress& progress;
  const HealthRecord& health;
  WeightsFormat format;
  const models::AdapterBase& base;  // in PEFT's format
};

class SavedState;

void write_checkpoint(const Context& context, const std::string& folder, const RunRecord& run,
                      const SavedState& state, const ScalingState& scaling);
// The files that such a checkpoint has for `transformers` or PEFT, beside its weights.
std::vector<std::string> transformers_files(const DataSummary& data, WeightsFormat format);

// A saved run. Its JSON is read and checked at once, and its tensors when they are asked for.
class Checkpoint {
 public:
  // Takes a checkpoint's folder, or a run's, for its newest checkpoint.
  explicit Checkpoint(const std::string& folder);

  [[nodiscard]] const std::string& folder() const { return folder_; }
  [[nodiscard]] const Assignments& assignments() const { return assignments_; }
  [[nodiscard]] const RunConfig& config() const { return config_; }
  [[nodiscard]] const DataSummary& data() const { return data_; }
  [[nodiscard]] const Progress& progress() const { return progress_; }
  [[nodiscard]] const HealthRecord& health() const { return health_; }
  [[nodiscard]] WeightsFormat format() const { return format_; }
  [[nodiscard]] const models::AdapterBase& base() const { return base_; }
  [[nodiscard]] bool has_scaling() const { return !scaling_slots_.empty(); }
  // Whether the model has the saved recipe and FP8 tensors. If not, it calibrates scales afresh.
  [[nodiscard]] bool has_scaling_for(const Model& model) const;
  // All but a LoRA's base.
  void load(const Context& context, Model& model) const;
  void load_optimizer(const SavedState& state) const;

 private:
  std::string folder_;
  Assignments assignments_;
  RunConfig config_;
  DataSummary data_;
  Progress progress_;
  HealthRecord health_;
  WeightsFormat format_ = WeightsFormat::octile;
  models::AdapterBase base_;
  std::vector<std::string> scaling_slots_;
};

}  // namespace octile::train
