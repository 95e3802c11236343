#include "octile/runtime/nn/language_head.h"

#include <algorithm>
#include <bit>

#include "octile/runtime/device/trace.h"
#include "octile/runtime/functional/loss.h"

namespace octile {

LanguageHead::LanguageHead(const Scope& scope, Parameter& weight, ops::LogitTransform transform,
                           const HeadOptions& options)
    : norm_(scope / "final_norm", static_cast<int>(weight.extents[1])),
      projection_((options.fp8 ? scope : scope.without_fp8()) / "head", weight),
      transform_(transform),
      chunk_(static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(
          std::max<std::int64_t>(options.logits_at_once / weight.extents[0], 1)))),
      masked_(options.masked_targets) {}

Tensor LanguageHead::add_loss(const Context& context, Mode mode, const Tensor& x,
                              const Tensor& targets, const Tensor& loss, float weight) const {
  const TraceRange range("head");
  const bool trains = mode == Mode::training;
  const std::int64_t tokens = x.extent(0);
  const auto [normed, norm_saved] = norm_.forward(context, x);
  for (std::int64_t first = 0; first < tokens; first += chunk_) {
    const Tensor chunk = normed.slice(0, first, std::min(chunk_, tokens - first));
    const auto [logits, saved] = projection_.forward(context, mode, chunk);
    const auto score = [&](const Destination& gradient) {
      add_cross_entropy(context, logits, targets, loss,
                        {first, masked_ ? weight : weight / static_cast<float>(tokens), gradient,
                         masked_, transform_});
    };
    if (!trains) {
      score({});
      continue;
    }
    // The weight's gradient is the chunk's last reader, so the chunk's own can take its place.
    projection_.backpropagate(
        context, saved.input,
        projection_.gradient_quantizer().produce_over(context, mode, logits, score), {},
        into(chunk));
  }
  return trains ? norm_.backward(context, norm_saved, normed) : Tensor();
}

Tensor LanguageHead::logits(const Context& context, const Tensor& x) const {
  Tensor result = context.empty(f32, {x.extent(0), projection_.outputs()});
  projection_.project(context, Mode::evaluation, operand(context, x),
                      steps::scale(transform_.scale) | steps::soft_cap(transform_.soft_cap),
                      into(result));
  return result;
}

QuantizedTensor LanguageHead::operand(const Context& context, const Tensor& x) const {
  return projection_.operand(context, Mode::evaluation, x, norm_.as_prologue());
}

}  // namespace octile
