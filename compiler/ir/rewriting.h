#pragma once

#include <functional>
#include <map>
#include <vector>

#include "octile/compiler/ir/builder.h"

// Internal: what it takes to make one plain kernel from another.
namespace octile::ir {

// How many times each value is read, by the kernel's operations and by its grid.
std::vector<int> count_uses(const Kernel& kernel);

// Drops the operations that only compute a value which nothing reads.
void remove_dead_code(Kernel& kernel);

// Appends a region's operations in order, at every depth. `replace` sees each first, and returns
// true if it has appended something else in its place.
void rebuild(Builder& k, const Region& region,
             const std::function<bool(const Operation&)>& replace);

// Appends second copies of operations, each of which reads the copies before it.
class Cloner {
 public:
  // The operation is a plain one with no region, and declares and stores nothing.
  void clone(Builder& k, const Operation& operation);

  // The value that stands for `id` in the copies.
  [[nodiscard]] ValueId operator[](ValueId id) const;

  std::map<ValueId, ValueId> values;
  std::map<VariableId, VariableId> variables;
};

}  // namespace octile::ir
