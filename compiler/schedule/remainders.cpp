#include "octile/compiler/schedule/remainders.h"

#include <algorithm>
#include <limits>
#include <set>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/ir/rewriting.h"
#include "octile/compiler/layout/register_layout.h"
#include "octile/compiler/schedule/dot_loop_plan.h"

namespace octile::schedule {

using namespace ir;

namespace {

// The remainders from before a loop that keep its loads from moving vectors, and what follows from
// them.
class Remainders {
 public:
  Remainders(const Kernel& kernel, const Facts& facts, const Contiguity& contiguity,
             const For& loop)
      : kernel_(kernel), facts_(facts), contiguity_(contiguity) {
    for (const Operation& operation : loop.body) {
      inside_.insert(operation.result);
      const auto* load = operation.as<Load>();
      if (load == nullptr || !has_tile_of_pointers(kernel, load->access)) continue;
      const int axis = contiguity.memory_axis(load->access);
      const int vector = layout::widest_vector(kernel.values[operation.result].element);
      if (contiguity.vector_length(load->access, axis) < vector)
        search(load->access.indices[0], axis, vector);
    }
  }

  [[nodiscard]] bool are_found() const { return !remainders_.empty(); }

  [[nodiscard]] Value have_natural_dividends(Builder& k) const {
    Value all = k.constant(true);
    for (const Operation* remainder : remainders_)
      all = all & (min(dividend_of(k, *remainder)) >= 0);
    return all;
  }

  // Computes them again, with the sign bits of the dividends cleared.
  void recompute(Builder& k, Cloner& copy) const {
    for (const Operation* operation : chain_) {
      if (std::ranges::count(remainders_, operation) == 0) {
        copy.clone(k, *operation);
        continue;
      }
      const Value dividend = dividend_of(k, *operation);
      const std::int64_t magnitude =
          std::numeric_limits<std::int64_t>::max() >> (64 - bits_of(dividend.element()));
      copy.values[operation->result] =
          ((dividend & magnitude) % Value(k, operation->as<Elementwise>()->operands[1])).id();
    }
  }

 private:
  static Value dividend_of(Builder& k, const Operation& remainder) {
    return {k, remainder.as<Elementwise>()->operands[0]};
  }

  bool spoils_vectors(const Operation& operation, int axis, int vector) const {
    const auto* op = operation.as<Elementwise>();
    return op != nullptr && op->function == Function::rem && !inside_.contains(operation.result) &&
           contiguity_.along(operation.result, axis).aligned() < vector &&
           contiguity_.along(op->operands[0], axis).aligned() >= vector &&
           contiguity_.divisor(op->operands[1]) >= vector;
  }

  // Returns whether the value follows from such a remainder.
  bool search(ValueId id, int axis, int vector) {
    const Operation& operation = facts_.definition(id);
    if (!searched_.insert(id).second) return follows_.contains(id);
    if (spoils_vectors(operation, axis, vector)) {
      remainders_.push_back(&operation);
      follows_.insert(id);
    } else if (kernel_.values[id].shape[axis] > 1 &&
               (operation.as<Elementwise>() || operation.as<Transpose>())) {
      for (const ValueId operand : operands_of(operation)) {
        if (search(operand, operation.as<Transpose>() ? 1 - axis : axis, vector))
          follows_.insert(id);
      }
    }
    if (follows_.contains(id) && !inside_.contains(id)) chain_.push_back(&operation);
    return follows_.contains(id);
  }

  const Kernel& kernel_;
  const Facts& facts_;
  const Contiguity& contiguity_;
  std::set<ValueId> inside_, searched_, follows_;
  std::vector<const Operation*> remainders_, chain_;  // each comes after those that it reads
};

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

Kernel version_loops_on_signs(const Kernel& kernel) {
  const Facts facts(kernel);
  const Contiguity contiguity(kernel, facts);
  Builder k(kernel);
  rebuild(k, kernel.body, [&](const Operation& operation) {
    const auto* loop = operation.as<For>();
    if (!is_dot_loop(operation) || !std::ranges::all_of(loop->body, can_be_cloned)) return false;
    const Remainders remainders(kernel, facts, contiguity, *loop);
    if (!remainders.are_found()) return false;
    const auto with_vectors = [&] {
      Cloner copy;
      remainders.recompute(k, copy);
      clone_loop(k, copy, *loop, operation.where);
    };
    For rare = *loop;
    rare.stages = 1;  // for the least code
    k.when({remainders.have_natural_dividends(k), operation.where}, with_vectors,
           [&] { k.append(std::move(rare), operation.where); });
    return true;
  });
  return k.finish();
}

}  // namespace octile::schedule
