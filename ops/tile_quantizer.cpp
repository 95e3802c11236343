#include "octile/ops/tile_quantizer.h"

#include <bit>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"

namespace octile::ops {
namespace {

using namespace ir;

// What one copy's blocks cover of a tile.
Shape block_in(Shape tile, BlockShape block, bool is_transposed) {
  const Shape shape{block.rows, block.columns};
  const Shape covered = is_transposed ? shape.transposed() : shape;
  for (const int axis : {0, 1}) {
    invariant(covered[axis] == 1 || covered[axis] == tile[axis], "a tile must hold whole blocks");
  }
  return covered;
}

}  // namespace

BlockScale block_scale(const QuantFormat& format, Value amax) {
  constexpr float kLargest = 0x1p126F;  // whose inverse is still a normal number
  const float top = fp8_max(format.element);
  if (format.scale != ScaleType::power_of_two) {
    const Value scale = select(gives_a_scale(amax), minimum(top / amax, kLargest), 1.0F);
    return {scale, 1.0F / scale};
  }
  // The exponent of amax / top, rounded up. Two divisions would cost as much as the cast itself.
  constexpr std::int32_t kOne = 0x3F800000, kExponent = 0x7F800000, kUnit = 0x00800000;
  const Value above = bitcast(i32, amax) + (kOne + kUnit - 1 - std::bit_cast<std::int32_t>(top));
  const Value inverse = select(gives_a_scale(amax), maximum(above, kUnit) & kExponent, kOne);
  return {bitcast(f32, 2 * kOne - inverse), bitcast(f32, inverse)};
}

Orientation orientation_of(bool plain_copy, bool transposed_copy) {
  require(plain_copy || transposed_copy, "a cast must write at least one copy");
  if (!transposed_copy) return Orientation::plain;
  return plain_copy ? Orientation::both : Orientation::transposed;
}

TileQuantizer::TileQuantizer(Builder& k, const std::string& name, DType element,
                             const BlockScaling& blocks, Orientation orientation)
    : k_(&k), element_(element), blocks_(blocks) {
  if (orientation != Orientation::transposed) copies_.push_back(false);
  if (orientation != Orientation::plain) copies_.push_back(true);
  if (!blocks) {
    if (is_fp8(element)) slot_.emplace(k, name);
    return;
  }
  const Builder::Extents stack = {dynamic, dynamic, dynamic};
  if (!copies_.front()) plain_scales_ = k.output(name + "_inverse_scale", f32, stack);
  if (copies_.back()) transposed_scales_ = k.output(name + "_transposed_inverse_scale", f32, stack);
  non_finite_ = k.output(name + "_non_finite", i32, {1});
}

TileQuantizer TileQuantizer::start(Shape tile, bool amax_by_row) const {
  TileQuantizer own = *this;
  if (slot_) own.running_.emplace(*k_, *slot_, amax_by_row ? tile.rows : 1);
  for (const bool is_transposed : blocks_ ? copies_ : std::vector<bool>()) {
    const Shape block = block_in(tile, blocks_.block, is_transposed);
    if (is_transposed != copies_.back()) continue;
    own.largest_ =
        k_->variable(k_->full({f32, {tile.rows / block.rows, tile.columns / block.columns}}, 0.0F));
  }
  return own;
}

void TileQuantizer::record(Value values, std::optional<Value> real_rows) const {
  if (running_) running_->record(values, std::move(real_rows));
}

void TileQuantizer::write(Value values, const Place& place, const Store& store) const {
  if (blocks_) return write_blocks(cast(f32, cast(blocks_.source, values)), place, store);
  const Value elements = cast(element_, running_ ? running_->scale(values) : values);
  for (const bool is_transposed : copies_) store(elements, is_transposed);
}

void TileQuantizer::write_blocks(Value values, const Place& place, const Store& store) const {
  const bool is_2d = blocks_.block.is_2d();
  Value amax, elements;
  BlockScale scales;
  for (const bool is_transposed : copies_) {
    if (!is_2d || is_transposed == copies_.front()) {  // a square is the same in either copy
      amax = max(abs(values), is_2d ? kBothAxes : (is_transposed ? 0 : 1));
      scales = block_scale(blocks_.format(element_), amax);
      elements = cast(element_, values * scales.scale);
    }
    store(elements, is_transposed);
    store_scales(scales.inverse, place, is_transposed);
  }
  largest_->set(maximum(*largest_, amax));
}

void TileQuantizer::store_scales(Value inverse, Place place, bool is_transposed) const {
  const Global& tensor = is_transposed ? *transposed_scales_ : *plain_scales_;
  const int n = blocks_.block.columns;
  const bool is_2d = blocks_.block.is_2d();
  if (!place.matrix && is_2d) {
    const Value matrix_rows = tensor.extent(is_transposed ? 2 : 1) * n;
    place = {place.row % matrix_rows, place.column, place.row / matrix_rows};
  }
  const Value matrix = place.matrix ? *place.matrix : k_->constant(0);
  const Value outer = is_transposed ? place.column : place.row;
  const Value inner = is_transposed ? place.row : place.column;
  if (is_2d) return tensor.store({matrix, outer / n, inner / n}, inverse);
  tensor.store({matrix, inner / n, outer}, is_transposed ? inverse : transpose(inverse));
}

void TileQuantizer::finish() const {
  if (running_) running_->finish();
  if (largest_) k_->when(!is_finite(max(*largest_)), [&] { non_finite_->store({0}, 1); });
}

}  // namespace octile::ops
