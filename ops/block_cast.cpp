#include "octile/ops/block_cast.h"

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/gemm/gemm.h"
#include "octile/ops/scaling_slot.h"
#include "octile/ops/tiling.h"

namespace octile::ops {
namespace {

using namespace ir;

constexpr Shape kTile{kScaleBlock, kScaleBlock};

Value block_scale(const BlockCast& p, Value amax) {
  constexpr float kLargest = 0x1p126F;  // whose inverse is still a normal number
  constexpr std::uint32_t kExponent = 0x7F800000;
  Value scale = minimum(fp8_max(p.output) / amax, kLargest);
  if (p.power_of_two) scale = bitcast(f32, bitcast(u32, scale) & kExponent);
  return select(gives_a_scale(amax), scale, 1.0F);
}

Kernel block_cast_kernel(const BlockCast& p, const Tiling& tiling) {
  Builder k("block_cast", tiling.options());
  const Global x = k.input("x", p.input, {dynamic, dynamic, p.columns});
  const Global non_finite = k.output("y_non_finite", i32, {1});
  k.grid(ceil_div(x.extent(1), kScaleBlock) * ceil_div(p.columns, kScaleBlock), x.extent(0));

  const Value matrix = k.program_id(1);
  const Value down = k.program_id(0) / ceil_div(p.columns, kScaleBlock);
  const Value across = k.program_id(0) % ceil_div(p.columns, kScaleBlock);
  const Value values = cast(f32, x.load({matrix, down * kScaleBlock, across * kScaleBlock}, kTile));
  if (p.column_sums) {
    k.inout("column_sums", f32, {p.columns})
        .atomic(Combiner::add, {across * kScaleBlock}, sum(values, 0));
  }

  // Writes the copy whose blocks lie along `axis` of `values`, and returns their amaxes.
  const auto write = [&](const std::string& name, int axis) {
    const bool flips = axis == 0;
    const Value outer = flips ? across : down;
    const Value inner = flips ? down : across;
    const Value amax = max(abs(values), p.square ? kBothAxes : axis);
    const Value scale = block_scale(p, amax);
    const Value quantized = cast(p.output, values * scale);
    k.output(name, p.output, {dynamic, flips ? p.columns : dynamic, flips ? dynamic : p.columns})
        .store({matrix, outer * kScaleBlock, inner * kScaleBlock},
               flips ? transpose(quantized) : quantized);

    const Global inverse_scales =
        k.output(name + "_inverse_scale", f32, {dynamic, dynamic, dynamic});
    const Value inverse = 1.0F / scale;
    if (p.square) {
      inverse_scales.store({matrix, outer, inner}, inverse);
    } else {
      inverse_scales.store({matrix, inner, outer * kScaleBlock},
                           flips ? inverse : transpose(inverse));
    }
    return amax;
  };
  Value amax;
  if (p.plain_copy) amax = write("y", 1);
  if (p.transposed_copy) amax = write("y_transposed", 0);
  k.when(!is_finite(max(amax)), [&] { non_finite.store({0}, 1); });
  return k.finish();
}

}  // namespace

std::vector<Candidate> candidates(const BlockCast& problem, const Target& target) {
  require_float_matrix(BlockCast::kName, problem.columns, problem.input);
  require(is_fp8(problem.output), "block_cast makes e4m3 or e5m2, not {}", name_of(problem.output));
  require(problem.plain_copy || problem.transposed_copy, "a cast must write at least one copy");
  std::vector<Tiling> tilings = {{.tile = kTile, .warps = 8, .occupancy = 2}};
  if (!target.is_cpu()) tilings.push_back({.tile = kTile, .warps = 16, .occupancy = 1});
  return kernel_candidates(block_cast_kernel, problem, tilings);
}

}  // namespace octile::ops
