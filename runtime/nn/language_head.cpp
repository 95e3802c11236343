#include "octile/runtime/nn/language_head.h"

#include <algorithm>
#include <bit>

#include "octile/runtime/device/trace.h"
#include "octile/runtime/fp8/padding.h"
#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/functional/operands.h"

namespace octile {

LanguageHead::LanguageHead(const Scope& scope, Parameter& weight, ops::LogitTransform transform,
                           const HeadOptions& options)
    : norm_(options.norm ? std::make_optional<LayerNorm>(scope / "final_norm",
                                                         static_cast<int>(weight.extents[1]))
                         : std::nullopt),
      weight_(&weight),
      projection_(
          (options.fp8 && !scope.uses_microscaling() ? scope : scope.without_fp8()) / "head",
          weight),
      transform_(transform),
      chunk_(static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(
          std::max<std::int64_t>(options.logits_at_once / weight.extents[0], 1)))),
      fewest_logits_to_fuse_(options.fewest_logits_to_fuse),
      masked_(options.masked_targets) {}

Tensor LanguageHead::add_loss(const Context& context, Mode mode, const Tensor& x,
                              const Tensor& targets, const Tensor& loss, float weight,
                              const Tensor& count) const {
  const TraceRange range("head");
  const std::int64_t tokens = x.extent(0);
  auto [rows, norm_saved] = norm_ ? norm_->forward(context, x) : Forward<LayerNorm::Saved>{x};
  LossOptions options{.weight = masked_ ? weight : weight / static_cast<float>(tokens),
                      .masked = masked_,
                      .transform = transform_,
                      .count = count};
  // Only the device knows how many tokens count, so every chunk is launched, and may find no work.
  std::optional<GatheredTargets> gathered;
  if (masked_ && tokens > 0) {
    gathered = gather_targets(context, targets, tokens, chunk_);
    rows = permute(context, gathered->permutation, rows);
    if (!count) options.count = gathered->count;
  } else if (!norm_) {
    rows = empty_like(context, x);  // since scoring overwrites it
    cast(context, x, into(rows));
  }
  for (; options.first < tokens; options.first += chunk_) {
    if (gathered) options.real_rows = gathered->real_rows.slice(0, options.first / chunk_, 1);
    const Tensor chunk = rows.slice(0, options.first, std::min(chunk_, tokens - options.first));
    const PaddingScope padding([&](const PaddingScope::Mask&) {
      PaddingScope::Mask mask;
      if (!gathered) return mask;
      const Tensor sources = gathered->permutation.sources.slice(0, options.first, chunk.extent(0));
      for (const std::int32_t source : context.read_integers(sources)) mask.push_back(source < 0);
      return mask;
    });
    const Tensor& in_order = gathered ? gathered->targets : targets;
    if (mode == Mode::training && fuses_loss(context, chunk.extent(0))) {
      score_in_product(context, chunk, in_order, loss, options);
    } else {
      score(context, mode, chunk, in_order, loss, options);
    }
  }
  if (mode != Mode::training) return {};
  if (gathered) rows = unpermute(context, gathered->permutation, rows);
  return norm_ ? norm_->backward(context, norm_saved, rows) : rows;
}

// In both, the weight's gradient is the last reader of `x`, so the gradient of `x` can take its
// place.
void LanguageHead::score(const Context& context, Mode mode, const Tensor& x, const Tensor& targets,
                         const Tensor& loss, LossOptions options) const {
  QuantizedTensor input = projection_.operand(context, mode, x);
  input.real_rows = options.real_rows;
  const Tensor logits = projection_.project(context, mode, input);
  if (mode != Mode::training) return add_cross_entropy(context, logits, targets, loss, options);
  input = Linear::save(input);
  const Quantizer& quantizer = projection_.gradient_quantizer();
  options.zeroes_padding = is_fp8(quantizer.format());  // an amax or a census reads every row
  QuantizedTensor gradient =
      quantizer.produce_over(context, mode, logits, [&](const Destination& to) {
        options.gradient = to;
        add_cross_entropy(context, logits, targets, loss, options);
      });
  gradient.real_rows = options.real_rows;
  projection_.backpropagate(context, input, gradient, {}, into(x));
}

void LanguageHead::score_in_product(const Context& context, const Tensor& x, const Tensor& targets,
                                    const Tensor& loss, const LossOptions& options) const {
  const QuantizedTensor input = projection_.operand(context, Mode::training, x);
  const LogitsGradient gradient = add_linear_cross_entropy(
      context, input, weight_->working_copy->get(context, Mode::training, weight_->value), targets,
      loss, options);
  if (!is_fp8(input.element()))
    return projection_.backpropagate(context, input, gradient.unscaled, gradient.scale_rows,
                                     into(x));
  const QuantizedTensor quantized = projection_.gradient_quantizer().produce(
      context, Mode::training, x.extent(0), projection_.outputs(), [&](const Destination& to) {
        cast(context, gradient.unscaled.data, gradient.scale_rows, to);
      });
  projection_.backpropagate(context, input, quantized, {}, into(x));
}

bool LanguageHead::fuses_loss(const Context& context, std::int64_t tokens) const {
  const Quantizer& gradient = projection_.gradient_quantizer();
  // The cast to FP8 must know its scale, and skips no padding.
  const bool suits_format = is_fp8(gradient.format())
                                ? gradient.can_fuse() && !gradient.has_blocks() && !masked_
                                : gradient.format() == bf16;
  // Only with wgmma does one tile's epilogue run under another's products.
  const bool suits_target = context.target().is_cpu() || context.target().has(Feature::wgmma);
  return suits_format && suits_target && transform_.soft_cap == 0 && !needs_fixed_order(context) &&
         tokens * projection_.outputs() >= fewest_logits_to_fuse_;
}

Tensor LanguageHead::logits(const Context& context, const Tensor& x) const {
  Tensor result = context.empty(f32, {x.extent(0), projection_.outputs()});
  projection_.project(context, Mode::evaluation, operand(context, x),
                      steps::scale(transform_.scale) | steps::soft_cap(transform_.soft_cap),
                      into(result));
  return result;
}

QuantizedTensor LanguageHead::operand(const Context& context, const Tensor& x) const {
  return projection_.operand(context, Mode::evaluation, x,
                             norm_ ? norm_->as_prologue() : Prologue());
}

}  // namespace octile
