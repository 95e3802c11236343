#pragma once

#include <cstdint>
#include <vector>

#include "octile/ops/quant_format.h"
#include "octile/runtime/models/host_tensor.h"

namespace octile::models {

// The inverse scales of an FP8 matrix, one for each block. Blocks at the far edges may be partial.
struct ScaleGrid {
  // As the side of a block: it spans the matrix.
  static constexpr int kWhole = 1 << 30;

  Extents matrix;
  BlockShape block;
  std::vector<float> scales;  // row by row

  // Each block's largest magnitude over that of E4M3, rounded to `type`.
  static ScaleGrid from_amax(const HostTensor& wide, BlockShape block, DType type);
  static Extents extents(const Extents& matrix, BlockShape block);

  [[nodiscard]] float at(std::int64_t row, std::int64_t column) const;
  // The same scales, listed for blocks that divide these.
  [[nodiscard]] ScaleGrid subdivided(BlockShape smaller) const;
  // The scale of each element.
  [[nodiscard]] std::vector<float> expanded() const;

  // The nearest E4M3 codes, and the f32 values that codes stand for.
  [[nodiscard]] HostTensor quantize(const HostTensor& wide) const;
  [[nodiscard]] HostTensor dequantize(const HostTensor& codes) const;
};

}  // namespace octile::models
