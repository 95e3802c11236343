#pragma once

#include <set>
#include <vector>

#include "octile/compiler/ir/rewriting.h"

namespace octile::schedule {

// Internal: the part of a loop's body that depends on none of the loop's results, such as its
// pointers and masks. A copy of that part can run some steps ahead of the rest. The loop must write
// no global memory.
class Lookahead {
 public:
  explicit Lookahead(const ir::For& loop);

  // Whether a value from the top level of the body, or from before the loop, is in that part.
  [[nodiscard]] bool knows(ir::ValueId id) const { return !late_values_.contains(id); }

  // Stands before the loop, and computes what all steps share of the values that are `wanted`.
  void start(ir::Builder& k, const std::vector<ir::ValueId>& wanted);
  // Computes the rest for one step. Steps must run in order.
  void advance(ir::Builder& k, ir::Value step);
  // A wanted value, as of that step.
  [[nodiscard]] ir::ValueId operator[](ir::ValueId id) const { return copy_[id]; }

 private:
  [[nodiscard]] bool is_late(const ir::Operation& operation) const;
  [[nodiscard]] std::vector<const ir::Operation*> sources_of(
      const std::vector<ir::ValueId>& wanted) const;

  const ir::For& loop_;
  std::set<ir::ValueId> late_values_;
  std::set<ir::VariableId> late_variables_;
  std::vector<const ir::Operation*> each_step_;
  ir::Cloner copy_;
};

}  // namespace octile::schedule
