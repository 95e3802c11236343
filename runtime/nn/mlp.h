#pragma once

#include "octile/runtime/nn/block_spec.h"
#include "octile/runtime/nn/linear.h"

namespace octile {

// fc2(activation(fc1(x))): a dense MLP, or with experts, one for each group of tokens. Whatever
// comes before it makes fc1's operand, and so also takes the gradient back through fc1.
class Mlp {
 public:
  struct Saved {
    Tensor preactivation;    // or the activation's derivative there, where that is cheaper
    QuantizedTensor hidden;  // not with lean memory
  };

  Mlp(const Scope& scope, int width, const MlpSpec& spec);

  // As Linear::on_groups().
  [[nodiscard]] Mlp on_groups(const Groups& groups) const;

  // Adds `residual` to the output if it is given.
  [[nodiscard]] Forward<Saved> forward(const Context& context, Mode mode, QuantizedTensor x,
                                       const Tensor& residual = {}) const;
  // Returns the gradient of fc1's output, as fc1 takes it.
  [[nodiscard]] QuantizedTensor backward(const Context& context, Saved saved,
                                         const Tensor& d_y) const;
  // The same from the gradient as fc2 takes it.
  [[nodiscard]] QuantizedTensor backward(const Context& context, Saved saved,
                                         QuantizedTensor d_y) const;

  [[nodiscard]] const Linear& fc1() const { return fc1_; }
  [[nodiscard]] const Linear& fc2() const { return fc2_; }
  static int first_outputs(const MlpSpec& spec);

 private:
  [[nodiscard]] QuantizedTensor activate(const Context& context, Mode mode, QuantizedTensor x,
                                         Tensor& preactivation) const;
  // Lean memory makes the hidden activations again, and needs the preactivation itself for that.
  [[nodiscard]] Kept kept() const { return lean_ ? Kept::preactivation : Kept::derivative; }

  ops::Activation activation_;
  Linear fc1_, fc2_;
  DType wide_;
  bool lean_;
};

}  // namespace octile
