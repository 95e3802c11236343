#include "octile/ops/layer_norm.h"

#include <algorithm>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/matrix_output.h"
#include "octile/ops/normalize.h"

namespace octile::ops {
namespace {

using namespace ir;

// Both passes go from the last rows to the first. The GEMM before them leaves its last rows in L2,
// and the kernel after them starts with the first.
Value from_the_end(Value row, const Global& x, int height) {
  return (ceil_div(x.extent(0), height) - 1) * height - row;
}

Kernel forward_kernel(const LayerNormForward& p, const Tiling& tiling) {
  Builder k("layer_norm_forward", tiling.options());
  const Global x = k.input("x", p.element, {dynamic, p.width});
  const Global gain = k.input("gain", f32, {p.width});
  std::optional<Global> bias, means;
  if (!p.rms) bias = k.input("bias", f32, {p.width});
  const Value epsilon = k.scalar("epsilon", f32);
  if (!p.rms) means = k.output("mean", f32, {dynamic});
  const Global inverse_deviations = k.output("inverse_deviation", f32, {dynamic});
  const MatrixOutput y(k, tiling, p.output, p.width, Orientation::plain);

  const Shape one_row{1, p.width};
  const Value column = assign_strips(k, tiling, x.extent(0), p.width);
  for_each_tile_in_strip(k, tiling, x.extent(0), [&](Value turn) {
    const Value row = from_the_end(turn, x, tiling.tile.rows);
    const Value rows = row + k.row_indices(tiling.tile.rows);
    const Value values = cast(f32, x.load({row, column}, tiling.tile));
    const Normalized normed = normalize_rows(values, epsilon, p.rms);
    Value result = normed.values * gain.load({0}, one_row);
    if (bias) result = result + bias->load({0}, one_row);
    // Rows past the end would put the bias into the amax.
    y.store(row, column, is_fp8(p.output) ? select(rows < x.extent(0), result, 0.0F) : result);
    if (means) means->store({rows}, normed.mean);
    inverse_deviations.store({rows}, normed.inverse_deviation);
  });
  y.finish();
  return k.finish();
}

// A row spans many blocks and a block of the transposed copy many rows, so no one tile suits both
// the statistics and the cast. Reading `x` twice still beats writing the result wide and reading
// it.
Kernel statistics_kernel(const LayerNormForward& p, const Tiling& tiling) {
  Builder k("layer_norm_statistics", tiling.options());
  const Global x = k.input("x", p.element, {dynamic, p.width});
  const Value epsilon = k.scalar("epsilon", f32);
  const Value column = assign_strips(k, tiling, x.extent(0), p.width);
  for_each_tile_in_strip(k, tiling, x.extent(0), [&](Value turn) {
    const Value row = from_the_end(turn, x, tiling.tile.rows);
    const Value rows = row + k.row_indices(tiling.tile.rows);
    const Normalized normed =
        normalize_rows(cast(f32, x.load({row, column}, tiling.tile)), epsilon, p.rms);
    if (!p.rms) k.output("mean", f32, {dynamic}).store({rows}, normed.mean);
    k.output("inverse_deviation", f32, {dynamic}).store({rows}, normed.inverse_deviation);
  });
  return k.finish();
}

Kernel normalize_kernel(const LayerNormForward& p, const Tiling& tiling) {
  Builder k("normalize", tiling.options());
  const Global x = k.input("x", p.element, {dynamic, p.width});
  const MatrixOutput y(k, tiling, p.output, p.width,
                       orientation_of(p.plain_copy, p.transposed_copy), p.blocks);
  const Value column = assign_strips(k, tiling, x.extent(0), p.width);
  const auto of_columns = [&](const char* name) {
    return k.input(name, f32, {p.width}).load({column}, {1, tiling.tile.columns});
  };
  for_each_tile_in_strip(k, tiling, x.extent(0), [&](Value row) {
    const Value rows = row + k.row_indices(tiling.tile.rows);
    const auto of_rows = [&](const char* name) {
      return k.input(name, f32, {dynamic}).load({rows}, rows.shape());
    };
    Value values = cast(f32, x.load({row, column}, tiling.tile));
    if (!p.rms) values = values - of_rows("mean");
    values = values * of_rows("inverse_deviation") * of_columns("gain");
    // Rows past the end would put the bias into the transposed copy's amaxes.
    if (!p.rms) values = select(rows < x.extent(0), values + of_columns("bias"), 0.0F);
    y.store(row, column, values);
  });
  y.finish();
  return k.finish();
}

int parameters_of(const LayerNormBackward& p) { return p.rms ? 1 : 2; }

// Each program sums its rows' share of the gain's and the bias's gradients into `partials`.
Kernel backward_kernel(const LayerNormBackward& p, const Tiling& tiling, bool prefetch) {
  Builder k("layer_norm_backward", tiling.options());
  const Global d_y = k.input("d_y", p.element, {dynamic, p.width});
  const Global x = k.input("x", p.element, {dynamic, p.width});
  const Global gain = k.input("gain", f32, {p.width});
  std::optional<Global> means;
  if (!p.rms) means = k.input("mean", f32, {dynamic});
  const Global inverse_deviations = k.input("inverse_deviation", f32, {dynamic});
  std::optional<Global> d_residual;
  if (p.residual) d_residual = k.input("d_residual", p.element, {dynamic, p.width});
  const Global d_x = k.output("d_x", p.element, {dynamic, p.width});
  const Global partials = k.output("partials", f32, {parameters_of(p), dynamic, p.width});
  k.grid(partials.extent(1));

  const Shape tile = tiling.tile;
  const Variable d_gain = k.variable(k.full({f32, tile}, 0.0F));
  const Variable d_bias = k.variable(k.full({f32, tile}, 0.0F));
  const Value step = k.program_count(0) * tile.rows;
  const Value start = k.program_id(0) * tile.rows;
  // With `prefetch`, the next rows are on their way while these are worked on.
  const auto reader = [&](const Global& from) -> std::function<Value(Value row)> {
    if (!prefetch) return [=](Value row) { return from.load({row, 0}, tile); };
    const Variable next = k.variable(from.load({from_the_end(start, x, tile.rows), 0}, tile));
    return [=](Value row) {
      const Value current = next.get();
      next.set(from.load({row - step, 0}, tile));
      return current;
    };
  };
  const auto read_x = reader(x), read_d_y = reader(d_y);
  k.loop(start, x.extent(0), step, [&](Value turn) {
    // All loads come first, to be in flight together.
    const Value row = from_the_end(turn, x, tile.rows);
    const Value rows = row + k.row_indices(tile.rows);
    const Value average = means ? means->load({rows}, {tile.rows, 1}) : Value();
    const Value inverse_deviation = inverse_deviations.load({rows}, {tile.rows, 1});
    const Value bypass = d_residual ? d_residual->load({row, 0}, tile) : Value();
    const Value values = read_x(row);
    const Value gradient = cast(f32, read_d_y(row));

    const Value centred = p.rms ? cast(f32, values) : cast(f32, values) - average;
    const Value normed = centred * inverse_deviation;
    d_gain.set(d_gain + gradient * normed);
    if (!p.rms) d_bias.set(d_bias + gradient);

    const Value d_normed = gradient * gain.load({0}, {1, p.width});
    const Value along_normed = mean(d_normed * normed, 1);
    const Value d_centred = p.rms ? d_normed : d_normed - mean(d_normed, 1);
    const Value result = (d_centred - normed * along_normed) * inverse_deviation;
    d_x.store({row, 0}, cast(p.element, d_residual ? result + cast(f32, bypass) : result));
  });
  partials.store({0, k.program_id(0), 0}, sum(d_gain, 0));
  if (!p.rms) partials.store({1, k.program_id(0), 0}, sum(d_bias, 0));
  return k.finish();
}

Kernel parameter_gradients_kernel(const LayerNormBackward& p, const Tiling& tiling) {
  Builder k("layer_norm_parameter_gradients", tiling.options());
  const Global partials = k.input("partials", f32, {parameters_of(p), dynamic, p.width});
  const Global d_gain = k.inout("d_gain", f32, {p.width});
  const Global d_last = p.rms ? d_gain : k.inout("d_bias", f32, {p.width});
  k.grid(ceil_div(p.width, tiling.tile.columns), parameters_of(p));

  const Value column = k.program_id(0) * tiling.tile.columns;
  const Value which = k.program_id(1);
  const Variable sums = k.variable(k.full({f32, tiling.tile}, 0.0F));
  k.loop(0, partials.extent(1), tiling.tile.rows,
         [&](Value row) { sums.set(sums + partials.load({which, row, column}, tiling.tile)); });
  const Value total = sum(sums, 0);
  // One addition to each element, so the order is still fixed.
  k.when(
      which == 0, [&] { d_gain.atomic(Combiner::add, {column}, total); },
      [&] { d_last.atomic(Combiner::add, {column}, total); });
  return k.finish();
}

Plan backward_plan(const LayerNormBackward& p, const Tiling& tiling, const Tiling& summing,
                   bool prefetch) {
  const auto extents = [=](std::span<const Argument> arguments) {
    const std::int64_t tiles =
        ceil_div(tensor_argument(arguments, "x").extents[0], tiling.tile.rows);
    return std::vector<std::int64_t>{parameters_of(p),
                                     std::min<std::int64_t>(tiles, tiling.programs), p.width};
  };
  return {{backward_kernel(p, tiling, prefetch), parameter_gradients_kernel(p, summing)},
          {{"partials", f32, extents}}};
}

// Partial sums cost traffic, so the backward pass starts only as many programs as run at once.
Tiling resident(const Target& target, Tiling tiling, bool prefetch) {
  constexpr int kRegisters = 65536;
  constexpr int kOverhead = 24;
  const int per_element = prefetch ? 8 : 6;
  const int threads = tiling.warps * kWarpSize;
  const int registers = ceil_div(tiling.tile.size(), threads) * per_element + kOverhead;
  tiling.occupancy =
      std::clamp(kRegisters / (threads * registers), 1, std::max(32 / tiling.warps, 1));
  tiling.programs = target.multiprocessors * tiling.occupancy;
  return tiling;
}

}  // namespace

std::vector<Candidate> candidates(const LayerNormForward& problem, const Target& target) {
  require_float_matrix(LayerNormForward::kName, problem.width, problem.element);
  require_floats(LayerNormForward::kName, problem.output);
  validate(problem.blocks, problem.output);
  require(problem.blocks || (problem.plain_copy && !problem.transposed_copy),
          "without blocks, a norm writes the plain copy alone");
  const auto rows = [&](int per_thread, int warps) {
    return row_tiling(target, problem.width, per_thread, warps);
  };
  const auto tilings = target.is_cpu()
                           ? std::vector{interpreter_tiling(problem.width)}
                           : std::vector{rows(32, is_fp8(problem.output) ? 4 : 8), rows(32, 4),
                                         rows(32, 8), rows(64, 4), rows(16, 4)};
  if (!problem.blocks) return kernel_candidates(forward_kernel, problem, tilings);
  return tiled_candidates(
      scale_block_tilings(target, problem.blocks.block),
      [problem, by_rows = tilings.front()](const Tiling& tiling) {
        return Plan{{statistics_kernel(problem, by_rows), normalize_kernel(problem, tiling)}};
      });
}

std::vector<Candidate> candidates(const Normalize& problem, const Target& target) {
  require_float_matrix(Normalize::kName, problem.width, problem.element);
  require_floats(Normalize::kName, problem.output);
  validate(problem.blocks, problem.output);
  return tiled_candidates(
      problem.blocks ? scale_block_tilings(target, problem.blocks.block)
                     : square_tilings(target, problem.width),
      [problem](const Tiling& tiling) { return plan_of(normalize_kernel(problem, tiling)); });
}

std::vector<Candidate> candidates(const LayerNormBackward& problem, const Target& target) {
  require_float_matrix(LayerNormBackward::kName, problem.width, problem.element);
  if (target.is_cpu()) {
    return tiled_candidates({interpreter_tiling(problem.width)}, [problem](const Tiling& tiling) {
      return backward_plan(problem, tiling, {{16, 256}}, false);
    });
  }
  const auto offer = [&](bool prefetch, std::initializer_list<std::pair<int, int>> choices) {
    std::vector<Tiling> tilings;
    for (const auto& [per_thread, warps] : choices) {
      tilings.push_back(
          resident(target, row_tiling(target, problem.width, per_thread, warps), prefetch));
    }
    const auto plan = [=](const Tiling& tiling) {
      return backward_plan(problem, tiling, {{256, 16}, 8}, prefetch);
    };
    return tiled_candidates(tilings, plan, prefetch ? "_prefetch" : "");
  };
  // Measured on an H100: short rows do best on more warps.
  const int best = problem.width <= 1024 ? 12 : 24;
  const auto plain = offer(false, {{best, 4}, {12, 4}, {24, 4}});
  const auto prefetching = offer(true, {{24, 4}, {12, 4}});
  // A program with a multiprocessor to itself has no neighbour to hide its waits.
  return problem.width > 4096 ? join(prefetching, plain) : join(plain, prefetching);
}

}  // namespace octile::ops
