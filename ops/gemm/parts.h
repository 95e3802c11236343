#pragma once

#include <optional>

#include "octile/compiler/ir/functions.h"
#include "octile/ops/gemm/gemm.h"

namespace octile::ops::gemm {

// Where the parts of a row lie, for an epilogue that has several. A work tile spans the same
// columns of each. The two columns of a pair count as parts too, which lie in one work tile.
class Parts {
 public:
  Parts() = default;
  // `n` counts the product's columns. The rounding tells the compiler of the parts' alignment.
  Parts(const StepList& steps, ir::Value n) : pairs_(steps.pairs()) {
    if (steps.has_parts()) width_ = n / (steps.takes() * kPartAlignment) * kPartAlignment;
  }

  // Of one part, if there are several anywhere.
  [[nodiscard]] const std::optional<ir::Value>& width() const { return width_; }
  // A part's column, in a tensor of so many parts. One past the part's end is past the tensor's.
  [[nodiscard]] ir::Value in_tensor(ir::Value column, int part, int parts) const {
    if (pairs_ && part > 0) return column + pairs_.distance;
    if (pairs_ || parts == 1) return column;
    return select(column < *width_, column + *width_ * part, *width_ * parts);
  }

 private:
  std::optional<ir::Value> width_;
  Pairing pairs_;
};

}  // namespace octile::ops::gemm
