#pragma once

#include <set>

#include "octile/compiler/ir/contiguity.h"
#include "octile/compiler/nvptx/threads.h"

namespace octile::nvptx {

// Only such kernels get the peepholes for masks, and scan by shuffles. Octile's own ops have no
// pointers, and their shipped winners were timed without either.
inline bool has_pointers(const ir::Kernel& kernel) {
  return std::ranges::any_of(kernel.parameters, &ir::Parameter::is_pointer);
}

// The registers of one logical thread's values, in whichever layouts they are wanted.
class Values {
 public:
  Values(const ir::Kernel& kernel, const ir::Facts& facts, const ir::Contiguity& contiguity,
         Threads& threads);

  [[nodiscard]] const ir::Facts& facts() const { return facts_; }
  [[nodiscard]] const ir::Contiguity& contiguity() const { return contiguity_; }

  void define(ir::ValueId id, Tile tile);
  void define(ir::ValueId id, Reg scalar);

  // Converts the value, or computes it there if it is positional. A smaller value gets the layout
  // collapsed to its shape.
  Tile in(ir::ValueId id, const LayoutPointer& layout);
  // In its own layout, or a blocked one if it has none.
  Tile anywhere(ir::ValueId id);
  Reg scalar(ir::ValueId id) const { return copies_[id].front().elements[0].reg; }
  [[nodiscard]] const LayoutPointer& scalar_layout() const { return scalar_layout_; }
  [[nodiscard]] LayoutPointer blocked(const ir::Type& type) const;

  // Of an elementwise value.
  Tile evaluate(ir::ValueId id, const LayoutPointer& layout);

  // Before a loop that will want a value in this layout: makes the parts of it that can be made
  // already, and that take a division or a conversion. The assembler would leave those in the loop.
  void hoist(ir::ValueId id, const LayoutPointer& layout);

  // Runs `body`, and forgets the conversions that it made, since they may not have run.
  void in_scope(const Emitter::Body& body);

 private:
  using Visited = std::set<ir::ValueId>;

  void hoist(ir::ValueId id, const LayoutPointer& layout, Visited& visited);
  [[nodiscard]] bool is_available(ir::ValueId id, Visited& visited) const;
  [[nodiscard]] bool is_costly(ir::ValueId id, Visited& visited) const;
  Tile compute_positional(ir::ValueId id, const LayoutPointer& layout);
  std::optional<Tile> compare_with_iota(const ir::Elementwise& op, const LayoutPointer& layout);

  const ir::Kernel& kernel_;
  const ir::Facts& facts_;
  const ir::Contiguity& contiguity_;
  Threads& threads_;
  LayoutPointer scalar_layout_;
  std::vector<std::vector<Tile>> copies_;  // for each value; the first is its own
  std::vector<ir::ValueId> history_;       // whose copies were added, in order
};

}  // namespace octile::nvptx
