#pragma once

#include <optional>

#include "octile/compiler/nvptx/shared_memory.h"

namespace octile::nvptx {

// The positions of a 2:4 operand, as wgmma and mma.sync both take them. False for a dense operand.
class Sparsity {
 public:
  Sparsity() = default;
  Sparsity(const Threads& threads, const Window& positions, DType operand);

  explicit operator bool() const { return cursor_.has_value(); }
  // Terms for each element that is stored.
  [[nodiscard]] int ratio() const { return cursor_ ? 2 : 1; }
  // This thread's word for the instruction whose rows and terms start at `at`.
  [[nodiscard]] Reg metadata(Coordinate at) const;

 private:
  std::optional<WindowCursor> cursor_;
  std::optional<Reg> halves_;  // for 16-bit operands: which half of two rows' words it takes
};

}  // namespace octile::nvptx
