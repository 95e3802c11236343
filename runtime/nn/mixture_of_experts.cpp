#include "octile/runtime/nn/mixture_of_experts.h"

#include "octile/ops/gemm/gemm.h"
#include "octile/ops/router.h"
#include "octile/runtime/functional/blocks.h"

namespace octile {
namespace {

Experts validated(Experts experts) {
  ops::validate({experts.count, experts.top_k});
  return experts;
}

}  // namespace

MixtureOfExperts::MixtureOfExperts(const Scope& scope, int width, const MlpSpec& spec,
                                   bool residual, bool has_norm)
    : experts_(validated(spec.experts)),
      norm_(has_norm ? std::optional(LayerNorm(scope / "norm", width)) : std::nullopt),
      router_(scope.without_fp8() / "router", width, experts_.count, {.bias = false}),
      mlp_(scope, width, spec),
      residual_(residual) {}

Forward<MixtureOfExperts::Saved> MixtureOfExperts::forward(const Context& context, Mode mode,
                                                           const Tensor& x) const {
  LayerNorm::Saved norm{x};
  const Tensor normed =
      router_.operand(context, mode, x, norm_ ? norm_->as_prologue() : Prologue(), &norm.statistics)
          .data;
  const Tensor logits = context.empty(f32, {x.extent(0), experts_.count});
  router_.project(context, mode, {normed}, {}, into(logits));
  const Routing routing = route(context, logits, experts_.top_k, experts_.normalize);

  const Permutation permutation = route_by_index(
      context, routing.ids, experts_.count, {.alignment = ops::kGroupAlignment, .check = false});
  extend_last_group(context, permutation.group_ends, permutation.size());

  const Mlp mlp = mlp_.on_groups(permutation.group_ends);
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
  QuantizedTensor d_hidden = mlp.backward(
      context, take(saved.fc2), permute(context, permutation, d_y, saved.routing.probabilities));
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

}  // namespace octile
