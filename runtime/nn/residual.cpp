#include "octile/runtime/nn/residual.h"

#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/functional/operands.h"

namespace octile {
namespace {

Tensor apply(const Context& context, const Tensor& x, const EpilogueSteps& steps) {
  Tensor y = empty_like(context, x);
  cast(context, x, steps, into(y));
  return y;
}

}  // namespace

Residual::Residual(const Scope& scope, int width, const ResidualSpec& spec, DropoutOptions dropout)
    : scale_(spec.scale), dropout_(std::move(dropout)) {
  if (spec.post_norm) norm_.emplace(scope / "post_norm", width);
}

Forward<Residual::Saved> Residual::forward(const Context& context, const Tensor& x,
                                           Tensor branch) const {
  Forward<Saved> result{take(branch)};
  if (norm_) result = norm_->forward(context, result.output);
  if (dropout_) {
    if (scale_ != 1) result.output = apply(context, result.output, steps::scale(scale_));
    result.output = drop_out(context, result.output, dropout_, x);
  } else if (norm_ || scale_ != 1) {
    result.output = apply(context, result.output, steps::scale(scale_) | steps::residual(x));
  }
  return result;
}

Tensor Residual::backward(const Context& context, const Saved& saved, Tensor d_y) const {
  if (dropout_) d_y = drop_out(context, d_y, dropout_);
  if (scale_ != 1) d_y = apply(context, d_y, steps::scale(scale_));
  return norm_ ? norm_->backward(context, saved, d_y) : d_y;
}

}  // namespace octile
