#pragma once

#include <variant>
#include <vector>

#include "octile/ops/activation.h"
#include "octile/ops/epilogue/step_list.h"
#include "octile/runtime/tensor/tensor.h"

// What happens to a product, or to the input of a cast, before it is stored. See docs/epilogues.md.
namespace octile {

struct Epilogue;

// Steps with the tensors and numbers that they work on. `first | second` runs both, in that order.
class EpilogueSteps {
 public:
  using Operand = std::variant<Tensor, float>;

  EpilogueSteps() = default;
  // `operands` are the step's inputs and then its outputs, in the order of its declaration.
  explicit EpilogueSteps(const ops::Step& step, std::vector<Operand> operands = {});

  friend EpilogueSteps operator|(EpilogueSteps first, const EpilogueSteps& second);
  operator Epilogue() const;

  [[nodiscard]] const ops::StepList& list() const { return list_; }
  [[nodiscard]] const std::vector<Operand>& operands() const { return operands_; }
  // The steps from `first` up to `end`.
  [[nodiscard]] EpilogueSteps slice(std::size_t first, std::size_t end) const;

 private:
  ops::StepList list_;
  std::vector<Operand> operands_;
};

// What the forward pass keeps of an activation. The derivative is cheaper to use, but the
// activation's result cannot be rebuilt from it.
enum class Kept : std::uint8_t { preactivation, derivative };

// The built-in steps. An undefined tensor, a factor of 1 and a cap of 0 each give no step at all.
namespace steps {

EpilogueSteps bias(const Tensor& bias);
EpilogueSteps scale(float factor);
// cap * tanh(x / cap)
EpilogueSteps soft_cap(float cap);
EpilogueSteps residual(const Tensor& residual);
// Adds each column's sum to `sums`, in an order that may differ from run to run on a GPU.
EpilogueSteps column_sums(const Tensor& sums);

// Also writes `kept`, if it is given, which is as wide as the activation's input.
EpilogueSteps activation(const ops::Activation& function, const Tensor& kept = {},
                         Kept what = Kept::preactivation);
// Turns the gradient of an activation's result into that of its input.
EpilogueSteps activation_gradient(const ops::Activation& function, const Tensor& kept,
                                  Kept what = Kept::preactivation);

}  // namespace steps

// What a matrix product takes: a shorthand for the commonest steps, and then any others. Each that
// is given runs, in this order.
struct Epilogue {
  Tensor bias;
  Tensor keep_preactivation;   // written
  bool gelu = false;           // the tanh form
  Tensor gelu_gradient_at;     // a kept preactivation
  bool as_derivative = false;  // what is kept is GELU's derivative there
  Tensor residual;
  Tensor column_sums;  // added to
  EpilogueSteps steps;

  // Internal: left * right^T, which is added to the product before any of the above.
  struct Update {
    Tensor left, right;  // [rows, rank] and [columns, rank]
  } update;
};

// The update is no step, and is left out.
EpilogueSteps all_steps(const Epilogue& epilogue);

}  // namespace octile
