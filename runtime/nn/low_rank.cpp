#include "octile/runtime/nn/low_rank.h"

#include "octile/runtime/functional/matmul.h"

namespace octile {

LowRankProducts::LowRankProducts(const Scope& scope, float scale)
    : input_(scope.input_quantizer()),
      factor_(scope.weight_quantizer(1)),
      gradient_(scope.gradient_quantizer()),
      activation_(scope.activation()),
      scale_(scale) {}

Tensor LowRankProducts::project(const Context& context, const QuantizedTensor& x,
                                const Tensor& down) const {
  Tensor projected = context.empty(activation_, {x.rows(), down.extent(0)});
  linear_forward(context, x, factor_.quantize(context, Mode::evaluation, down),
                 steps::scale(scale_), into(projected));
  return projected;
}

Tensor LowRankProducts::backward(const Context& context, const QuantizedTensor& x,
                                 const Tensor& projected, const Tensor& up,
                                 const QuantizedTensor& d_y, const Gradients& gradients) const {
  const Use use = Use::transposed_only();
  linear_weight_gradient(context, d_y, input_.quantize(context, use, projected), into(gradients.up),
                         gradients.accumulate);
  Tensor d_projected = context.empty(activation_, {d_y.rows(), up.extent(1)});
  linear_input_gradient(context, d_y, factor_.quantize(context, use, up), steps::scale(scale_),
                        into(d_projected));
  linear_weight_gradient(context, gradient_.quantize(context, use, d_projected), x,
                         into(gradients.down), gradients.accumulate);
  return d_projected;
}

Recipe without_history(Recipe recipe) {
  if (recipe.scaling == Recipe::Scaling::delayed) recipe.scaling = Recipe::Scaling::current;
  return recipe;
}

}  // namespace octile
