#include "octile/runtime/train/metrics.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "octile/compiler/support/error.h"

namespace octile::train {
namespace {

using io::Json;

Json parse_or_null(std::string_view text) {
  try {
    return io::parse_json(text, "a line of metrics");
  } catch (const InputError&) {
    return {};
  }
}

// Calls visit(line, where it ends). One line at a time is in memory, however long the run was.
void scan(const std::string& path, const auto& visit) {
  if (!io::exists(path)) return;
  const io::MappedFile file(path);
  const std::string_view text = file.text();
  for (std::size_t first = 0, end = 0; (end = text.find('\n', first)) != std::string_view::npos;
       first = end + 1) {
    const Json line = parse_or_null(text.substr(first, end - first));
    if (line.contains("step") && line["step"].is_number_unsigned()) visit(line, end + 1);
  }
}

}  // namespace

Json to_json(const StepRecord& record) {
  return {{"step", record.step},
          {"loss", io::shortest(record.loss)},
          {"gradient_norm", io::shortest(record.gradient_norm)},
          {"lr", io::shortest(record.rate)},
          {"ms", io::shortest(record.milliseconds)},
          {"tokens", record.tokens}};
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

void for_each_metric(const std::string& path, const std::function<void(const Json&)>& visit) {
  scan(path, [&](const Json& line, std::size_t /*end*/) { visit(line); });
}

MetricsFile::MetricsFile(std::string path, std::int64_t step) : path_(std::move(path)) {
  std::size_t kept = 0;
  scan(path_, [&](const Json& line, std::size_t end) {
    if (line["step"] <= step) kept = end;
    if (line["step"] != step || line.contains("tensors")) return;
    lacks_evaluation_ = !line.contains("validation_loss");
  });
  // In place, which takes no room on a disk that is nearly full.
  std::error_code error;
  if (io::exists(path_)) std::filesystem::resize_file(path_, kept, error);
  if (error) throw Error(fmt::format("cannot write '{}': {}", path_, error.message()));
}

void MetricsFile::add(const Json& line) {
  if (!file_) file_.emplace(path_, io::OutputFile::Mode::append);
  file_->write(io::to_text(line) + "\n");
}

}  // namespace octile::train
