#pragma once

#include <optional>
#include <set>
#include <vector>

#include "octile/compiler/ir/contiguity.h"
#include "octile/compiler/ir/target.h"

// Internal: what the rewrite of dot_loops.h does with one loop.
namespace octile::schedule {

// A value that is kept in shared memory.
struct Staged {
  enum class Kind : std::uint8_t {
    streamed,     // a load of the loop, copied some steps ahead
    copied_once,  // a load from before the loop, copied again
    stored_once,  // any other value from before the loop
    stored,       // a value that each step computes
  };

  ir::ValueId value;
  Kind kind;
  bool is_transposed;  // its columns are the buffer's rows
};

// A dot that becomes an mma.
struct Product {
  struct Factor {
    int staged;          // a place in the plan's list
    bool is_transposed;  // the dot takes that value's transpose
  };

  const ir::Operation* dot;
  std::optional<Factor> a;  // or else it stays in registers
  Factor b;
  // The mma takes the place of this: the dot, or the sum of the dot and `addend`.
  const ir::Operation* last;
  ir::ValueId addend = ir::kNone;
  // If the loop only adds this product to a variable, the write of that sum.
  const ir::Operation* running_sum = nullptr;
};

struct DotLoopPlan {
  int stages;
  bool uses_tma;  // for what is streamed
  std::vector<Staged> staged;
  std::vector<Product> products;
};

// What a loop's plan takes from the rest of the kernel.
struct PlanContext {
  const ir::Kernel& kernel;
  const ir::Facts& facts;
  const ir::Contiguity& contiguity;
  const Target& target;
  std::vector<int> uses;                // of each value
  std::set<ir::ValueId> current_loads;  // no write to global memory has followed them
};

bool writes_global_memory(const ir::Operation& operation);

// A loop that multiplies, holds no other such loop, and writes nothing that it might load.
bool is_dot_loop(const ir::Operation& operation);

// Whether so many warps can make the product of `a` and a tile of so many columns by an mma.
bool suits_mma(const ir::Dot& dot, const ir::Type& a, int columns, int warps);

// Empty if no operand of the loop's products can be copied ahead.
std::optional<DotLoopPlan> plan_dot_loop(const PlanContext& context, const ir::For& loop);

}  // namespace octile::schedule
