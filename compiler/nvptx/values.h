#pragma once

#include "octile/compiler/ir/analysis.h"
#include "octile/compiler/nvptx/threads.h"

namespace octile::nvptx {

// The registers of one logical thread's values, in whichever layouts they are wanted.
class Values {
 public:
  Values(const ir::Kernel& kernel, const ir::Facts& facts, Threads& threads);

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

  Tile evaluate(const ir::Elementwise& op, DType result, const LayoutPointer& layout);

  // Runs `body`, and forgets the conversions that it made, since they may not have run.
  void in_scope(const Emitter::Body& body);

 private:
  Tile compute_positional(ir::ValueId id, const LayoutPointer& layout);
  std::optional<Tile> compare_with_iota(const ir::Elementwise& op, const LayoutPointer& layout);

  const ir::Kernel& kernel_;
  const ir::Facts& facts_;
  Threads& threads_;
  LayoutPointer scalar_layout_;
  std::vector<std::vector<Tile>> copies_;  // for each value; the first is its own
  std::vector<ir::ValueId> history_;       // whose copies were added, in order
};

}  // namespace octile::nvptx
