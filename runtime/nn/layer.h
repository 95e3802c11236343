#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "octile/runtime/nn/parameter.h"
#include "octile/runtime/nn/precision.h"

// What all layers share. They take and return [tokens, features] matrices of the activation type,
// and own no activations: a forward pass returns what its backward pass consumes.
namespace octile {

template <class Saved>
struct Forward {
  Tensor output;
  Saved saved;
};

// Hands tensors to their last use, so that their memory is free as soon as that statement ends.
template <class Tensors>
Tensors take(Tensors& tensors) {
  return std::exchange(tensors, {});
}

class WeightPolicy;

// What the norms and Linears of one model have in common.
struct Style {
  bool rms_norm = false;  // norms neither centre their rows nor add a bias
  float norm_epsilon = 1e-5F;
  bool biases = true;               // of the Linears
  float initial_deviation = 0.02F;  // of the matrices
};

// A layer's name, style and precision, and the owners of its parameters and scaling slots. Build
// the layers, then allocate both owners.
class Scope {
 public:
  // Linears that one of `keep_bf16` covers do not use FP8. The patterns must outlive the scope.
  Scope(Parameters& parameters, ScalingState& scaling, Precision precision,
        Memory memory = Memory::standard, std::span<const std::string> keep_bf16 = {});

  // The scope of a part.
  [[nodiscard]] Scope operator/(std::string_view name) const;
  [[nodiscard]] Scope without_fp8() const;
  [[nodiscard]] Scope with_style(const Style& style) const;
  // The policy must outlive the layers.
  [[nodiscard]] Scope with_weights(WeightPolicy& policy) const;
  [[nodiscard]] Scope with_scaling(ScalingState& scaling) const;

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const Style& style() const { return style_; }
  [[nodiscard]] WeightPolicy& weights() const { return *weights_; }

  [[nodiscard]] Parameter& matrix(std::string_view name, int rows, int columns) const;
  [[nodiscard]] Parameter& vector(std::string_view name, int size, float initial) const;
  // For the tensors of a Linear.
  [[nodiscard]] Quantizer input_quantizer() const;
  [[nodiscard]] Quantizer weight_quantizer(int groups) const;
  [[nodiscard]] Quantizer gradient_quantizer() const;
  [[nodiscard]] Quantizer weight_gradient_quantizer() const;
  [[nodiscard]] const Recipe& recipe() const { return scaling_->recipe(); }
  [[nodiscard]] const ScalingState& scaling() const { return *scaling_; }
  // At most one of these holds. Microscaled operands are BF16 until they are multiplied.
  [[nodiscard]] bool uses_fp8() const { return follows_recipe() && !recipe().is_microscaled(); }
  [[nodiscard]] bool uses_microscaling() const {
    return follows_recipe() && recipe().is_microscaled();
  }
  [[nodiscard]] DType activation() const { return activation_type(precision_); }
  [[nodiscard]] bool is_lean() const { return memory_ == Memory::lean; }

 private:
  [[nodiscard]] bool follows_recipe() const;
  [[nodiscard]] Quantizer quantizer(std::string_view name, const QuantFormat& format,
                                    int groups = 1) const;

  Parameters* parameters_;
  ScalingState* scaling_;
  WeightPolicy* weights_;
  Precision precision_;
  Memory memory_;
  Style style_;
  std::span<const std::string> keep_bf16_;
  std::string name_;
};

}  // namespace octile
