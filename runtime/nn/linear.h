#pragma once

#include "octile/runtime/functional/matmul.h"
#include "octile/runtime/functional/norm.h"
#include "octile/runtime/functional/token.h"
#include "octile/runtime/nn/layer.h"
#include "octile/runtime/nn/weight_policy.h"

namespace octile {

struct LinearOptions {
  bool bias = true;  // unless the scope's style has none
  // Keep a reference to the input, not an FP8 copy, and cast it again in the backward pass. The
  // results are the same. It saves memory where something else keeps the input too.
  bool save_original_input = false;
};

// y = x * weight^T + bias, with `weight` [outputs, inputs].
class Linear {
 public:
  struct Saved {
    QuantizedTensor input;
    std::optional<Quantizer> pending;  // what an original input has yet to go through
  };

  Linear(const Scope& scope, int inputs, int outputs, const LinearOptions& options = {});
  // With no bias, on a weight that no other Linear uses. Its gradient is always f32.
  Linear(const Scope& scope, Parameter& weight);

  // A weight and a bias for each of `groups` groups of tokens, stacked along their first axis.
  // It runs through on_groups().
  Linear(const Scope& scope, int groups, int inputs, int outputs, const LinearOptions& options);

  // This layer for tokens that lie in groups whose ends are i32 [groups]: multiples of their
  // alignment, the last of them the token count. Rows of padding have zero gradients.
  [[nodiscard]] Linear on_groups(const Groups& groups) const;

  // Adds `residual` to the output if it is given.
  [[nodiscard]] Forward<Saved> forward(const Context& context, Mode mode, const Tensor& x,
                                       const Tensor& residual = {}) const;
  // Adds to the parameters' gradients, and returns the input's.
  [[nodiscard]] Tensor backward(const Context& context, const Saved& saved,
                                const Tensor& d_y) const;

  // The same in parts, for layers that fuse them with their neighbours.
  [[nodiscard]] const LinearWeight& weight() const { return *weight_; }
  [[nodiscard]] const Quantizer& input_quantizer() const { return weight_->input_quantizer(); }
  [[nodiscard]] const Quantizer& gradient_quantizer() const {
    return weight_->gradient_quantizer();
  }
  // The operand that project() takes, from `x` after its prologue. A norm there leaves what its
  // backward pass needs in `statistics`.
  [[nodiscard]] QuantizedTensor operand(const Context& context, Use use, const Tensor& x,
                                        const Prologue& prologue = {},
                                        RowStatistics* statistics = nullptr) const;
  void project(const Context& context, Mode mode, const QuantizedTensor& x, Epilogue epilogue,
               const Destination& y) const;
  // The same into a new matrix.
  [[nodiscard]] Tensor project(const Context& context, Mode mode, const QuantizedTensor& x,
                               const Tensor& residual = {}) const;
  // Only the weight's gradient reads the input, so a frozen layer neither transposes nor saves it.
  [[nodiscard]] bool needs_input() const { return weight_->needs_input(); }
  [[nodiscard]] Use input_use(Mode mode) const {
    return needs_input() ? mode : Use::plain_only(mode);
  }
  // What that gradient needs of `x`.
  [[nodiscard]] static QuantizedTensor save(QuantizedTensor x);
  // Both of these add to the bias's gradient. `producer` must add the column sums of what it
  // writes.
  [[nodiscard]] QuantizedTensor quantize_gradient(const Context& context, const Tensor& d_y) const;
  [[nodiscard]] QuantizedTensor produce_gradient(
      const Context& context, std::int64_t rows,
      const std::function<void(const Destination&, const Tensor& column_sums)>& producer) const;
  // `d_x` may be the memory of `x`.
  void backpropagate(const Context& context, const QuantizedTensor& x, const QuantizedTensor& d_y,
                     const Epilogue& epilogue, const Destination& d_x) const;

  [[nodiscard]] std::int64_t inputs() const { return parameter_->extents[1]; }
  [[nodiscard]] std::int64_t outputs() const { return parameter_->extents[0] / groups_; }

 private:
  Linear(const Scope& scope, const WeightPolicy::Request& request);

  [[nodiscard]] Tensor bias_gradient(const Context& context) const;

  const Parameter* parameter_;
  std::shared_ptr<const LinearWeight> weight_;
  Parameter* bias_ = nullptr;
  int groups_;
  Groups token_groups_;
  bool saves_original_ = false;
  DType activation_;
};

}  // namespace octile
