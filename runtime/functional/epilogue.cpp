#include "octile/runtime/functional/epilogue.h"

#include <cmath>

#include "octile/compiler/support/error.h"
#include "octile/ops/epilogue/built_in.h"

namespace octile {
namespace {

std::size_t operand_count(const ops::Step& step) {
  return step.declaration().inputs.size() + step.declaration().outputs.size();
}

EpilogueSteps if_given(const ops::Step& step, const Tensor& operand) {
  return operand ? EpilogueSteps(step, {operand}) : EpilogueSteps();
}

EpilogueSteps keep(const ops::Activation& function, const Tensor& kept, Kept what) {
  return if_given(
      what == Kept::derivative ? function.keep_derivative_step() : ops::built_in::keep(), kept);
}

}  // namespace

EpilogueSteps::EpilogueSteps(const ops::Step& step, std::vector<Operand> operands)
    : list_{step}, operands_(std::move(operands)) {
  require(operands_.size() == operand_count(step), "the step '{}' takes {} operands, not {}",
          step.declaration().name, operand_count(step), operands_.size());
}

EpilogueSteps operator|(EpilogueSteps first, const EpilogueSteps& second) {
  for (const ops::Step& step : second.list_.steps()) first.list_.append(step);
  first.operands_.insert(first.operands_.end(), second.operands_.begin(), second.operands_.end());
  return first;
}

EpilogueSteps::operator Epilogue() const { return {.steps = *this}; }

EpilogueSteps EpilogueSteps::slice(std::size_t first, std::size_t end) const {
  EpilogueSteps part;
  auto operand = operands_.begin();
  for (std::size_t i = 0; i < end; ++i) {
    const ops::Step& step = list_.steps().at(i);
    const auto next = operand + static_cast<std::ptrdiff_t>(operand_count(step));
    if (i >= first) part = std::move(part) | EpilogueSteps(step, std::vector(operand, next));
    operand = next;
  }
  return part;
}

namespace steps {

EpilogueSteps bias(const Tensor& bias) { return if_given(ops::built_in::bias(), bias); }

EpilogueSteps scale(float factor) {
  return factor == 1 ? EpilogueSteps() : EpilogueSteps(ops::built_in::scale(), {factor});
}

EpilogueSteps soft_cap(float cap) {
  require(cap == 0 || (cap > 0 && std::isnormal(cap)),
          "a soft cap must be positive and finite, not {}", cap);
  return cap == 0 ? EpilogueSteps() : EpilogueSteps(ops::built_in::soft_cap(), {cap});
}

EpilogueSteps residual(const Tensor& residual) {
  return if_given(ops::built_in::residual(), residual);
}

EpilogueSteps column_sums(const Tensor& sums) {
  return if_given(ops::built_in::column_sums(), sums);
}

EpilogueSteps activation(const ops::Activation& function, const Tensor& kept, Kept what) {
  return keep(function, kept, what) | EpilogueSteps(function.step());
}

EpilogueSteps activation_gradient(const ops::Activation& function, const Tensor& kept, Kept what) {
  return EpilogueSteps(what == Kept::derivative ? ops::built_in::times_derivative(function.parts())
                                                : function.gradient_step(),
                       {kept});
}

}  // namespace steps

EpilogueSteps all_steps(const Epilogue& e) {
  static const ops::Activation gelu = ops::Activation::gelu_tanh();
  const Kept what = e.as_derivative ? Kept::derivative : Kept::preactivation;
  EpilogueSteps all = steps::bias(e.bias);
  const auto then = [&](const EpilogueSteps& more) { all = std::move(all) | more; };
  if (e.keep_preactivation) then(keep(gelu, e.keep_preactivation, what));
  if (e.gelu) then(steps::activation(gelu));
  if (e.gelu_gradient_at) then(steps::activation_gradient(gelu, e.gelu_gradient_at, what));
  if (e.residual) then(steps::residual(e.residual));
  if (e.column_sums) then(steps::column_sums(e.column_sums));
  return std::move(all) | e.steps;
}

}  // namespace octile
