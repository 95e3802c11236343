#include "octile/runtime/functional/loss.h"

#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/cast.h"
#include "octile/ops/cross_entropy.h"
#include "octile/ops/epilogue/built_in.h"
#include "octile/ops/gather_targets.h"
#include "octile/ops/linear_cross_entropy.h"
#include "octile/runtime/functional/matmul.h"
#include "octile/runtime/functional/operands.h"

namespace octile {
namespace {

void require_targets(const Tensor& targets, std::int64_t first, std::int64_t rows) {
  require(first + rows <= targets.size(),
          "{} rows of logits, from target {} on, need more than the {} targets", rows, first,
          targets.size());
}

}  // namespace

void add_cross_entropy(const Context& context, const Tensor& logits, const Tensor& targets,
                       const Tensor& loss, const LossOptions& options) {
  require_targets(targets, options.first, logits.extent(0));
  const QuantizedTensor& gradient = options.gradient.tensor;
  const bool to_fp8 = gradient.data && is_fp8(gradient.element());
  require(to_fp8 || !gradient.data || gradient.data.data() == logits.data(),
          "the logits' gradient must be FP8, or take their place");
  const bool skips_padding = static_cast<bool>(options.real_rows);
  context.run(ops::CrossEntropy{row_bucket(logits), columns_of(logits), logits.element(),
                                static_cast<bool>(gradient.data), to_fp8 ? gradient.element() : f32,
                                options.masked, options.transform, static_cast<bool>(options.count),
                                skips_padding, skips_padding && options.zeroes_padding},
              with_output({{"logits", logits},
                           {"targets", targets},
                           {"first", options.first},
                           {"weight", options.weight},
                           {"count", options.count},
                           {"real_rows", options.real_rows},
                           {"loss", loss}},
                          options.gradient));
  if (!gradient.transposed) return;
  context.run(ops::TransposeMatrix{row_bucket(logits), columns_of(logits), gradient.element(),
                                   skips_padding},
              {{"x", gradient.data}, {"y", gradient.transposed}, {"real_rows", options.real_rows}});
}

LogitsGradient add_linear_cross_entropy(const Context& context, QuantizedTensor x,
                                        const QuantizedTensor& weight, const Tensor& targets,
                                        const Tensor& loss, LossOptions options) {
  const std::int64_t rows = x.rows();
  require_targets(targets, options.first, rows);
  invariant(options.transform.soft_cap == 0 && options.masked == static_cast<bool>(options.count),
            "the fused loss takes no soft cap, and does not count masked targets itself");
  const auto per_row = [&] { return context.empty(f32, {rows}); };
  const Tensor target_logits = per_row(), classes = per_row(), sums = per_row();
  const Tensor row_scales = per_row(), rows_to_redo = context.empty(i32, {1});
  const Tensor numerators = context.empty(bf16, {rows, weight.rows()});
  const int width = columns_of(x.data);
  const float scale = options.transform.scale;
  LogitsGradient result{{.data = numerators, .real_rows = options.real_rows},
                        EpilogueSteps(ops::built_in::row_scales(), {row_scales})};

  context.run(ops::TargetLogits{width, x.element()},
              {{"x", x.data},
               {"x_inverse_scale", x.inverse_scale},
               {"matrix", weight.data},
               {"matrix_inverse_scale", weight.inverse_scale},
               {"targets", targets},
               {"first", options.first},
               {"target_logits", target_logits},
               {"classes", classes},
               {"sums", sums}});
  x.real_rows = options.real_rows;
  linear_forward(
      context, x, weight,
      EpilogueSteps(ops::built_in::softmax_numerators(), {target_logits, classes, scale, sums}),
      into(numerators));
  context.run(ops::FinishSoftmax{width, options.masked, !is_fp8(x.element())},
              {{"x", x.data},
               {"numerators", numerators},
               {"classes", classes},
               {"sums", sums},
               {"logit_scale", scale},
               {"weight", options.weight},
               {"count", options.count},
               {"loss", loss},
               {"row_scales", row_scales},
               {"rows_to_redo", rows_to_redo}});

  // These find nothing to do, unless some target is so unlikely that its row left BF16's range.
  x.real_rows = rows_to_redo;
  linear_forward(context, x, weight, {}, into(numerators));
  options.gradient = into(numerators);
  options.real_rows = rows_to_redo;
  options.zeroes_padding = false;
  add_cross_entropy(context, numerators, targets, loss, options);
  return result;
}

GatheredTargets gather_targets(const Context& context, const Tensor& targets, std::int64_t tokens,
                               std::int64_t chunk) {
  require_targets(targets, 0, tokens);
  GatheredTargets result{{context.empty(i32, {tokens, 1}), context.empty(i32, {tokens})},
                         context.empty(i32, {1, tokens}),
                         context.empty(f32, {1}),
                         context.empty(i32, {ceil_div(tokens, chunk)})};
  context.run(ops::GatherTargets{}, {{"targets", targets},
                                     {"chunk", std::min(chunk, tokens)},
                                     {"rows", result.permutation.rows},
                                     {"sources", result.permutation.sources},
                                     {"gathered", result.targets},
                                     {"count", result.count},
                                     {"real_rows", result.real_rows}});
  return result;
}

}  // namespace octile
