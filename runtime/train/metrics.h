#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "octile/runtime/io/file.h"
#include "octile/runtime/train/trainer.h"

// A run's history, as JSON Lines. Each line has a "step".
namespace octile::train {

io::Json to_json(const StepRecord& record);
io::Json evaluation_to_json(std::int64_t step, double loss);
// Each FP8 tensor's latest amax, its next scale, and the shares that saturated and underflowed.
io::Json scaling_to_json(const Context& context, std::int64_t step, const ScalingState& scaling,
                         const std::vector<RangeUse>& ranges);

// Visits each line in turn, and leaves out what is not such a line, as one that a crash has torn.
// There are none if there is no file.
void for_each_metric(const std::string& path, const std::function<void(const io::Json&)>& visit);

class MetricsFile {
 public:
  // Drops the lines after `step`, which a resumed run is about to write again.
  MetricsFile(std::string path, std::int64_t step);

  // The first line creates the file, so a run that takes no step leaves none.
  void add(const io::Json& line);
  // Whether the step that the file was opened at had its loss there, but no evaluation.
  [[nodiscard]] bool lacks_evaluation() const { return lacks_evaluation_; }

 private:
  std::string path_;
  bool lacks_evaluation_ = false;
  std::optional<io::OutputFile> file_;
};

}  // namespace octile::train
