#pragma once

#include "octile/runtime/functional/epilogue.h"
#include "octile/runtime/tensor/context.h"

namespace octile {

// An epilogue's operands as a kernel's arguments, which must not outlive it.
class StepArguments {
 public:
  // Throws InputError for an operand that does not suit `rows` rows, whose parts have `columns`
  // columns each. With `groups`, what is per column has a vector for each group, stacked.
  StepArguments(const EpilogueSteps& steps, std::int64_t rows, std::int64_t columns,
                std::int64_t groups);

  // The type of the matrices whose steps leave it open.
  [[nodiscard]] DType matrices() const { return matrices_.value_or(bf16); }
  [[nodiscard]] std::vector<Named> after(std::initializer_list<Named> others) const;

 private:
  const EpilogueSteps& steps_;
  std::vector<ops::StepParameter> parameters_;
  std::int64_t groups_;
  std::optional<DType> matrices_;
};

}  // namespace octile
