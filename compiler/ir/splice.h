#pragma once

#include <vector>

#include "octile/compiler/ir/builder.h"

namespace octile::ir {

// Internal: a function of single elements, written as a kernel, whose body goes into other kernels
// at any tile shape. Its scalar parameters are its arguments, and what it stores are its results,
// both in order. Between them it may only compute elementwise, and load from its inputs.
class ElementFunction {
 public:
  // Throws InputError, with the line, at any other operation.
  explicit ElementFunction(Kernel kernel);

  [[nodiscard]] const Kernel& kernel() const { return kernel_; }
  [[nodiscard]] std::vector<Parameter> arguments() const;

  // Makes its inputs those of `k` too. Call this once for each kernel.
  [[nodiscard]] std::vector<Global> declare_inputs(Builder& k) const;
  // Each result has the shape to which the arguments that it depends on broadcast.
  [[nodiscard]] std::vector<Value> splice(Builder& k, const std::vector<Value>& arguments,
                                          const std::vector<Global>& inputs = {}) const;

 private:
  Kernel kernel_;
  std::vector<int> places_;  // of each parameter, among those of its kind
};

}  // namespace octile::ir
