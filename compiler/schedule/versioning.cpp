#include "octile/compiler/schedule/versioning.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/ir/rewriting.h"
#include "octile/compiler/layout/register_layout.h"
#include "octile/compiler/schedule/dot_loop_plan.h"

namespace octile::schedule {

using namespace ir;

namespace {

// What must hold as a loop starts, for its loads to move vectors.
struct Assumptions {
  std::set<ValueId> remainders;         // their dividends are not negative
  std::map<ValueId, int> scalars;       // each is a multiple of its number
  std::map<VariableId, int> variables;  // likewise
  // The values from before the loop that the first two affect, each after those that it reads.
  std::vector<ValueId> affected;

  [[nodiscard]] bool are_none() const {
    return remainders.empty() && scalars.empty() && variables.empty();
  }
};

bool is_index(DType type) { return type == i32 || type == i64; }

class AssumptionSearch {
 public:
  AssumptionSearch(const Kernel& kernel, const Facts& facts, const Contiguity& contiguity,
                   const For& loop)
      : kernel_(kernel), facts_(facts), contiguity_(contiguity), loop_(loop) {
    for (const Operation& operation : loop.body) inside_.insert(operation.result);
  }

  Assumptions run() {
    for (const Operation& operation : loop_.body) {
      const auto* load = operation.as<Load>();
      if (load == nullptr || !has_tile_of_pointers(kernel_, load->access)) continue;
      const Access& access = load->access;
      const int axis = contiguity_.memory_axis(access);
      const Type& tile = kernel_.values[operation.result];
      vector_ = layout::widest_vector(tile.element);
      const bool may_be_staged =
          std::min(tile.shape.rows, tile.shape.columns) > 1 &&
          kernel_.parameters[access.tensor].alignment >= vector_ * size_of(tile.element) &&
          (access.mask == kNone || contiguity_.along(access.mask, axis).constant >= vector_);
      const Assumptions before = found_;
      visited_.clear();
      if (may_be_staged && !align(access.indices[0], axis)) found_ = before;
    }
    return found_;
  }

 private:
  // Seeks assumptions under which each run of a vector's length starts at a multiple of it, and
  // either counts up or stays level.
  bool align(ValueId id, int axis) {
    const AxisInfo& runs = contiguity_.along(id, axis);
    const bool is_aligned =
        std::max(runs.contiguous, runs.constant) >= vector_ && runs.divisor_at(vector_) >= vector_;
    if (is_aligned || std::ranges::count(found_.affected, id) != 0) return true;
    if (inside_.contains(id)) {
      return !visited_.emplace(id, axis).second || align_operands(facts_.definition(id), axis);
    }

    if (!is_index(kernel_.values[id].element)) return false;
    if (kernel_.values[id].shape.is_scalar()) {
      // A launch has already shown the alignment of any other.
      if (!comes_from_memory(id)) return false;
      found_.scalars[id] = vector_;
    } else if (wraps_whole_vectors(facts_.definition(id), axis)) {
      found_.remainders.insert(id);
    } else if (!align_operands(facts_.definition(id), axis)) {
      return false;
    }
    found_.affected.push_back(id);
    return true;
  }

  bool align_operands(const Operation& operation, int axis) {
    if (const auto* op = operation.as<Transpose>()) return align(op->input, 1 - axis);
    if (const auto* op = operation.as<Read>())
      return inside_.contains(operation.result) && align_variable(op->variable);
    const auto* op = operation.as<Elementwise>();
    if (op == nullptr) return false;
    switch (op->function) {
      case Function::add:
      case Function::sub:
      case Function::cast:
      case Function::broadcast:
        return std::ranges::all_of(op->operands, [&](ValueId id) { return align(id, axis); });
      case Function::mul: return align_product(op->operands[0], op->operands[1], axis);
      default: return false;
    }
  }

  bool align_product(ValueId a, ValueId b, int axis) {
    for (const auto& [factor, other] : {std::pair(a, b), std::pair(b, a)}) {
      if (facts_.constant(other) == 1) return align(factor, axis);
      const bool is_stride = kernel_.values[factor].shape.is_scalar() && comes_from_memory(factor);
      if (is_stride && contiguity_.along(other, axis).constant >= vector_)
        return align(factor, axis);
    }
    return false;
  }

  bool align_variable(VariableId id) {
    const auto [element, shape] = kernel_.variables[id];
    if (!shape.is_scalar() || !is_index(element)) return false;
    if (!found_.variables.emplace(id, vector_).second) return true;
    return std::ranges::all_of(loop_.body, [&](const Operation& operation) {
      const auto* write = operation.as<Write>();
      return write == nullptr || write->variable != id || align(write->value, 1);
    });
  }

  bool wraps_whole_vectors(const Operation& operation, int axis) const {
    const auto* op = operation.as<Elementwise>();
    return op != nullptr && op->function == Function::rem &&
           contiguity_.along(op->operands[0], axis).aligned() >= vector_ &&
           contiguity_.along(op->operands[1], axis).constant >= vector_ &&
           contiguity_.divisor(op->operands[1]) >= vector_;
  }

  bool comes_from_memory(ValueId id) {
    if (const auto known = from_memory_.find(id); known != from_memory_.end()) return known->second;
    const Operation& operation = facts_.definition(id);
    const auto* op = operation.as<Elementwise>();
    const auto does = [&](ValueId operand) { return comes_from_memory(operand); };
    return from_memory_[id] =
               operation.as<Load>() || (op != nullptr && std::ranges::any_of(op->operands, does));
  }

  const Kernel& kernel_;
  const Facts& facts_;
  const Contiguity& contiguity_;
  const For& loop_;
  std::set<ValueId> inside_;
  std::map<ValueId, bool> from_memory_;
  // Both are of the load in hand.
  int vector_ = 1;
  std::set<std::pair<ValueId, int>> visited_;
  Assumptions found_;
};

Value operand_of(Builder& k, const Operation& operation, int place) {
  return {k, operation.as<Elementwise>()->operands[place]};
}

Value guard(Builder& k, const Facts& facts, const Assumptions& assumptions) {
  Value all = k.constant(true);
  for (const ValueId id : assumptions.remainders)
    all = all & (min(operand_of(k, facts.definition(id), 0)) >= 0);
  for (const auto& [id, factor] : assumptions.scalars)
    all = all & ((Value(k, id) & (factor - 1)) == 0);
  for (const auto& [id, factor] : assumptions.variables)
    all = all & ((Variable(k, id) & (factor - 1)) == 0);
  return all;
}

// Makes what the assumptions affect again, clearing the bits that they say are zero.
Cloner assume(Builder& k, const Facts& facts, const Assumptions& assumptions) {
  Cloner copy;
  for (const ValueId id : assumptions.affected) {
    const Operation& operation = facts.definition(id);
    if (assumptions.remainders.contains(id)) {
      const Value dividend = operand_of(k, operation, 0);
      const std::int64_t magnitude =
          std::numeric_limits<std::int64_t>::max() >> (64 - bits_of(dividend.element()));
      copy.values[id] = ((dividend & magnitude) % operand_of(k, operation, 1)).id();
    } else if (assumptions.scalars.contains(id)) {
      copy.values[id] = (Value(k, id) & -assumptions.scalars.at(id)).id();
    } else {
      copy.clone(k, operation);
    }
  }
  for (const auto& [id, factor] : assumptions.variables) {
    copy.variables[id] = k.variable(Variable(k, id) & -factor).id();
  }
  return copy;
}

bool can_be_cloned(const Operation& operation) {
  return regions_of(operation).empty() && !operation.as<Declare>();
}

void clone_loop(Builder& k, Cloner& copy, const For& loop, Location where) {
  Region built = k.capture([&] {
    k.loop({Value(k, loop.begin), where}, Value(k, loop.end), Value(k, loop.step),
           [&](Value index) {
             copy.values[loop.index] = index.id();
             for (const Operation& operation : loop.body) copy.clone(k, operation);
           });
  });
  std::get<For>(built.back().instruction).stages = loop.stages;
  k.append(std::move(built.back()));
}

}  // namespace

Kernel version_dot_loops(const Kernel& kernel) {
  const Facts facts(kernel);
  const Contiguity contiguity(kernel, facts);
  Builder k(kernel);
  rebuild(k, kernel.body, [&](const Operation& operation) {
    const auto* loop = operation.as<For>();
    if (!is_dot_loop(operation) || !std::ranges::all_of(loop->body, can_be_cloned)) return false;
    const Assumptions assumptions = AssumptionSearch(kernel, facts, contiguity, *loop).run();
    if (assumptions.are_none()) return false;
    const auto with_vectors = [&] {
      Cloner copy = assume(k, facts, assumptions);
      clone_loop(k, copy, *loop, operation.where);
      for (const auto& [original, own] : copy.variables)
        Variable(k, original).set(Variable(k, own));
    };
    For rare = *loop;
    rare.stages = 1;  // for the least code
    k.when({guard(k, facts, assumptions), operation.where}, with_vectors,
           [&] { k.append(std::move(rare), operation.where); });
    return true;
  });
  return k.finish();
}

}  // namespace octile::schedule
