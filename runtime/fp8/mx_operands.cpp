#include "octile/runtime/fp8/mx_operands.h"

#include "octile/autotune/digest.h"

namespace octile {

using enum MxBlocks;

MxOperands::MxOperands(const ScalingState& scaling, std::string_view name)
    : scaling_(&scaling), stream_(std::stoul(autotune::digest(name).substr(0, 8), nullptr, 16)) {}

MxOperands::Pair MxOperands::for_forward(const Context& context, const QuantizedTensor& x,
                                         const QuantizedTensor& weight) const {
  if (scaling_ == nullptr) return {x, weight};
  return {round_to_mx(context, x.data, {format(), along_rows}),
          round_to_mx(context, weight.data, of_weight(along_rows))};
}

MxOperands::Pair MxOperands::for_input_gradient(const Context& context, const QuantizedTensor& d_y,
                                                const QuantizedTensor& weight) const {
  if (scaling_ == nullptr) return {d_y, weight};
  return {round_to_mx(context, d_y.data, of_gradient(along_rows)),
          round_to_mx(context, weight.data, of_weight(along_columns))};
}

MxOperands::Pair MxOperands::for_weight_gradient(const Context& context, const QuantizedTensor& d_y,
                                                 const QuantizedTensor& x) const {
  if (scaling_ == nullptr) return {d_y, x};
  const bool transforms = format() == kNvfp4 && scaling_->recipe().hadamard_transform;
  const auto round = [&](const Tensor& operand, const MxRounding& rounding) {
    return round_to_mx(context, transforms ? hadamard_transform(context, operand) : operand,
                       rounding);
  };
  return {round(d_y.data, of_gradient(along_columns)), round(x.data, {format(), along_columns})};
}

MxFormat MxOperands::format() const {
  if (scaling_ == nullptr) return {};
  return scaling_->recipe().scaling == Recipe::Scaling::nvfp4 ? kNvfp4 : kMxfp8;
}

// Squares give both passes the same matrix.
MxRounding MxOperands::of_weight(MxBlocks blocks) const {
  return {format(),
          format() == kNvfp4 && scaling_->recipe().square_weight_blocks ? squares : blocks};
}

MxRounding MxOperands::of_gradient(MxBlocks blocks) const {
  const Recipe& recipe = scaling_->recipe();
  if (format() == kMxfp8) return {recipe.gradient_format() == e5m2 ? kMxfp8E5m2 : kMxfp8, blocks};
  return {.format = kNvfp4,
          .blocks = blocks,
          .seed = recipe.stochastic_rounding ? scaling_->rounding_seed() : Tensor(),
          .stream = static_cast<std::int32_t>(stream_ + static_cast<std::uint32_t>(blocks))};
}

}  // namespace octile
