#pragma once

#include <vector>

#include "octile/compiler/ir/contiguity.h"
#include "octile/compiler/layout/register_layout.h"

namespace octile::layout {

// The layout of each value and variable of one logical thread's code.
//
// Products fix theirs, and layouts spread from there through every operation that can keep one for
// free. The largest tile that is left then gets a blocked layout, which spreads in turn, and so on.
// Where two layouts meet, the lowering converts. Positional values have no layout: they are
// computed wherever they are wanted.
class Assignment {
 public:
  Assignment(const ir::Kernel& kernel, const ir::Facts& facts, const ir::Contiguity& contiguity,
             const ir::Region& body, int warps, const Target& target);

  // Null for a positional value.
  [[nodiscard]] const LayoutPointer& of_value(ir::ValueId id) const { return layouts_[id]; }
  [[nodiscard]] const LayoutPointer& of_variable(ir::VariableId id) const {
    return layouts_[value_count_ + id];
  }

 private:
  int value_count_;
  std::vector<LayoutPointer> layouts_;
};

// Whether a reduction to `result` leaves the warp, and so may deliver it in any layout.
bool crosses_warps(const RegisterLayout& input, ir::Shape result);

}  // namespace octile::layout
