#include "octile/ops/scaling_slot.h"

#include <limits>

#include "octile/compiler/ir/functions.h"

namespace octile::ops {

using namespace ir;

Value scale_to_fill(DType format, Value amax) {
  return select(gives_a_scale(amax), scale_for(amax, fp8_max(format)), 1.0F);
}

Value gives_a_scale(Value amax) { return is_finite(amax) & (amax > 0.0F); }

Value scale_for(Value amax, const Operand& limit) {
  return minimum(limit / amax, std::numeric_limits<float>::max());
}

ScalingSlot::ScalingSlot(Builder& k, const std::string& name)
    : scale_(k.input(name + "_scale", f32, {1})),
      inverse_scale_(k.output(name + "_inverse_scale", f32, {1})),
      amax_(k.output(name + "_amax", f32, {1})),
      non_finite_(k.output(name + "_non_finite", i32, {1})) {}

Value ScalingSlot::scale() const { return scale_.load({0}); }

Value ScalingSlot::quantize(DType format, Value values) const {
  const Value quantized = cast(format, values * scale());
  record(max(abs(values)));
  return quantized;
}

void ScalingSlot::record(Value amax) const {
  Builder& k = amax.builder();
  k.when(
      is_finite(amax), [&] { amax_.atomic(Combiner::amax, {0}, amax); },
      [&] { non_finite_.store({0}, 1); });
  k.when((k.program_id(0) | k.program_id(1) | k.program_id(2)) == 0,
         [&] { inverse_scale_.store({0}, 1.0F / scale()); });
}

RunningCast::RunningCast(Builder& k, const ScalingSlot& slot, int rows)
    : slot_(slot), scale_(slot.scale()), amax_(k.variable(k.full({f32, {rows, 1}}, 0))) {}

void RunningCast::record(Value tile, std::optional<Value> real_rows) const {
  const bool by_row = amax_.type().shape.rows > 1;
  if (!real_rows) return amax_.set(maximum(amax_, max(abs(tile), by_row ? 1 : kBothAxes)));
  const Value is_real = tile.builder().row_indices(tile.shape().rows) < *real_rows;
  const Value of_rows = select(is_real, max(abs(tile), 1), 0.0F);
  amax_.set(maximum(amax_, by_row ? of_rows : max(of_rows)));
}

Value RunningCast::scale(Value tile) const { return tile * scale_; }

Value RunningCast::scale(Value tile, Value real_rows) const {
  record(tile, real_rows);
  return scale(tile);
}

void RunningCast::finish() const { slot_.record(max(amax_)); }

}  // namespace octile::ops
