#include "octile/ops/mx/cast.h"

#include <limits>
#include <optional>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/ir/random.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/hash_mix.h"
#include "octile/ops/tiling.h"

namespace octile::ops {
namespace {

using namespace ir;

// Of an f32.
constexpr int kMantissaBits = 23, kBias = 127;
constexpr float kLargestFloat = std::numeric_limits<float>::max();

Value biased_exponent(Value magnitude) { return bitcast(i32, magnitude) >> kMantissaBits; }
Value power_of_two(Value biased) { return bitcast(f32, biased << kMantissaBits); }

struct Rounded {
  Value value, code;
};

// To nearest even, or up wherever the fraction exceeds `uniform`.
Rounded round_to(Minifloat format, Value x, const std::optional<Value>& uniform = {}) {
  const int lowest = format.min_exponent() + kBias;
  const Value magnitude = minimum_number(abs(x), format.largest);
  const Value exponent = maximum(biased_exponent(magnitude), lowest);
  const Value ulp = exponent - format.mantissa_bits;
  const Value exact = magnitude * power_of_two(2 * kBias - ulp);
  const Value ulps =
      uniform ? floor(exact) + select(*uniform < exact - floor(exact), 1.0F, 0.0F) : rint(exact);
  const Value sign = bitcast(i32, x) & std::numeric_limits<std::int32_t>::min();
  // A mantissa that overflows carries into the exponent.
  const Value code = ((exponent - lowest) << format.mantissa_bits) + cast(i32, ulps);
  return {bitcast(f32, bitcast(i32, ulps * power_of_two(ulp)) | sign),
          code | select(sign != 0, 1 << (format.bits() - 1), 0)};
}

struct BlockScale {
  Rounded stored;
  Value multiplier;  // takes the block into the elements' range
};

BlockScale e8m0_scale(const MxCast& p, Value amax) {
  constexpr int kInfinite = 254, kNan = 255;
  constexpr int kSmallest = 1 << (kMantissaBits - 1);  // 2^-127, which is subnormal
  const auto decode = [](Value code) {
    return bitcast(f32, maximum(code << kMantissaBits, kSmallest));
  };
  const Minifloat element = p.format.element;
  Value code;
  if (p.floor_scales) {
    code = maximum(biased_exponent(amax) - element.max_exponent(), 0);
  } else {
    const Value ratio = bitcast(i32, amax * (1 / element.largest));
    code = select(ratio <= kSmallest, 0, (ratio + ((1 << kMantissaBits) - 1)) >> kMantissaBits);
  }
  code = select(is_finite(amax), code, kInfinite);
  const Value is_nan = amax != amax;  // NOLINT(misc-redundant-expression)
  return {{select(is_nan, amax, decode(code)), select(is_nan, kNan, code)},
          decode(2 * kBias - code)};
}

// The order of these operations is Transformer Engine's, since it decides ties.
BlockScale e4m3_scale(Minifloat element, Value amax, Value tensor_scale) {
  const Rounded stored = round_to(kE4m3, amax * (tensor_scale * (1 / element.largest)));
  return {stored, minimum(1.0F / (stored.value * (1.0F / tensor_scale)), kLargestFloat)};
}

// Takes the tensor's amax to the largest product of an element and a block's scale.
Value find_tensor_scale(Builder& k, Minifloat element) {
  const float range = kE4m3.largest * element.largest;
  const Value amax = k.input("amax", f32, {1}).load({0});
  const Value scale = select(is_finite(amax), minimum(range / amax, kLargestFloat), 1.0F);
  const Value is_first = k.program_id(0) == 0;
  k.output("tensor_scale", f32, {1}).masked(is_first).store({0}, scale);
  k.output("inverse_scale", f32, {1}).masked(is_first).store({0}, amax / range);
  return scale;
}

// The values enter the hash so that calls which share a seed, such as the batches of one step, do
// not share their draws.
Value uniform_draws(Builder& k, Value x, Value row, Value column) {
  const Global seed = k.input("seed", i32, {2}, size_of(i32));
  const auto word = [](Value value) { return bitcast(u32, value); };
  const Value zero = k.full({u32}, 0);
  const auto key = philox({word(k.scalar("stream", i32)), zero, zero, zero},
                          {word(seed.load({0})), word(seed.load({1}))});
  const Value of_row = hash_mix(key[0] + word(row + k.row_indices(x.shape().rows)));
  const Value of_place = hash_mix(of_row + word(column + k.column_indices(x.shape().columns)));
  return cast(f32, hash_mix(of_place ^ (key[1] + word(x))) >> 8) * 0x1p-24F;
}

// A tile is one block wide, or else one block high. Squares lie side by side in it.
class TileOfBlocks {
 public:
  TileOfBlocks(Shape tile, Shape block)
      : block_(block), count_{tile.rows / block.rows, tile.columns / block.columns} {}

  // One for each block.
  [[nodiscard]] Value amax(Value x) const {
    if (block_.rows == 1) return max(abs(x), 1);
    const Value of_columns = max(abs(x), 0);
    if (block_.columns == 1) return of_columns;
    return transpose(max(reshape(of_columns, squares()), 1));
  }

  // From one for each block, to what broadcasts to the tile.
  [[nodiscard]] Value spread(Value of_blocks) const {
    if (block_.rows == 1 || block_.columns == 1) return of_blocks;
    return reshape(broadcast(transpose(of_blocks), squares()), {1, squares().size()});
  }

 private:
  [[nodiscard]] Shape squares() const { return {count_.columns, block_.columns}; }

  Shape block_, count_;
};

Kernel cast_kernel(const MxCast& p, const Tiling& tiling) {
  const Shape tile = tiling.tile, block = p.block();
  const Minifloat element = p.format.element;
  Builder k("mx_cast", tiling.options());
  const Global input = k.input("x", p.input, {dynamic, p.columns});
  const Global y = k.output("y", p.codes ? u8 : bf16, {dynamic, p.columns});
  const int across = ceil_div(p.columns, tile.columns);
  k.grid(maximum(ceil_div(input.extent(0), tile.rows), 1) * across);

  const Value row = k.program_id(0) / across * tile.rows;
  const Value column = k.program_id(0) % across * tile.columns;
  const Value x = cast(f32, input.load({row, column}, tile));
  const TileOfBlocks blocks(tile, block);
  const BlockScale scale = p.format.has_tensor_scale()
                               ? e4m3_scale(element, blocks.amax(x), find_tensor_scale(k, element))
                               : e8m0_scale(p, blocks.amax(x));
  std::optional<Value> uniform;
  if (p.stochastic) uniform = uniform_draws(k, x, row, column);
  const Rounded rounded = round_to(element, x * blocks.spread(scale.multiplier), uniform);

  if (p.codes) {
    y.store({row, column}, cast(u8, rounded.code));
    k.output("scales", u8, {dynamic, ceil_div(p.columns, block.columns)})
        .store({row / block.rows, column / block.columns}, cast(u8, scale.stored.code));
  } else {
    y.store({row, column}, cast(bf16, rounded.value * blocks.spread(scale.stored.value)));
  }
  return k.finish();
}

}  // namespace

std::vector<Candidate> candidates(const MxCast& p, const Target& target) {
  require_float_matrix(MxCast::kName, p.columns, p.input);
  require(p.format && (p.along_rows || p.along_columns),
          "mx_cast needs a format, and a direction for its blocks");
  require(!p.floor_scales || p.format.scale == MxScale::e8m0, "only E8M0 scales have a floor rule");
  const int block = p.format.block, length = (target.is_cpu() ? 4096 : 2048) / block;
  const Shape tile = p.along_columns ? Shape{block, length} : Shape{length, block};
  return kernel_candidates(cast_kernel, p, {{.tile = tile, .programs = kProgramPerTile}});
}

}  // namespace octile::ops
