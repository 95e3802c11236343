#include "octile/runtime/functional/matmul.h"

#include <algorithm>
#include <utility>

#include "octile/compiler/support/error.h"
#include "octile/ops/epilogue/built_in.h"
#include "octile/ops/gemm/gemm.h"
#include "octile/runtime/functional/blocks.h"
#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/functional/mx.h"
#include "octile/runtime/functional/operands.h"
#include "octile/runtime/functional/step_arguments.h"

namespace octile {
namespace {

// One operand of c[m, n] = a[m, k] * b[n, k]^T, perhaps with a leading group axis.
struct GemmOperand {
  Tensor stored;
  Tensor inverse_scale;
  BlockShape block;
  bool is_transposed = false;
  const SparseMatrix* sparse = nullptr;  // whose values are what is stored
  const PackedMatrix* packed = nullptr;  // the same for its words
  bool is_invariant = false;

  [[nodiscard]] int outer() const { return from_end(is_transposed ? 1 : 2); }
  [[nodiscard]] int inner() const {
    if (packed != nullptr) return static_cast<int>(packed->columns);
    return sparse != nullptr ? static_cast<int>(sparse->columns) : from_end(is_transposed ? 2 : 1);
  }
  [[nodiscard]] int from_end(int axis) const {
    return static_cast<int>(stored.extent(stored.rank() - axis));
  }
};

std::int64_t count_of(const Tensor& group_ends) { return group_ends ? group_ends.size() : 0; }

Tensor grouped(const Tensor& stacked, std::int64_t groups) {
  return groups == 0 ? stacked : unstack(stacked, groups);
}

// The scales of 2-D blocks always have a group axis, and a GEMM wants one only with groups.
Tensor scales_for(const QuantizedTensor& matrix, const Tensor& scales, std::int64_t groups) {
  return !matrix.granularity.is_2d() || groups > 0 ? scales : scales[0];
}

GemmOperand wide_operand(const QuantizedTensor& matrix, std::int64_t groups, bool is_transposed) {
  return {.stored = grouped(matrix.data, groups),
          .inverse_scale = matrix.is_scaled ? matrix.inverse_scale : Tensor(),
          .is_transposed = is_transposed};
}

GemmOperand summed_along_rows(const QuantizedTensor& matrix, std::int64_t groups = 0) {
  if (!is_fp8(matrix.element())) return wide_operand(matrix, groups, /*is_transposed=*/false);
  return {grouped(matrix.data, groups), scales_for(matrix, matrix.inverse_scale, groups),
          matrix.granularity};
}

GemmOperand summed_along_columns(const QuantizedTensor& matrix, std::int64_t groups = 0) {
  if (!is_fp8(matrix.element())) return wide_operand(matrix, groups, /*is_transposed=*/true);
  require(static_cast<bool>(matrix.transposed),
          "a backward pass needs what a forward pass saves in training, not in evaluation");
  const Tensor& scales =
      matrix.granularity.is_per_tensor() ? matrix.inverse_scale : matrix.transposed_inverse_scale;
  return {groups == 0 ? matrix.transposed : unstack_transposed(matrix.transposed, groups),
          scales_for(matrix, scales, groups), matrix.granularity};
}

Tensor packed_scales(const GemmOperand& operand, std::int64_t groups) {
  if (operand.packed == nullptr) return {};
  return groups == 0 ? operand.packed->scales : unstack_transposed(operand.packed->scales, groups);
}

struct Product {
  ops::GemmProblem problem;  // brings what depends on which of the three products this is
  const GemmOperand &a, &b;
  const Tensor& group_ends;
  Tensor real_rows;  // of the operand that has the tokens
  Epilogue::Update update;
};

void multiply(const Context& context, Product product, const EpilogueSteps& steps,
              const Destination& c);

// Blocks need tiles of 64 by 128 or more, and a small product is faster on narrower ones.
bool gains_by_writing_blocks(const ops::GemmProblem& p, const Target& target) {
  constexpr std::int64_t kSmallestTile = 64 * ops::kScaleBlock;
  return can_write_blocks(p, target) &&
         std::int64_t{p.m} * p.n >= kSmallestTile * target.multiprocessors;
}

// Pairs rule out the tiles that suit a small product, and those that suit a GPU without wgmma.
bool gains_by_fusing_pairs(const ops::GemmProblem& p, const Target& target) {
  constexpr std::int64_t kSmallestTile = 64 * ops::kPartAlignment;
  return can_fuse_pairs(p) &&
         (target.is_cpu() || (target.has(Feature::wgmma) &&
                              std::int64_t{p.m} * p.n >= kSmallestTile * target.multiprocessors));
}

// An update rules out the tiles that suit a few tokens.
bool gains_by_fusing_update(const ops::GemmProblem& p, const Target& target) {
  return can_fuse_update(p, target) && p.m > ops::kFewTokens;
}

// The GEMM runs the steps before the first that has parts or pairs, and a cast runs the rest.
void multiply_then_cast(const Context& context, const Product& product, const EpilogueSteps& steps,
                        const Destination& c) {
  const std::vector<ops::Step>& all = steps.list().steps();
  const std::size_t first = std::ranges::find_if_not(all, &ops::Step::is_one_to_one) - all.begin();
  EpilogueSteps head = steps.slice(0, first);
  Tensor between;
  const bool keeps = first > 0 && all[first - 1] == ops::built_in::keep();
  const Tensor* kept = keeps ? std::get_if<Tensor>(&head.operands().back()) : nullptr;
  if (kept != nullptr && !is_fp8(kept->element())) {
    between = *kept;
    head = steps.slice(0, first - 1);
  } else if (steps.list().pairs() && !is_fp8(c.tensor.element()) && c.tensor.data &&
             steps.list().bytes_read(bf16) == 0) {
    between = c.tensor.data;  // unless a step reads a matrix, which may be that memory too
  } else {
    const DType wide = c.has_blocks() ? c.block_source : bf16;
    const DType result = is_fp8(c.tensor.element()) ? wide : c.tensor.element();
    between = context.empty(is_fp8(product.problem.a) ? result : product.problem.a,
                            {product.a.outer(), product.b.outer()});
  }
  multiply(context, product, head, into(between));
  cast(context, between, steps.slice(first, all.size()), c, product.group_ends);
}

// A GEMM of its own writes the update, which a step then adds.
void add_update_apart(const Context& context, Product product, const EpilogueSteps& steps,
                      const Destination& c) {
  const auto [left, right] = std::exchange(product.update, {});
  const Tensor update = context.empty(left.element(), {left.extent(0), right.extent(0)});
  linear_forward(context, {left}, QuantizedTensor{right}, {}, into(update));
  // The epilogue's own matrices may be FP8.
  const ops::Step& add =
      update.element() == bf16 ? ops::built_in::addend() : ops::built_in::residual();
  multiply(context, product, EpilogueSteps(add, {update}) | steps, c);
}

void multiply(const Context& context, Product product, const EpilogueSteps& steps,
              const Destination& c) {
  auto& [problem, a, b, group_ends, real_rows, update] = product;
  const std::int64_t groups = count_of(group_ends);
  const std::int64_t results = problem.grouped_k ? groups : 1;
  const int takes = steps.list().takes();
  require(b.outer() % takes == 0, "the epilogue takes rows of {} equal parts, but gets {} columns",
          takes, b.outer());
  const std::int64_t width = b.outer() / takes;
  require(a.inner() == b.inner() && c.tensor.rows() == results * a.outer() &&
              c.tensor.columns() == width * steps.list().gives(),
          "cannot multiply {} by {} with {} by {} into {} by {}", a.outer(), a.inner(), b.inner(),
          b.outer(), c.tensor.rows() / results, c.tensor.columns());

  problem.a = a.stored.element();
  problem.b = b.packed != nullptr ? bf16 : b.stored.element();
  problem.scaled = !is_fp8(problem.a) && a.inverse_scale && b.inverse_scale;
  if (b.packed != nullptr) problem.b_packed = b.packed->format;
  problem.a_transposed = a.is_transposed;
  problem.b_transposed = b.is_transposed;
  problem.b_sparse = b.sparse != nullptr;
  problem.groups = static_cast<int>(groups);
  problem.skips_m = real_rows && !problem.skips_k;
  problem.set_operand_blocks(a.block, b.block);
  problem.promote = problem.block_scaled || (problem.promote && is_fp8(problem.a));
  problem.epilogue = steps.list();
  problem.output = c.tensor.element();
  problem.transposed_copy = static_cast<bool>(c.tensor.transposed);
  problem.c_blocks = block_scaling(c);
  problem.update_rank = update.left ? columns_of(update.left) : 0;
  if (update.left) {
    require_rows("the update's left factor", update.left, a.outer());
    require_rows("the update's right factor", update.right, b.outer());
    require(columns_of(update.right) == problem.update_rank, "the update's factors differ in rank");
    if (update.left.element() != bf16 || !gains_by_fusing_update(problem, context.target()))
      return add_update_apart(context, product, steps, c);
  }
  if (!can_fuse_epilogue(problem) ||
      (problem.epilogue.pairs() && !gains_by_fusing_pairs(problem, context.target()))) {
    return multiply_then_cast(context, product, steps, c);
  }
  if (c.has_blocks() && !gains_by_writing_blocks(problem, context.target())) {
    // Steps that widen the rows would double what passes through memory.
    if (steps.list().gives() > takes) return multiply_then_cast(context, product, steps, c);
    return write_then_block_cast(
        context, c, [&](const Destination& wide) { multiply(context, product, steps, wide); });
  }

  const StepArguments sides(steps, a.outer(), width, groups);
  problem.activation = sides.matrices();
  context.run(problem,
              sides.after({{"a", a.stored},
                           {"a_inverse_scale", a.inverse_scale},
                           {"b", b.stored},
                           {"b_inverse_scale", b.inverse_scale},
                           {"b_positions", problem.b_sparse ? b.sparse->positions : Tensor()},
                           {"b_scales", packed_scales(b, groups)},
                           {"a_update", update.left},
                           {"b_update", update.right},
                           {"group_ends", group_ends},
                           {"real_rows", real_rows},
                           {"c", grouped(c.tensor.data, problem.grouped_k ? groups : 0)},
                           {"c_transposed", c.tensor.transposed},
                           {"c_inverse_scale", stacked_scales(c.tensor.inverse_scale)},
                           {"c_scale", c.cast.scale},
                           {"c_amax", c.cast.amax},
                           {"c_non_finite", c.cast.non_finite}}));
}

void multiply_forward(const Context& context, const QuantizedTensor& x, const GemmOperand& b,
                      const Epilogue& epilogue, const Destination& y, const Groups& groups) {
  ops::GemmProblem problem{.m = ops::gemm_token_bucket(x.rows()),
                           .n = b.outer(),
                           .k = b.inner(),
                           .group_alignment = groups.alignment};
  problem.b_invariant = b.is_invariant && problem.m <= ops::kFewTokens && !groups.ends;
  multiply(context, {problem, summed_along_rows(x), b, groups.ends, x.real_rows, epilogue.update},
           all_steps(epilogue), y);
}

}  // namespace

void linear_forward(const Context& context, const QuantizedTensor& x, const QuantizedTensor& weight,
                    const Epilogue& epilogue, const Destination& y, const Groups& groups) {
  GemmOperand b = summed_along_rows(weight, count_of(groups.ends));
  b.is_invariant = weight.is_invariant;
  multiply_forward(context, x, b, epilogue, y, groups);
}

void linear_forward(const Context& context, const QuantizedTensor& x, const SparseMatrix& weight,
                    const Epilogue& epilogue, const Destination& y) {
  const GemmOperand b{.stored = weight.values,
                      .inverse_scale = weight.inverse_scale,
                      .sparse = &weight,
                      .is_invariant = weight.is_invariant};
  multiply_forward(context, x, b, epilogue, y, {});
}

void linear_forward(const Context& context, const QuantizedTensor& x, const PackedMatrix& weight,
                    const Epilogue& epilogue, const Destination& y, const Groups& groups) {
  const GemmOperand b{.stored = grouped(weight.words, count_of(groups.ends)),
                      .packed = &weight,
                      .is_invariant = weight.is_invariant};
  multiply_forward(context, x, b, epilogue, y, groups);
}

void linear_input_gradient(const Context& context, const QuantizedTensor& d_y,
                           const QuantizedTensor& weight, const Epilogue& epilogue,
                           const Destination& d_x, const Tensor& group_ends,
                           Accumulation accumulation) {
  const GemmOperand b = summed_along_columns(weight, count_of(group_ends));
  multiply(context,
           {{.m = ops::gemm_token_bucket(d_y.rows()),
             .n = b.outer(),
             .k = b.inner(),
             .promote = accumulation == Accumulation::promoted},
            summed_along_rows(d_y),
            b,
            group_ends,
            d_y.real_rows,
            epilogue.update},
           all_steps(epilogue), d_x);
}

void linear_weight_gradient(const Context& context, const QuantizedTensor& d_y,
                            const QuantizedTensor& x, const Destination& d_weight, bool accumulate,
                            const Tensor& group_ends, Accumulation accumulation) {
  if (accumulate && x.rows() == 0 && d_y.rows() == 0) return;
  const GemmOperand a = summed_along_columns(d_y), b = summed_along_columns(x);
  multiply(context,
           {{.m = a.outer(),
             .n = b.outer(),
             .k = ops::token_bucket(x.rows()),
             .promote = accumulation == Accumulation::promoted,
             .grouped_k = static_cast<bool>(group_ends),
             .skips_k = static_cast<bool>(d_y.real_rows),
             .accumulate = accumulate},
            a,
            b,
            group_ends,
            d_y.real_rows},
           {}, d_weight);
}

}  // namespace octile
