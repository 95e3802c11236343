#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "octile/runtime/memory/arena.h"
#include "octile/runtime/train/run_plans.h"
#include "octile/runtime/train/saved_state.h"
#include "octile/runtime/train/stride_check.h"
#include "octile/runtime/train/train_state.h"

namespace octile::train {

struct StepRecord {
  std::int64_t step = 0;  // from 1
  float loss = 0, rate = 0;
  float gradient_norm = 0;  // before clipping
  double milliseconds = 0;  // the mean of the steps that were queued together
  std::int64_t tokens = 0;  // on all ranks, without padding
};

inline constexpr std::string_view kTrainingMemoryRemedy =
    "lower --batch and raise --accumulate, or try --recompute or --memory lean";

// Takes a job's steps, on memory that is all allocated before the first.
class Trainer {
 public:
  static constexpr int kMaxStepsAtOnce = 64;

  // Starts from the job's checkpoint, its initial model or its seed. Rejects a job that the device
  // cannot hold. A job of several ranks needs their collective, and all of them must take the same
  // steps and evaluate together.
  Trainer(const Context& context, Job job, ranks::Collective* collective = nullptr);
  // Compiles now, on every core, what would otherwise be compiled on first use.
  void compile(const autotune::Progress& progress = {}) const { dry_.compile(progress); }

  // Queues `count` steps and then waits for them. A warm step is two uploads, one graph replay and
  // copies of its loss and gradient norm on the device. It stops short of a batch that cannot be
  // read.
  std::vector<StepRecord> take_steps(int count) { return take_steps(count, /*may_replay=*/true); }
  // One step, outside the graph, that also notes how each FP8 tensor uses its format's range.
  std::pair<StepRecord, std::vector<RangeUse>> take_monitored_step();
  // Whether the graph has been captured and has run once, so that steps take their usual time.
  [[nodiscard]] bool is_warm() const { return graph_ != nullptr; }

  // The mean loss on all of the job's held-out windows, or nothing if `stop` said so in between.
  [[nodiscard]] std::optional<double> evaluate(const std::function<bool()>& stop = {});
  // The mean loss of the weights as they are now, on the last few windows that were trained on. A
  // step's own loss is from before its update.
  [[nodiscard]] double evaluate_latest_windows();
  [[nodiscard]] StrideCheck check_stride();
  // Every rank calls this, and `work` runs on the leader. Several ranks can save only within it.
  void on_leader(const std::function<void()>& work) const { saved_.on_leader(work); }
  void save(const std::string& folder, const HealthRecord& health = {});
  // False after a failure that may have left a step half done, and so nothing worth saving.
  [[nodiscard]] bool is_between_steps() const { return is_between_steps_; }

  [[nodiscard]] const Job& job() const { return job_; }
  [[nodiscard]] const Progress& progress() const { return progress_; }
  [[nodiscard]] TrainState& state() { return state_; }
  [[nodiscard]] const Context& context() const { return context_; }
  // Call before each state().step() of one's own, once warm.
  void plan_steady_step() { arena_.follow(plans_.steady_step); }
  // Temporaries that the plans did not foresee, and that took memory of their own.
  [[nodiscard]] std::size_t unplanned_allocations() const { return arena_.strays(); }

 private:
  std::vector<StepRecord> take_steps(int count, bool may_replay);
  [[nodiscard]] std::vector<std::int32_t> read_next_windows() const;
  [[nodiscard]] std::optional<double> mean_loss(const io::Dataset& data, std::int64_t begin,
                                                std::int64_t end,
                                                const std::function<bool()>& stop);
  [[nodiscard]] Progress set_weights(const Context& context);
  void launch_step(bool may_replay);
  void check_network() const;

  Job job_;
  ranks::Collective* collective_;
  DryRun dry_;
  RunPlans plans_;
  TrainState state_;
  SavedState saved_;
  Progress progress_;  // before the arena, so that loading can use that memory
  Tensor results_;     // each queued step's loss and gradient norm
  Arena arena_;
  Context context_;  // on the arena
  bool took_steady_step_ = false, is_between_steps_ = true;
  std::unique_ptr<Graph> graph_;
};

}  // namespace octile::train
