#include "octile/ops/quant_format.h"

#include <bit>

#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"

namespace octile {

std::vector<std::int64_t> QuantFormat::scale_extents(std::int64_t rows,
                                                     std::int64_t columns) const {
  if (!has_blocks()) return {1};
  const std::int64_t across = ceil_div(columns, block.columns);
  if (block.is_2d()) return {ceil_div(rows, block.rows), across};
  return {across, rows};
}

std::int64_t QuantFormat::bits(std::int64_t rows, std::int64_t columns) const {
  std::int64_t scales = is_fp8(element) ? 1 : 0;
  for (const std::int64_t extent : scale_extents(rows, columns)) scales *= extent;
  return rows * columns * bits_of(element) + scales * bits_of(scale);
}

void QuantFormat::validate() const {
  constexpr int kShortest = 16, kLongest = 128;
  if (block == kPerTensor) {
    require(scale == ScaleType::f32, "only block scales can be powers of two");
    return;
  }
  require(is_fp8(element), "block scales go with e4m3 or e5m2, not {}", name_of(element));
  const int n = block.columns;
  require(kShortest <= n && n <= kLongest && std::has_single_bit(static_cast<unsigned>(n)) &&
              (block.rows == 1 || block.rows == n),
          "a block is 1xN or NxN, for a power of two N from {} to {}, not {}x{}", kShortest,
          kLongest, block.rows, n);
}

void ops::validate(const BlockScaling& blocks, DType element) {
  blocks.format(element).validate();
  require(is_float(blocks.source) && (blocks || blocks.source == f32),
          "block_source needs blocks, and must be a float type");
}

}  // namespace octile
