#include "octile/runtime/nn/mixture_of_experts.h"

#include <algorithm>
#include <bit>

#include "octile/compiler/support/arithmetic.h"
#include "octile/ops/gemm/gemm.h"
#include "octile/ops/router.h"
#include "octile/runtime/fp8/padding.h"
#include "octile/runtime/functional/blocks.h"

namespace octile {
namespace {

Experts validated(Experts experts) {
  ops::validate({experts.count, experts.top_k});
  return experts;
}

// The rows that fill up each group, and those of tokens that were padding already.
PaddingScope padding_of(const Context& context, const Permutation& permutation) {
  return PaddingScope([&context, &permutation](const PaddingScope::Mask& tokens) {
    const bool has_padded_tokens = std::ssize(tokens) == permutation.tokens();
    PaddingScope::Mask rows;
    for (const std::int32_t source : context.read_integers(permutation.sources)) {
      rows.push_back(source < 0 || (has_padded_tokens && tokens[source / permutation.choices()]));
    }
    return rows;
  });
}

}  // namespace

// Most groups should fit one tile, since each tile reads its expert's weights.
int group_alignment(Experts experts, std::int64_t tokens, int least) {
  const std::uint64_t mean = ceil_div(tokens * experts.top_k, experts.count);
  return static_cast<int>(
      std::clamp<std::uint64_t>(std::bit_ceil(2 * mean), least, ops::kGroupAlignment));
}

MixtureOfExperts::MixtureOfExperts(const Scope& scope, int width, const MlpSpec& spec,
                                   bool residual, bool has_norm)
    : experts_(validated(spec.experts)),
      norm_(has_norm ? std::optional(LayerNorm(scope / "norm", width)) : std::nullopt),
      router_(scope.without_fp8() / "router", width, experts_.count, {.bias = false}),
      mlp_(scope, width, spec),
      residual_(residual),
      has_biases_(spec.bias && scope.style().biases) {}

Forward<MixtureOfExperts::Saved> MixtureOfExperts::forward(const Context& context, Mode mode,
                                                           const Tensor& x,
                                                           const Tensor& token_weights) const {
  LayerNorm::Saved norm{x};
  const Tensor normed =
      router_.operand(context, mode, x, norm_ ? norm_->as_prologue() : Prologue(), &norm.statistics)
          .data;
  const Tensor logits = context.empty(f32, {x.extent(0), experts_.count});
  router_.project(context, mode, {normed}, {}, into(logits));
  const Routing routing = route(context, logits, experts_.top_k, experts_.normalize, token_weights);

  const int alignment =
      group_alignment(experts_, x.extent(0), mlp_.fc1().weight().least_group_alignment());
  const Permutation permutation = route_by_index(context, routing.ids, experts_.count,
                                                 {.alignment = alignment, .check = false});
  extend_last_group(context, permutation.group_ends, permutation.size());

  const Mlp mlp = mlp_.on_groups({permutation.group_ends, alignment});
  const PaddingScope padding = padding_of(context, permutation);
  const QuantizedTensor inputs = mlp.fc1().weight().produce(
      context, mode, permutation.size(),
      [&](const Destination& to) { permute(context, permutation, normed, to); });
  const auto [outputs, hidden] = mlp.forward(context, mode, inputs);
  return {unpermute(context, permutation, outputs, routing.probabilities, residual_ ? x : Tensor()),
          {norm, normed, routing, permutation, Linear::save(inputs), hidden, outputs}};
}

Tensor MixtureOfExperts::backward(const Context& context, Saved saved, const Tensor& d_y,
                                  float d_balance, const Tensor& d_residual) const {
  const Permutation& permutation = saved.permutation;
  const DType activation = d_y.element();
  const Tensor d_probabilities =
      probability_gradient(context, permutation, d_y, take(saved.outputs));
  const Tensor d_logits =
      route_backward(context, saved.routing, d_probabilities, d_balance, activation);

  const Mlp mlp = mlp_.on_groups(permutation.group_ends);
  const PaddingScope padding = padding_of(context, permutation);
  QuantizedTensor d_hidden =
      mlp.backward(context, take(saved.fc2), outputs_gradient(context, mlp.fc2(), saved, d_y));
  Tensor d_inputs = context.empty(activation, {permutation.size(), d_y.extent(1)});
  mlp.fc1().backpropagate(context, take(saved.fc1), take(d_hidden), {}, into(d_inputs));

  const Tensor& d_bypass = residual_ ? d_y : d_residual;
  const Tensor through_experts =
      unpermute(context, permutation, take(d_inputs), {}, norm_ ? Tensor() : d_bypass);
  Tensor d_normed = context.empty(activation, {d_y.extent(0), d_y.extent(1)});
  router_.backpropagate(context, {saved.normed}, {d_logits}, steps::residual(through_experts),
                        into(d_normed));
  return norm_ ? norm_->backward(context, saved.norm, d_normed, d_bypass) : d_normed;
}

QuantizedTensor MixtureOfExperts::outputs_gradient(const Context& context, const Linear& fc2,
                                                   const Saved& saved, const Tensor& d_y) const {
  const Permutation& permutation = saved.permutation;
  const Tensor& weights = saved.routing.probabilities;
  // A bias needs each group's column sums, which a permutation does not give.
  if (has_biases_)
    return fc2.quantize_gradient(context, permute(context, permutation, d_y, weights));
  return fc2.gradient_quantizer().produce(
      context, Mode::training, permutation.size(), fc2.outputs(),
      [&](const Destination& to) { permute(context, permutation, d_y, to, weights); });
}

}  // namespace octile
