#include "octile/compiler/schedule/lookahead.h"

#include <algorithm>
#include <ranges>

#include "octile/compiler/ir/functions.h"

namespace octile::schedule {

using namespace ir;

namespace {

bool is_repeatable(const Operation& operation) {
  return operation.as<Constant>() || operation.as<Query>() || operation.as<ScalarArgument>() ||
         operation.as<Extent>() || operation.as<Iota>() || operation.as<Elementwise>() ||
         operation.as<Transpose>() || operation.as<Load>() || operation.as<Read>() ||
         operation.as<Write>();
}

VariableId variable_set_by(const Operation& operation) {
  if (const auto* op = operation.as<Declare>()) return op->variable;
  if (const auto* op = operation.as<Write>()) return op->variable;
  return kNone;
}

}  // namespace

Lookahead::Lookahead(const For& loop) : loop_(loop) {
  const auto exclude = [&](const Operation& operation) {
    if (operation.result != kNone) late_values_.insert(operation.result);
    if (const VariableId id = variable_set_by(operation); id != kNone) late_variables_.insert(id);
  };
  // A variable that is set late in one step is late from the start of the next.
  std::size_t known = 0;
  do {
    known = late_variables_.size();
    for (const Operation& operation : loop.body) {
      if (is_late(operation)) exclude(operation);
      for (const Region* inner : regions_of(operation)) walk(*inner, exclude);
    }
  } while (known != late_variables_.size());
}

bool Lookahead::is_late(const Operation& operation) const {
  if (const auto* read = operation.as<Read>()) return late_variables_.contains(read->variable);
  return !is_repeatable(operation) ||
         !std::ranges::all_of(operands_of(operation), [&](ValueId id) { return knows(id); });
}

std::vector<const Operation*> Lookahead::sources_of(const std::vector<ValueId>& wanted) const {
  std::set<ValueId> values(wanted.begin(), wanted.end());
  std::set<VariableId> variables;
  std::vector<const Operation*> sources;
  std::size_t known = 0;
  do {
    known = variables.size();
    sources.clear();
    for (const Operation& operation : std::views::reverse(loop_.body)) {
      if (!values.contains(operation.result) && !variables.contains(variable_set_by(operation)))
        continue;
      sources.push_back(&operation);
      for (const ValueId id : operands_of(operation)) values.insert(id);
      if (const auto* read = operation.as<Read>()) variables.insert(read->variable);
    }
  } while (known != variables.size());
  std::ranges::reverse(sources);
  return sources;
}

void Lookahead::start(Builder& k, const std::vector<ValueId>& wanted) {
  const std::vector<const Operation*> sources = sources_of(wanted);
  std::set<VariableId> read_so_far;
  for (const Operation* operation : sources) {
    if (const auto* read = operation->as<Read>()) read_so_far.insert(read->variable);
    const auto* write = operation->as<Write>();
    if (write == nullptr || copy_.variables.contains(write->variable)) continue;
    const Variable original(k, write->variable);
    const Variable own = k.undefined_variable(original.type(), operation->where);
    if (read_so_far.contains(original.id())) own.set({original, operation->where});
    copy_.variables[original.id()] = own.id();
  }
  std::set<ValueId> varying = {loop_.index};
  for (const Operation* operation : sources) {
    const auto* read = operation->as<Read>();
    const bool varies = operation->as<Write>() ||
                        (read != nullptr && copy_.variables.contains(read->variable)) ||
                        std::ranges::any_of(operands_of(*operation),
                                            [&](ValueId id) { return varying.contains(id); });
    if (varies) {
      varying.insert(operation->result);
      each_step_.push_back(operation);
    } else {
      copy_.clone(k, *operation);
    }
  }
}

void Lookahead::advance(Builder& k, Value step) {
  copy_.values[loop_.index] = (Value(k, loop_.begin) + step * Value(k, loop_.step)).id();
  for (const Operation* operation : each_step_) copy_.clone(k, *operation);
}

}  // namespace octile::schedule
