#include "octile/ops/linear_cross_entropy.h"

#include <numbers>

#include "octile/compiler/ir/functions.h"
#include "octile/ops/cross_entropy.h"
#include "octile/ops/epilogue/built_in.h"
#include "octile/ops/gemm/gemm.h"
#include "octile/ops/tiling.h"

namespace octile::ops {
namespace {

using namespace ir;

// A loss of 44. Beyond it the backward products would come near the ends of their range.
constexpr float kLargestSum = 0x1p64F;

Kernel target_logits_kernel(const TargetLogits& p, const Tiling& tiling) {
  Builder k("target_logits", tiling.options());
  const Global x = k.input("x", p.element, {dynamic, p.width});
  const Global matrix = k.input("matrix", p.element, {dynamic, p.width});
  const Targets targets(k);
  const auto per_row = [&](const char* name) { return k.output(name, f32, {dynamic}); };
  k.grid(ceil_div(x.extent(0), tiling.tile.rows));

  const Value row = k.program_id(0) * tiling.tile.rows;
  const Value rows = row + k.row_indices(tiling.tile.rows);
  const Value target = targets.at(k.scalar("first", i32) + rows);
  const Value products =
      cast(f32, x.load({row, 0}, tiling.tile)) * cast(f32, matrix.load({target, 0}, tiling.tile));
  const auto inverse_scale = [&](const char* name) {
    return is_fp8(p.element) ? k.input(name, f32, {1}).load({0}) : k.constant(1.0F);
  };
  const Value scale = inverse_scale("x_inverse_scale");
  per_row("target_logits")
      .store({rows}, sum(products, 1) * scale * inverse_scale("matrix_inverse_scale"));
  per_row("classes").store({rows}, cast(f32, target));
  per_row("sums").store({rows}, k.full({f32, rows.shape()}, 0.0F));
  return k.finish();
}

Value token_weight(Builder& k, const FinishSoftmax& p) {
  const Value weight = k.scalar("weight", f32);
  return p.masked ? weight / k.input("count", f32, {1}).load({0}) : weight;
}

// The target's own numerator is 1, so a row's loss is the logarithm of its denominator.
Kernel loss_kernel(const FinishSoftmax& p) {
  constexpr Shape kTile{1, 2048};
  Builder k("finish_softmax_loss", {.warps = 8});
  const Global sums = k.input("sums", f32, {dynamic});
  const Global classes = k.input("classes", f32, {dynamic});
  const Global loss = k.inout("loss", f32, {1});
  const Value weight = token_weight(k, p);
  k.grid(1);

  const Variable losses = k.variable(k.full({f32, kTile}, 0.0F));
  const Variable too_large = k.variable(k.full({i32, kTile}, 0));
  k.loop(0, sums.extent(0), kTile.columns, [&](Value first) {
    const Value others = sums.load({first}, kTile);
    losses.set(losses + select(classes.load({first}, kTile) >= 0.0F, log(others + 1.0F), 0.0F));
    too_large.set(select(others < kLargestSum, too_large, 1));
  });
  const Value gives_up = max(too_large) > 0;
  loss.atomic(Combiner::add, {0}, select(gives_up, 0.0F, sum(losses) * weight));
  const Value all_rows = ceil_div(sums.extent(0), kGroupAlignment) * kGroupAlignment;
  k.output("rows_to_redo", i32, {1}).store({0}, select(gives_up, all_rows, 0));
  return k.finish();
}

Kernel gradient_kernel(const FinishSoftmax& p, const Tiling& tiling) {
  Builder k("finish_softmax_gradient", tiling.options());
  const Global numerators = k.inout("numerators", bf16, {dynamic, dynamic});
  k.grid(ceil_div(numerators.extent(0), tiling.tile.rows));

  const Value row = k.program_id(0) * tiling.tile.rows;
  const Value rows = row + k.row_indices(tiling.tile.rows);
  const auto per_row = [&](const char* name) {
    return k.input(name, f32, {dynamic}).load({rows}, rows.shape());
  };
  const Value others = per_row("sums"), target = cast(i32, per_row("classes"));
  const Value weight = token_weight(k, p) * k.scalar("logit_scale", f32);
  const Value scale = select(k.input("rows_to_redo", i32, {1}).load({0}) > 0, 1.0F,
                             select(target >= 0, weight / (others + 1.0F), 0.0F));
  k.output("row_scales", f32, {dynamic}).store({rows}, scale);
  numerators.store({rows, target}, cast(bf16, -others));
  if (p.scales_x) {
    const Global x = k.inout("x", bf16, {dynamic, p.width});
    x.store({row, 0}, cast(bf16, cast(f32, x.load({row, 0}, tiling.tile)) * scale));
  }
  return k.finish();
}

Tiling whole_rows(int width, const Target& target) {
  return target.is_cpu() ? interpreter_tiling(width) : row_tiling(target, width, 16, 4);
}

}  // namespace

const Step& built_in::softmax_numerators() {
  using enum SideOperand::Kind;
  static const Step step = built_in_step(
      {.name = "softmax_numerators",
       .inputs = {{"target_logits", per_row}, {"classes", per_row}, {"logit_scale", scalar}},
       .outputs = {{"sums", per_row}},
       .instructions = 7,
       .registers = 0},
      [](const Tiles& x, const StepSite& site) {
        const Value scale = site.input("logit_scale") * std::numbers::log2e_v<float>;
        const Value numerators = exp2(x[0] * scale - site.input("target_logits") * scale);
        // Left in, the target's would drown the others of a confident row.
        const Value is_target = site.columns() == cast(i32, site.input("classes"));
        const Value others = select(is_target, 0.0F, numerators);
        site.output("sums", others);
        return Tiles{others};
      });
  return step;
}

std::vector<Candidate> candidates(const TargetLogits& problem, const Target& target) {
  require_float_matrix(TargetLogits::kName, problem.width, problem.element);
  return kernel_candidates(target_logits_kernel, problem, {whole_rows(problem.width, target)});
}

std::vector<Candidate> candidates(const FinishSoftmax& problem, const Target& target) {
  require_float_matrix(FinishSoftmax::kName, problem.width, bf16);
  return tiled_candidates({whole_rows(problem.width, target)}, [=](const Tiling& tiling) {
    return Plan{{loss_kernel(problem), gradient_kernel(problem, tiling)}};
  });
}

}  // namespace octile::ops
