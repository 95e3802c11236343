#include "octile/runtime/models/quantized_linears.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <optional>

#include "octile/compiler/support/error.h"
#include "octile/runtime/models/hub_model.h"
#include "octile/runtime/models/stored_parts.h"

namespace octile::models {
namespace {

constexpr int kWhole = ScaleGrid::kWhole;

using Parts = std::vector<Fp8Tensor>;

BlockShape block_of(WeightScaling scaling) {
  switch (scaling) {
    case WeightScaling::tensor: return {kWhole, kWhole};
    case WeightScaling::channel: return {1, kWhole};
    case WeightScaling::block: return k128x128;
    case WeightScaling::group: return k1x128;
  }
  internal_error("unknown weight scaling");
}

// The scales of the parts, one below another, for these blocks. Nothing if a block would need two.
// Blocks start afresh at each of the `groups` matrices of a stack.
std::optional<std::vector<float>> scales_for(const Parts& parts, WeightScaling scaling,
                                             const Extents& whole, int groups) {
  const BlockShape block = block_of(scaling);
  const std::int64_t rows = scaling == WeightScaling::tensor ? whole[0] : whole[0] / groups;
  const Extents counts = ScaleGrid::extents({rows, whole[1]}, block);
  constexpr float kUnset = -1;
  std::vector<float> scales(whole[0] / rows * counts[0] * counts[1], kUnset);

  std::int64_t row = 0;
  for (const Fp8Tensor& part : parts) {
    const ScaleGrid& grid = part.grid;
    const std::int64_t step = std::gcd(grid.block.columns, block.columns);
    for (std::int64_t own = 0; own < grid.matrix[0]; ++own, ++row) {
      const std::int64_t down = row / rows * counts[0] + row % rows / block.rows;
      for (std::int64_t column = 0; column < whole[1]; column += step) {
        const std::int64_t across = column / block.columns;
        float& scale = scales[scaling == WeightScaling::group ? across * counts[0] + down
                                                              : down * counts[1] + across];
        const float wanted = grid.at(own, column);
        if (scale != kUnset && scale != wanted) return std::nullopt;
        scale = wanted;
      }
    }
  }
  return scales;
}

std::vector<std::byte> codes_of(const Parts& parts, const std::string& folder,
                                const std::string& linear) {
  std::vector<std::byte> codes;
  for (const Fp8Tensor& part : parts) {
    const HostTensor more = part.codes.read();
    require(holds_only_finite(more), "'{}' is damaged: {}.weight holds a NaN", folder, linear);
    codes.insert(codes.end(), more.bytes.begin(), more.bytes.end());
  }
  return codes;
}

std::optional<QuantizedWeight> join(const Parts& parts, const StoredModel& model,
                                    const ModelSpec::BlockLinear& linear) {
  using enum WeightScaling;
  const Extents& whole = model.weights.at(linear.name + ".weight").extents;
  const int groups = std::max(linear.experts, 1);
  for (const WeightScaling scaling : {tensor, channel, block, group}) {
    if ((scaling == group && groups > 1) || !scales_for(parts, scaling, whole, groups)) continue;
    const auto shared = std::make_shared<const Parts>(parts);
    return QuantizedWeight{scaling,
                           [shared, folder = model.folder, name = linear.name] {
                             return codes_of(*shared, folder, name);
                           },
                           [=] { return *scales_for(*shared, scaling, whole, groups); }};
  }
  return std::nullopt;
}

}  // namespace

void adopt_fp8(StoredModel& model, const Fp8Checkpoint& checkpoint) {
  if (checkpoint.tensors.empty()) return;
  std::vector<std::string> widened;
  for (const ModelSpec::BlockLinear& linear : model.spec.linears({"*"})) {
    const auto [parts, is_whole] = StoredParts(model, linear.name, checkpoint.tensors);
    const std::optional<QuantizedWeight> weight =
        is_whole ? join(parts, model, linear) : std::nullopt;
    if (!weight) {
      model.keep_bf16.push_back(linear.name);
      if (!parts.empty()) widened.push_back(linear.name);
      continue;
    }
    model.quantized[linear.name] = *weight;
    // The parts share their input, and the largest of their scales saturates least.
    const auto [least, most] = std::ranges::minmax(parts, {}, &Fp8Tensor::input_scale);
    if (least.input_scale > 0) model.input_scales[linear.name] = 1 / most.input_scale;
  }

  if (model.input_scales.size() != model.quantized.size()) model.input_scales.clear();
  if (checkpoint.quantizes_inputs && !model.quantized.empty()) model.precision = Precision::fp8;
  if (widened.empty()) return;
  model.notices.push_back(
      fmt::format("no FP8 kernel takes the scales that '{}' has for these Linears, so they run in "
                  "BF16: {}",
                  model.folder, some_of(widened)));
}

}  // namespace octile::models
