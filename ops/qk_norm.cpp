#include "octile/ops/qk_norm.h"

#include <algorithm>
#include <array>
#include <bit>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/normalize.h"
#include "octile/ops/tiling.h"

namespace octile::ops {
namespace {

using namespace ir;

// The queries or the keys.
struct Part {
  std::string name;
  int first_column, groups, width;
};

std::array<Part, 2> parts_of(const QkNormShape& p) {
  const auto part = [&](const char* name, int first, int columns) {
    const int width = p.group != 0 ? p.group : columns;
    return Part{name, first, columns / width, width};
  };
  return {part("q", 0, p.query_columns), part("k", p.query_columns, p.key_columns)};
}

int groups_of(const QkNormShape& p) { return parts_of(p)[0].groups + parts_of(p)[1].groups; }

// The grid's second axis counts the groups of queries, and then those of keys.
void in_own_group(Builder& k, const QkNormShape& p,
                  const std::function<void(const Part&, Value group, Value column)>& body) {
  const std::array<Part, 2> parts = parts_of(p);
  const auto run = [&](const Part& part, Value group) {
    body(part, group, group * part.width + part.first_column);
  };
  const Value group = k.program_id(1);
  k.when(
      group < parts[0].groups, [&] { run(parts[0], group); },
      [&] { run(parts[1], group - parts[0].groups); });
}

Kernel forward_kernel(const QkNormForward& p, const Tiling& tiling) {
  const Builder::Extents extents = {dynamic, p.query_columns + p.key_columns};
  Builder k("qk_norm_forward", tiling.options());
  const Global qk = k.inout("qk", p.element, extents);
  std::optional<Global> input;
  if (p.keep_input) input = k.output("input", p.element, extents);
  const Value epsilon = k.scalar("epsilon", f32);
  k.grid(ceil_div(qk.extent(0), tiling.tile.rows), groups_of(p));

  const Value row = k.program_id(0) * tiling.tile.rows;
  in_own_group(k, p, [&](const Part& part, Value, Value column) {
    const Value gain = k.input(part.name + "_gain", f32, {part.width}).load({0}, {1, part.width});
    const Value x = qk.load({row, column}, {tiling.tile.rows, part.width});
    if (input) input->store({row, column}, x);
    const Value normed = normalize_rows(cast(f32, x), epsilon, /*rms=*/true).values;
    qk.store({row, column}, cast(p.element, normed * gain));
  });
  return k.finish();
}

// Each program leaves its share of a gain's gradient in a row of that gain's partial sums.
Kernel backward_kernel(const QkNormShape& p, const Tiling& tiling) {
  const Builder::Extents extents = {dynamic, p.query_columns + p.key_columns};
  Builder k("qk_norm_backward", tiling.options());
  const Global d_qk = k.inout("d_qk", p.element, extents);
  const Global input = k.input("input", p.element, extents);
  const Value epsilon = k.scalar("epsilon", f32);
  k.grid(tiling.programs, groups_of(p));

  in_own_group(k, p, [&](const Part& part, Value group, Value column) {
    const Shape tile{tiling.tile.rows, part.width};
    const Value gain = k.input(part.name + "_gain", f32, {part.width}).load({0}, {1, part.width});
    const Variable d_gain = k.variable(k.full({f32, tile}, 0.0F));
    k.loop(k.program_id(0) * tile.rows, input.extent(0), tiling.programs * tile.rows,
           [&](Value row) {
             const Value x = input.load({row, column}, tile);
             const Value d_y = cast(f32, d_qk.load({row, column}, tile));
             const Normalized normed = normalize_rows(cast(f32, x), epsilon, /*rms=*/true);
             d_gain.set(d_gain + d_y * normed.values);
             const Value d_normed = d_y * gain;
             const Value d_x = d_normed - normed.values * mean(d_normed * normed.values, 1);
             d_qk.store({row, column}, cast(p.element, d_x * normed.inverse_deviation));
           });
    k.output(part.name + "_partials", f32, {dynamic, part.width})
        .store({group * tiling.programs + k.program_id(0), 0}, sum(d_gain, 0));
  });
  return k.finish();
}

Kernel gain_gradient_kernel(const Part& part) {
  constexpr Shape kTile{256, 16};
  Builder k("qk_norm_gain_gradient", {.warps = 8});
  const Global partials = k.input(part.name + "_partials", f32, {dynamic, part.width});
  const Global d_gain = k.inout("d_" + part.name + "_gain", f32, {part.width});
  k.grid(ceil_div(part.width, kTile.columns));

  const Value column = k.program_id(0) * kTile.columns;
  const Variable sums = k.variable(k.full({f32, kTile}, 0.0F));
  k.loop(0, partials.extent(0), kTile.rows,
         [&](Value row) { sums.set(sums + partials.load({row, column}, kTile)); });
  d_gain.atomic(Combiner::add, {column}, sum(sums, 0));
  return k.finish();
}

Tiling choose_tiling(const QkNormShape& p, const Target& target, int per_thread) {
  require_float_matrix("qk_norm", std::min(p.query_columns, p.key_columns), p.element);
  require(p.group == 0 || (p.query_columns % p.group == 0 && p.key_columns % p.group == 0),
          "{} columns of queries and {} of keys do not form groups of {}", p.query_columns,
          p.key_columns, p.group);
  const int width = p.group != 0 ? p.group : std::max(p.query_columns, p.key_columns);
  Tiling tiling =
      target.is_cpu() ? interpreter_tiling(width) : row_tiling(target, width, per_thread, 4);
  if (!target.is_cpu()) {
    const int elements = tiling.warps * kWarpSize * per_thread;
    tiling.tile.rows = std::max<int>(elements / std::bit_ceil<unsigned>(width), 1);
  }
  // Partial sums cost traffic, so there are about as many programs as run at once.
  tiling.programs = ceil_div(8 * target.multiprocessors, groups_of(p));
  return tiling;
}

}  // namespace

std::vector<Candidate> candidates(const QkNormForward& problem, const Target& target) {
  return kernel_candidates(forward_kernel, problem, {choose_tiling(problem, target, 32)});
}

std::vector<Candidate> candidates(const QkNormBackward& problem, const Target& target) {
  return tiled_candidates({choose_tiling(problem, target, 16)}, [problem](const Tiling& tiling) {
    Plan plan = plan_of(backward_kernel(problem, tiling));
    for (const Part& part : parts_of(problem)) {
      plan.kernels.push_back(gain_gradient_kernel(part));
      plan.workspaces.push_back(fixed_workspace(part.name + "_partials", f32,
                                                {part.groups * tiling.programs, part.width}));
    }
    return plan;
  });
}

}  // namespace octile::ops
