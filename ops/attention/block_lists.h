#pragma once

#include "octile/compiler/ir/builder.h"

namespace octile::ops::attention {

// Internal: one list of a table that AttentionBlockLists wrote.
class BlockList {
 public:
  static constexpr int kHeader = 2;  // the two counts

  // That of the block which holds `position`.
  BlockList(const ir::Global& table, ir::Value sequence, ir::Value position);

  [[nodiscard]] ir::Value count() const { return entry(0); }
  [[nodiscard]] ir::Value partial() const { return entry(1); }
  [[nodiscard]] ir::Value block(ir::Value number) const;

 private:
  [[nodiscard]] ir::Value entry(const ir::Operand& column) const;

  ir::Global table_;
  ir::Value sequence_, row_;
};

}  // namespace octile::ops::attention
