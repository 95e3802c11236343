#include "octile/runtime/train/metrics.h"

#include <fstream>
#include <nlohmann/json.hpp>

namespace octile::train {
namespace {

using io::Json;

io::OutputFile open_at(const std::string& path, std::int64_t step) {
  std::string kept;
  for (const Json& line : read_metrics(path)) {
    if (line["step"] <= step) kept += io::to_text(line) + "\n";
  }
  io::replace_file(path, kept);
  return io::OutputFile(path, io::OutputFile::Mode::append);
}

}  // namespace

Json to_json(const StepRecord& record) {
  return {{"step", record.step},
          {"loss", io::shortest(record.loss)},
          {"lr", io::shortest(record.rate)},
          {"ms", io::shortest(record.milliseconds)}};
}

Json evaluation_to_json(std::int64_t step, double loss) {
  return {{"step", step}, {"validation_loss", loss}};
}

Json scaling_to_json(const Context& context, std::int64_t step, const ScalingState& scaling,
                     const std::vector<RangeUse>& ranges) {
  const std::vector<float> scales = context.read_floats(scaling.scales());
  const std::vector<float> newest =
      context.read_floats(scaling.histories()[scaling.histories().extent(0) - 1]);
  Json tensors;
  for (int slot = 0; slot < scaling.size(); ++slot) {
    tensors[scaling.name(slot)] = {{"amax", io::shortest(newest[slot])},
                                   {"scale", io::shortest(scales[slot])},
                                   {"saturated", io::shortest(ranges[slot].saturated)},
                                   {"underflowed", io::shortest(ranges[slot].underflowed)}};
  }
  return {{"step", step}, {"tensors", tensors}};
}

std::vector<Json> read_metrics(const std::string& path) {
  std::vector<Json> lines;
  std::ifstream file(path);
  for (std::string text; std::getline(file, text);) {
    Json line = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (line.contains("step") && line["step"].is_number_integer()) lines.push_back(std::move(line));
  }
  return lines;
}

MetricsFile::MetricsFile(const std::string& path, std::int64_t step) : file_(open_at(path, step)) {}

void MetricsFile::add(const Json& line) { file_.write(io::to_text(line) + "\n"); }

}  // namespace octile::train
