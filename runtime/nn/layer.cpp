#include "octile/runtime/nn/layer.h"

#include "octile/compiler/support/error.h"
#include "octile/runtime/nn/layer_name.h"
#include "octile/runtime/nn/weight_policy.h"

namespace octile {

Scope::Scope(Parameters& parameters, ScalingState& scaling, Precision precision, Memory memory,
             std::span<const std::string> keep_bf16)
    : parameters_(&parameters),
      scaling_(&scaling),
      weights_(&trainable_weights()),
      precision_(precision),
      memory_(memory),
      keep_bf16_(keep_bf16) {
  require(!is_lean() || precision != Precision::fp32,
          "lean memory needs fp8 or bf16 precision, not fp32");
}

Scope Scope::operator/(std::string_view name) const {
  Scope part = *this;
  part.name_ = qualified(name_, name);
  return part;
}

Scope Scope::without_fp8() const {
  Scope result = *this;
  if (precision_ == Precision::fp8) result.precision_ = Precision::bf16;
  return result;
}

Scope Scope::with_style(const Style& style) const {
  Scope result = *this;
  result.style_ = style;
  return result;
}

Scope Scope::with_weights(WeightPolicy& policy) const {
  Scope result = *this;
  result.weights_ = &policy;
  return result;
}

Scope Scope::with_scaling(ScalingState& scaling) const {
  Scope result = *this;
  result.scaling_ = &scaling;
  return result;
}

Parameter& Scope::matrix(std::string_view name, int rows, int columns) const {
  return parameters_->add({qualified(name_, name),
                           {rows, columns},
                           0,
                           style_.initial_deviation,
                           is_lean() ? f16 : f32});
}

Parameter& Scope::vector(std::string_view name, int size, float initial) const {
  return parameters_->add({qualified(name_, name), {size}, initial});
}

Quantizer Scope::input_quantizer() const {
  return quantizer("input", scaling_->recipe().operand_formats().input);
}

Quantizer Scope::weight_quantizer(int groups) const {
  return quantizer("weight", scaling_->recipe().operand_formats().weight, groups);
}

Quantizer Scope::gradient_quantizer() const {
  return quantizer("gradient", scaling_->recipe().operand_formats().gradient);
}

Quantizer Scope::weight_gradient_quantizer() const {
  if (!is_lean() || !uses_fp8()) return Quantizer(f32);
  return {f32, e4m3, *scaling_, qualified(name_, "weight_gradient")};
}

bool Scope::follows_recipe() const {
  return precision_ == Precision::fp8 && !any_pattern_covers(keep_bf16_, name_);
}

Quantizer Scope::quantizer(std::string_view name, const QuantFormat& format, int groups) const {
  if (!uses_fp8()) return Quantizer(activation());
  return {activation(), format, *scaling_, qualified(name_, name), groups};
}

}  // namespace octile
