#include "octile/runtime/fp8/quantizer.h"

#include "octile/runtime/functional/blocks.h"
#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/functional/reductions.h"

namespace octile {

namespace {

ScaleType scale_type(const Recipe& recipe, BlockShape block) {
  return !block.is_per_tensor() && recipe.power_of_two_scales ? ScaleType::power_of_two
                                                              : ScaleType::f32;
}

}  // namespace

Quantizer::Quantizer(DType activation, const QuantFormat& format, ScalingState& scaling,
                     std::string name, int groups)
    : activation_(activation), format_(format), scaling_(&scaling), groups_(groups) {
  format.validate();
  slot_ = scaling.add_slot(std::move(name), format.element);
}

Quantizer::Quantizer(DType activation, DType element, ScalingState& scaling, std::string name,
                     Granularity block, int groups)
    : Quantizer(activation, QuantFormat{element, block, scale_type(scaling.recipe(), block)},
                scaling, std::move(name), groups) {}

Quantizer Quantizer::with_static_scale(const Context& context, const Tensor& x) const {
  Quantizer fixed = *this;
  if (scaling_ == nullptr || format_.has_blocks()) return fixed;
  if (can_fuse()) {
    fixed.static_scale_ = context.empty(f32, {1});
    context.stream().copy(fixed.static_scale_.data(),
                          scaling_->cast_state(slot_, false).scale.data(), sizeof(float));
  } else {
    fixed.static_scale_ = current_scale(context, x, format()).scale;
  }
  return fixed;
}

QuantizedTensor Quantizer::quantize(const Context& context, Use use, const Tensor& x,
                                    const Tensor& column_sums) const {
  if (x.element() == format()) {
    if (column_sums) add_column_sums(context, x, column_sums);
    return {.data = x};
  }
  QuantizedTensor result = allocate(context, use, x.extent(0), x.extent(1));
  quantize_into(context, use, x, result, column_sums);
  return result;
}

QuantizedTensor Quantizer::produce(const Context& context, Use use, std::int64_t rows,
                                   std::int64_t columns, const Producer& producer) const {
  if (!can_fuse())
    return produce_over(context, use, context.empty(activation_, {rows, columns}), producer);
  QuantizedTensor result = allocate(context, use, rows, columns);
  produce_into(context, use, result, producer);
  return result;
}

QuantizedTensor Quantizer::produce_over(const Context& context, Use use, const Tensor& spare,
                                        const Producer& producer) const {
  if (is_fp8(format()) && !format_.has_blocks() && can_fuse())
    return produce(context, use, spare.extent(0), spare.extent(1), producer);
  producer(into(spare));
  return quantize(context, use, spare);
}

QuantizedTensor Quantizer::allocate(const Context& context, Use use, std::int64_t rows,
                                    std::int64_t columns) const {
  if (!is_fp8(format())) return {.data = context.empty(format(), {rows, columns})};
  QuantizedTensor result{.granularity = format_.block, .scale_type = format_.scale};
  if (use.plain) result.data = context.empty(format(), {rows, columns});
  if (use.transposed) result.transposed = context.empty(format(), {columns, rows});
  if (!format_.has_blocks()) {
    result.inverse_scale = context.empty(f32, {1});
  } else {
    allocate_block_scales(context, result, groups_);
  }
  return result;
}

void Quantizer::quantize_into(const Context& context, Use use, const Tensor& x,
                              const QuantizedTensor& result, const Tensor& column_sums) const {
  produce_into(context, use, result, [&](Destination to) {
    if (format_.has_blocks()) return block_cast(context, x, to, column_sums);
    if (!static_scale_ && !can_fuse()) to.cast.scale = current_scale(context, x, format()).scale;
    cast(context, x, to, column_sums);
  });
}

void Quantizer::quantize_weight_into(const Context& context, Use use, const Tensor& weight,
                                     const QuantizedTensor& result) const {
  // Blocks round as they cast. Borrowed slots are Transformer Engine's, which does not round.
  if (weight.element() == bf16 || !is_fp8(format()) || has_blocks() || scaling_->is_borrowed())
    return quantize_into(context, use, weight, result);
  const Tensor rounded = context.empty(bf16, {weight.extent(0), weight.extent(1)});
  cast(context, weight, into(rounded));
  quantize_into(context, use, rounded, result);
}

void Quantizer::produce_into(const Context& context, Use use, const QuantizedTensor& result,
                             const Producer& producer) const {
  if (scaling_ == nullptr) return producer({result});
  CastState state = scaling_->cast_state(slot_, use.recorded);
  if (static_scale_) state.scale = static_scale_;
  producer({result, state, activation_});
  if (use.recorded) scaling_->monitor(context, slot_, result.data);
}

bool Quantizer::holds_its_scale() const {
  return scaling_ != nullptr && !format_.has_blocks() && scaling_->owns_delayed_scales();
}

bool Quantizer::can_fuse() const {
  return scaling_ == nullptr || format_.has_blocks() || scaling_->has_history(slot_);
}

}  // namespace octile
