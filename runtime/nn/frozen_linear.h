#pragma once

#include "octile/runtime/functional/matmul.h"
#include "octile/runtime/nn/frozen_weights.h"

namespace octile {

// A Linear for inference alone. As a Quantizer does in training, it decides how its input is cast.
class FrozenLinear {
 public:
  // Launches the kernel that writes the input.
  using Producer = Quantizer::Producer;

  // With a weight and a bias for each of `groups` groups of tokens, as in Linear.
  FrozenLinear(const FrozenScope& scope, int inputs, int outputs, int groups = 1);
  // With no bias.
  FrozenLinear(const FrozenScope& scope, const FrozenInput& input);

  // Each gives the operand that project() takes.
  [[nodiscard]] QuantizedTensor operand(const Context& context, const Tensor& x,
                                        const Prologue& prologue = {}) const;
  [[nodiscard]] QuantizedTensor produce(const Context& context, std::int64_t rows,
                                        const Producer& producer) const;
  // For a function of tensor/token.h.
  [[nodiscard]] QuantizedTensor produce_token(const Context& context,
                                              const Producer& producer) const;

  void project(const Context& context, const QuantizedTensor& x, Epilogue epilogue,
               const Destination& y, const Tensor& group_ends = {}) const;
  // The same into a new matrix of the activation type, or of f32.
  [[nodiscard]] Tensor forward(const Context& context, const QuantizedTensor& x,
                               const Tensor& residual = {}, const Tensor& group_ends = {}) const;
  [[nodiscard]] Tensor scores(const Context& context, const QuantizedTensor& x) const;

  [[nodiscard]] std::int64_t inputs() const { return input_->weight->source.extents[1]; }
  [[nodiscard]] std::int64_t outputs() const { return input_->weight->source.extents[0] / groups_; }

 private:
  [[nodiscard]] DType format() const { return input_->weight->element; }
  [[nodiscard]] DType activation() const { return activation_type(owner_->options.precision); }
  [[nodiscard]] bool needs_amax() const;
  [[nodiscard]] bool takes_strips() const;
  [[nodiscard]] QuantizedTensor in_strips(const Context& context, const Tensor& x) const;
  [[nodiscard]] QuantizedTensor weight_for(const Context& context, const QuantizedTensor& x) const;
  [[nodiscard]] Destination destination(const Context& context, std::int64_t rows) const;

  const FrozenWeights* owner_;
  const FrozenInput* input_;
  Tensor bias_;
  int groups_ = 1;
};

}  // namespace octile
