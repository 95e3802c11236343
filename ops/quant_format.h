#pragma once

#include <cstdint>
#include <vector>

#include "octile/compiler/ir/dtype.h"

namespace octile {

// The elements that share a scale: 1 by N, N by N, or with the default the whole tensor. A block's
// columns run along the rows of the copy that it is in, which is the K dimension of a product.
struct BlockShape {
  int rows = 0, columns = 0;

  [[nodiscard]] constexpr bool is_per_tensor() const { return columns == 0; }
  [[nodiscard]] constexpr bool is_2d() const { return rows > 1; }
  bool operator==(const BlockShape&) const = default;
};
inline constexpr BlockShape kPerTensor{}, k1x128{1, 128}, k128x128{128, 128};

enum class ScaleType : std::uint8_t {
  f32,
  power_of_two,  // the values of E8M0, held in an f32 since Hopper applies scales in registers
};

constexpr int bits_of(ScaleType) { return bits_of(f32); }

// How a matrix is quantised. Types wider than FP8 have no scales.
struct QuantFormat {
  DType element = e4m3;
  BlockShape block;
  ScaleType scale = ScaleType::f32;

  [[nodiscard]] bool has_blocks() const { return !block.is_per_tensor(); }
  // Of the inverse scales of one copy of a matrix: [1] for the tensor, [columns / N, rows] for
  // 1 by N blocks, and [rows / N, columns / N] for N by N.
  [[nodiscard]] std::vector<std::int64_t> scale_extents(std::int64_t rows,
                                                        std::int64_t columns) const;
  // What that copy and its scales take, without padding.
  [[nodiscard]] std::int64_t bits(std::int64_t rows, std::int64_t columns) const;
  // Throws InputError if no kernel can write it.
  void validate() const;
  bool operator==(const QuantFormat&) const = default;
};

namespace ops {

// The part of a problem that gives its FP8 result block scales in place of a ScalingSlot.
struct BlockScaling {
  BlockShape block;
  ScaleType scale = ScaleType::f32;
  // Values are rounded to this first, so that a fused cast gives the same bits as a separate one.
  DType source = f32;

  explicit operator bool() const { return block != kPerTensor; }
  [[nodiscard]] QuantFormat format(DType element) const { return {element, block, scale}; }

  void fields(auto&& f) {
    bool power_of_two = scale == ScaleType::power_of_two;
    f("block_rows", block.rows), f("block_columns", block.columns);
    f("power_of_two", power_of_two), f("block_source", source);
    scale = power_of_two ? ScaleType::power_of_two : ScaleType::f32;
  }
};

// Throws InputError unless a kernel can write `element` so.
void validate(const BlockScaling& blocks, DType element);

}  // namespace ops
}  // namespace octile
