#include "octile/ops/adamw.h"

#include <algorithm>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/ir/random.h"
#include "octile/ops/hash_mix.h"
#include "octile/ops/matrix_output.h"
#include "octile/ops/stochastic_rounding.h"
#include "octile/ops/tensor_layout.h"

namespace octile::ops {
namespace {

using namespace ir;

// A tile of the optimizer's state.
struct State {
  Value weight, first, second;
};

// The unit of a lean first moment. Its ratio to the root of the second stays under 8 with the
// usual betas, and E4M3 holds up to 28 in this unit. So each element has a scale for free.
Value first_moment_unit(Value second) { return sqrt(second) * (1.0F / 16) + 1e-30F; }

State widen(const State& lean) {
  const Value second = cast(f32, lean.second);
  return {cast(f32, lean.weight), cast(f32, lean.first) * first_moment_unit(second), second};
}

// Steps and decays are often under half a unit in the last place: nearest would lose them.
State narrow(const State& wide, const AdamWTypes& types, Value noise) {
  const Value weight = round_stochastically(types.weight, wide.weight, noise);
  const Value second = round_stochastically(types.second_moment, wide.second, noise << 12);
  const Value first = round_stochastically(
      types.first_moment, wide.first * reciprocal(first_moment_unit(second)), noise << 24);
  return {cast(types.weight, weight), cast(types.first_moment, first),
          cast(types.second_moment, second)};
}

Value bias_correction(Value beta, Value steps) {
  return 1.0F - exp2(log2(beta) * cast(f32, steps));
}

Shape state_tile(const Tiling& tiling) {
  constexpr int kPerThread = 16;
  const int rows = tiling.warps * kWarpSize * kPerThread / tiling.tile.columns;
  return {std::min(rows, tiling.tile.rows), tiling.tile.columns};
}

// Puts the f32 tile whose top is `row` together from the parts that `make` gives.
Value gather(Shape whole, Shape part, Value row, const std::function<Value(Value row)>& make) {
  Builder& k = row.builder();
  const SharedTile gathered = k.shared("gathered", {f32, whole}, 1)[0];
  k.sync();  // the last tile has been read
  k.loop(0, whole.rows / part.rows, 1, [&](Value index) {
    gathered.rows(index * part.rows, part.rows).store(make(row + index * part.rows));
  });
  k.sync();
  return gathered.load();
}

Kernel adamw_kernel(const AdamWUpdate& p, const AdamWTypes& types, const Tiling& tiling) {
  // The state of a whole block would not fit in registers, so its weights gather in shared memory.
  const Shape tile = p.blocks ? state_tile(tiling) : tiling.tile;
  Builder k("adamw", tiling.options());
  const Global weights = k.inout("weight", types.weight, {dynamic, p.columns});
  const Global first_moments = k.inout("first_moment", types.first_moment, {dynamic, p.columns});
  const Global second_moments = k.inout("second_moment", types.second_moment, {dynamic, p.columns});
  const Global gradients = k.input("gradient", p.gradient, {dynamic, p.columns});
  std::optional<Global> mask;
  if (p.masked) mask = k.input("mask", boolean, {dynamic, p.columns});
  const Value rate = k.input("learning_rate", f32, {1}).load({0});
  Value factor = k.input("factor", f32, {1}).load({0});
  if (is_fp8(p.gradient)) factor = factor * k.input("gradient_inverse_scale", f32, {1}).load({0});
  const Value applies = k.input("skip", i32, {1}).load({0}) == 0;
  const Value steps = k.input("counts", i32, {2}).load({0});
  const Value beta1 = k.scalar("beta1", f32);
  const Value beta2 = k.scalar("beta2", f32);
  const Value epsilon = k.scalar("epsilon", f32);
  const Value decay = rate * k.scalar("weight_decay", f32);
  const Value key = p.lean ? random_bits(k.scalar("seed", i64), cast(i64, steps)) : Value();
  std::optional<MatrixOutput> copy;
  if (p.copy != f32) {
    copy.emplace(k, tiling, p.copy, p.columns, orientation_of(true, p.transposed_copy), p.blocks);
  }

  const DType source = is_fp8(p.copy) && !p.blocks ? bf16 : f32;  // blocks name their own

  const Value step_size = rate / bias_correction(beta1, steps);
  const Value unbias = rsqrt(bias_correction(beta2, steps));
  const auto advance = [&](const State& state, Value gradient) -> State {
    const Value first = state.first * beta1 + gradient * (1.0F - beta1);
    const Value second = state.second * beta2 + gradient * gradient * (1.0F - beta2);
    const Value step = first * step_size * reciprocal(sqrt(second) * unbias + epsilon);
    return {state.weight - (state.weight * decay + step), first, second};
  };

  const Value column = assign_strips(k, tiling, weights.extent(0), p.columns);
  // Returns the weights that are then in memory.
  const auto update = [&](Value row) {
    const Index at = {row, column};
    const State before{weights.load(at, tile), first_moments.load(at, tile),
                       second_moments.load(at, tile)};
    Value gradient = cast(f32, gradients.load(at, tile)) * factor;
    if (mask) gradient = select(mask->load(at, tile), gradient, 0.0F);
    State after = advance(p.lean ? widen(before) : before, gradient);
    if (p.lean) {
      const Value index =
          (row + k.row_indices(tile.rows)) * p.columns + (column + k.column_indices(tile.columns));
      after = narrow(after, types, hash_mix(bitcast(u32, index) + key));
    }
    k.when(applies, [&] {
      weights.store(at, after.weight);
      first_moments.store(at, after.first);
      second_moments.store(at, after.second);
    });
    return copy ? select(applies, cast(f32, after.weight), cast(f32, before.weight)) : Value();
  };
  for_each_tile_in_strip(k, tiling, weights.extent(0), [&](Value row) {
    const Value updated =
        tile == tiling.tile ? update(row) : gather(tiling.tile, tile, row, update);
    if (copy) copy->store(row, column, cast(f32, cast(source, updated)));
  });
  if (copy) copy->finish();
  return k.finish();
}

std::vector<Tiling> tilings(const AdamWUpdate& p, const Target& target) {
  if (p.blocks) return scale_block_tilings(target, p.blocks.block);
  if (target.is_cpu()) return {interpreter_tiling(std::min(p.columns, 256))};
  const auto block = [&](Shape tile, int warps) {
    Tiling tiling = block_tiling(target, p.columns, tile, warps);
    tiling.occupancy = 16 / warps;  // 128 registers
    return tiling;
  };
  // 32 rows of FP8 fill a sector of the transposed copy.
  if (p.transposed_copy)
    return {block({32, 64}, 4), block({32, 128}, 8), block({64, 64}, 8), block({32, 64}, 8)};
  return {block({4, 256}, 4), block({8, 256}, 4), block({8, 256}, 8)};
}

}  // namespace

AdamWTypes lean_adamw_types(const Target& target) {
  return {f16, target.has_fp8() ? e4m3 : bf16, bf16};
}

std::vector<Candidate> candidates(const AdamWUpdate& problem, const Target& target) {
  require_float_matrix(AdamWUpdate::kName, problem.columns, problem.copy);
  require_floats(AdamWUpdate::kName, problem.gradient);
  validate(problem.blocks, problem.copy);
  const AdamWTypes types = problem.lean ? lean_adamw_types(target) : AdamWTypes{};
  return tiled_candidates(tilings(problem, target), [problem, types](const Tiling& tiling) {
    return plan_of(adamw_kernel(problem, types, tiling));
  });
}

ExampleData example_data(const AdamWUpdate&, std::string_view name, const TensorLookup& tensor) {
  if (name != "counts") return {.is_positive = name == "second_moment"};
  // The steps so far, whose bias correction is a divisor.
  return {std::vector(static_cast<std::size_t>(element_count(tensor(name))), 1)};
}

}  // namespace octile::ops
