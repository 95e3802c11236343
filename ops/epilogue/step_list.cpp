#include "octile/ops/epilogue/step_list.h"

#include <algorithm>

#include "octile/compiler/support/error.h"
#include "octile/ops/epilogue/built_in.h"

namespace octile::ops {

StepList::StepList(std::initializer_list<Step> steps) {
  for (const Step& step : steps) append(step);
}

StepList StepList::parse(std::string_view text) {
  constexpr std::size_t kMostSteps = 32;  // keeps a file from asking for a kernel of any length
  StepList list;
  if (text == FunctionId().text()) return list;
  for (std::size_t first = 0; first <= text.size();) {
    require(list.steps_.size() < kMostSteps, "an epilogue may name at most {} steps", kMostSteps);
    const std::size_t end = std::min(text.find('+', first), text.size());
    list.append(built_in::named(text.substr(first, end - first)));
    first = end + 1;
  }
  return list;
}

void StepList::append(const Step& step) {
  const StepDeclaration& declared = step.declaration();
  require(step.is_one_to_one() || (!pairs_ && !has_parts_) || declared.pairs == pairs_,
          "the step '{}' groups a row's columns in another way than those before it",
          declared.name);
  if (declared.pairs) {
    pairs_ = declared.pairs;
  } else if (!step.is_one_to_one()) {
    require(!has_parts_ || declared.takes == gives_,
            "the step '{}' takes rows of {} parts, but those before it give {}", declared.name,
            declared.takes, gives_);
    if (!has_parts_) takes_ = declared.takes;
    gives_ = declared.gives;
    has_parts_ = true;
  }
  steps_.push_back(step);
  id_ = id_.then(step.id());
}

void StepList::for_each_step(const auto& visit) const {
  int parts = takes_;
  for (const Step& step : steps_) {
    visit(step, step.is_one_to_one() ? parts : 1);
    if (has_parts_ && !step.is_one_to_one()) parts = step.declaration().gives;
  }
}

std::vector<StepParameter> StepList::parameters() const {
  std::vector<StepParameter> all;
  all.reserve(steps_.size());
  for_each_step([&](const Step& step, int runs) {
    const StepDeclaration& declared = step.declaration();
    const auto add = [&](const SideOperand& operand, bool is_output) {
      const std::string stem =
          step.id().is_built_in() ? operand.name : declared.name + '_' + operand.name;
      std::string name = stem;
      for (int number = 2; std::ranges::count(all, name, &StepParameter::name) != 0; ++number) {
        name = fmt::format("{}_{}", stem, number);
      }
      all.push_back({std::move(name), &operand, is_output, runs * operand.parts});
    };
    for (const SideOperand& input : declared.inputs) add(input, false);
    for (const SideOperand& output : declared.outputs) add(output, true);
  });
  return all;
}

int StepList::instructions() const {
  int count = 0;
  for_each_step(
      [&](const Step& step, int runs) { count += runs * step.declaration().instructions; });
  return count;
}

int StepList::registers() const {
  int most = 0;
  for (const Step& step : steps_) most = std::max(most, step.declaration().registers);
  return most;
}

int StepList::matrix_bytes(DType matrices, bool of_outputs) const {
  int bytes = 0;
  for (const StepParameter& parameter : parameters()) {
    if (parameter.kind() != SideOperand::Kind::matrix || parameter.is_output != of_outputs)
      continue;
    bytes += parameter.parts * size_of(parameter.element(matrices));
  }
  return bytes;
}

}  // namespace octile::ops
