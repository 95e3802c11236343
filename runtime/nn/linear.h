#pragma once

#include "octile/runtime/nn/layer.h"
#include "octile/runtime/tensor/matmul.h"

namespace octile {

// y = x * weight^T + bias, with `weight` [outputs, inputs].
class Linear {
 public:
  using Saved = QuantizedTensor;  // the input

  Linear(const Scope& scope, int inputs, int outputs, bool bias = true);
  // With no bias, on a weight that no other Linear uses. Its gradient is always f32.
  Linear(const Scope& scope, Parameter& weight);

  // Adds `residual` to the output if it is given.
  [[nodiscard]] Forward<Saved> forward(const Context& context, Mode mode, const Tensor& x,
                                       const Tensor& residual = {}) const;
  // Adds to the parameters' gradients, and returns the input's.
  [[nodiscard]] Tensor backward(const Context& context, const Saved& saved,
                                const Tensor& d_y) const;

  // The same in parts, for layers that fuse them with their neighbours.
  [[nodiscard]] const Quantizer& input_quantizer() const { return input_; }
  void project(const Context& context, Mode mode, const QuantizedTensor& x, Epilogue epilogue,
               const Destination& y) const;
  // What the backward pass needs of `x`.
  [[nodiscard]] static Saved save(QuantizedTensor x);
  // Both of these add to the bias's gradient. `producer` must add the column sums of what it
  // writes.
  [[nodiscard]] QuantizedTensor quantize_gradient(const Context& context, const Tensor& d_y) const;
  [[nodiscard]] QuantizedTensor produce_gradient(
      const Context& context, std::int64_t rows,
      const std::function<void(const Destination&, const Tensor& column_sums)>& producer) const;
  // `d_x` may be the memory of the saved input.
  void backpropagate(const Context& context, const Saved& saved, const QuantizedTensor& d_y,
                     const Epilogue& epilogue, const Destination& d_x) const;

  [[nodiscard]] std::int64_t inputs() const { return weight_->extents[1]; }
  [[nodiscard]] std::int64_t outputs() const { return weight_->extents[0]; }

 private:
  [[nodiscard]] QuantizedTensor working_weight(const Context& context, Mode mode) const;
  void add_weight_gradient(const Context& context, const Saved& saved,
                           const QuantizedTensor& d_y) const;
  [[nodiscard]] Tensor bias_gradient(const Context& context) const;

  Parameter* weight_;
  Parameter* bias_ = nullptr;
  DType activation_;
  Quantizer input_, gradient_;
  Quantizer weight_gradient_{f32};
};

}  // namespace octile
