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

MixtureOfExperts::MixtureOfExperts(const Scope& scope, int width, int hidden, Experts experts,
                                   bool residual)
    : experts_(validated(experts)),
      norm_(scope / "norm", width),
      router_(scope.without_fp8() / "router", width, experts.count, {.bias = false}),
      fc1_(scope / "fc1", experts.count, width, hidden, {}),
      fc2_(scope / "fc2", experts.count, hidden, width),
      residual_(residual) {}

Forward<MixtureOfExperts::Saved> MixtureOfExperts::forward(const Context& context, Mode mode,
                                                           const Tensor& x) const {
  const auto [normed, norm] = norm_.forward(context, x);
  const Tensor logits = context.empty(f32, {x.extent(0), experts_.count});
  router_.project(context, mode, {normed}, {}, into(logits));
  const Routing routing = route(context, logits, experts_.top_k);
  const Permutation permutation = route_by_index(
      context, routing.ids, experts_.count, {.alignment = ops::kGroupAlignment, .check = false});

  const Tensor& ends = permutation.group_ends;
  extend_last_group(context, ends, permutation.size());
  const QuantizedTensor inputs = fc1_.input_quantizer().produce(
      context, mode, permutation.size(), x.extent(1),
      [&](const Destination& to) { permute(context, permutation, normed, to); });
  const auto first = [&](const Epilogue& epilogue, const Destination& to) {
    fc1_.on_groups(ends).project(context, mode, inputs, epilogue, to);
  };
  const auto [outputs, fc2] =
      fc2_.on_groups(ends).forward(context, mode, permutation.size(), first);

  return {unpermute(context, permutation, outputs, routing.probabilities, residual_ ? x : Tensor()),
          {norm, normed, routing, permutation, Linear::save(inputs), fc2, outputs}};
}

Tensor MixtureOfExperts::backward(const Context& context, Saved saved, const Tensor& d_y,
                                  float d_balance) const {
  const Permutation& permutation = saved.permutation;
  const DType activation = d_y.element();
  const Tensor d_probabilities =
      probability_gradient(context, permutation, d_y, take(saved.outputs));
  const Tensor d_logits =
      route_backward(context, saved.routing, d_probabilities, d_balance, activation);

  const Linear fc1 = fc1_.on_groups(permutation.group_ends);
  QuantizedTensor d_hidden =
      fc2_.on_groups(permutation.group_ends)
          .backward(context, take(saved.fc2),
                    permute(context, permutation, d_y, saved.routing.probabilities), fc1);
  Tensor d_inputs = context.empty(activation, {permutation.size(), d_y.extent(1)});
  fc1.backpropagate(context, take(saved.fc1), take(d_hidden), {}, into(d_inputs));

  const Tensor through_experts = unpermute(context, permutation, take(d_inputs));
  const Tensor d_normed = context.empty(activation, {d_y.extent(0), d_y.extent(1)});
  router_.backpropagate(context, {saved.normed}, {d_logits}, {.residual = through_experts},
                        into(d_normed));
  return norm_.backward(context, saved.norm, d_normed, residual_ ? d_y : Tensor());
}

}  // namespace octile
