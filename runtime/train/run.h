#pragma once

#include <optional>
#include <string>

#include "octile/runtime/train/trainer.h"

// A whole training run: steps, evaluations, checkpoints and metrics.
namespace octile::train {

// How a front end follows a run, and stops it.
class Observer {
 public:
  virtual ~Observer() = default;

  // Every check of the input has passed.
  virtual void on_start(const Job& /*job*/) {}
  virtual void on_compile(std::size_t /*done*/, std::size_t /*total*/) {}
  virtual void on_step(const StepRecord& /*record*/) {}
  virtual void on_evaluation(std::int64_t /*step*/, double /*loss*/) {}
  virtual void on_notice(const std::string& /*line*/) {}
  // Asked several times a second. Any rank can stop a run, which still saves.
  [[nodiscard]] virtual bool wants_stop() const { return false; }
};

struct Summary {
  std::string device, preset, family;
  std::string initial;  // the folder of the model that is fine-tuned, if the job names one
  Precision precision = Precision::fp8;
  std::int64_t parameters = 0;
  Progress progress;
  int skipped_steps = 0;
  std::optional<bool> ranks_identical;  // if there are several
  std::optional<double> validation_loss;
  std::optional<StrideCheck> stride;
  // Of the warm steps, or of the last step in a run too short to have any.
  std::optional<double> ms_per_step, tokens_per_s;
  std::size_t peak_bytes = 0;
  std::size_t optimizer_bytes = 0;  // of this rank's master weights and moments
  std::int64_t compiled = 0, timed = 0, cache_hits = 0;
  bool stopped = false;
  std::string checkpoint;  // the last that this run wrote
  std::string divergence;  // what to tell the user, if the run ended with ruined weights
};

// Every rank of the job calls this. Only the leader writes files.
Summary run(const Context& context, const Job& job, Observer& observer);

io::Json to_json(const Summary& summary);
// For people: each figure's name, and its value as it is printed.
std::vector<std::pair<std::string, std::string>> rows_of(const Summary& summary);

}  // namespace octile::train
