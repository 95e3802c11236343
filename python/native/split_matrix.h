#pragma once

#include <optional>
#include <vector>

#include "octile/runtime/fp8/quantizer.h"

namespace octile::python {

// LoRA's update of a weight, up * down.
struct LowRankUpdate {
  Tensor down;  // [rank, inputs]
  Tensor up;    // [outputs, rank]
};

// A weight as Python holds it: parameters that are its consecutive rows, and perhaps an update of
// them. Where it can, a cast reads these where they are, and the weight itself never exists.
struct SplitMatrix {
  std::vector<Tensor> pieces;
  std::optional<LowRankUpdate> update;

  [[nodiscard]] bool is_whole() const { return pieces.size() == 1 && !update; }
  // No copy is made of one that is whole, and of that type already.
  [[nodiscard]] Tensor joined(const Context& context, DType element) const;
  [[nodiscard]] QuantizedTensor quantize(const Context& context, const Quantizer& quantizer,
                                         Use use) const;
};

}  // namespace octile::python
