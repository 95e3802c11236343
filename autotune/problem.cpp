#include "octile/autotune/problem.h"

#include <algorithm>

#include "octile/autotune/step_flags.h"
#include "octile/compiler/support/error.h"
#include "octile/compiler/support/overloaded.h"

namespace octile::autotune {

std::string Field::text() const {
  return std::visit(Overloaded{[](DType type) { return std::string(name_of(type)); },
                               [](ops::FunctionId id) { return std::string(id.text()); },
                               [](auto number) { return fmt::format("{}", number); }},
                    value);
}

void AnyProblem::spell(const std::vector<Field>& defaults) {
  for (std::size_t i = 0; i < fields_.size(); ++i) {
    fields_[i].is_default = fields_[i].value == defaults[i].value;
  }
  spell_with_flags(op_, fields_);
}

std::vector<ops::Candidate> AnyProblem::list_candidates(const Target& target) const {
  std::vector<ops::Candidate> offered = candidates_(target);
  require(!offered.empty(), "{} has no kernel for {}", name(), target.name());
  return offered;
}

std::string AnyProblem::name() const {
  std::string name(op_);
  for (const Field& field : fields_) {
    if (!field.is_default) name += fmt::format(" {}={}", field.name, field.text());
  }
  return name;
}

bool AnyProblem::is_built_in() const {
  return std::ranges::all_of(fields_, [](const Field& field) {
    const auto* function = std::get_if<ops::FunctionId>(&field.value);
    return function == nullptr || function->is_built_in();
  });
}

Call::Call(AnyProblem problem, std::span<const ir::Argument> given) : problem(std::move(problem)) {
  for (ir::Argument argument : given) {
    if (auto* tensor = std::get_if<ir::TensorView>(&argument.value)) tensor->data = nullptr;
    arguments.push_back({std::string(argument.name), argument.value});
  }
}

}  // namespace octile::autotune
