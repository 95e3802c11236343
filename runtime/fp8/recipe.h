#pragma once

#include <cstdint>

#include "octile/ops/quant_format.h"

namespace octile {

// What the three operands of a Linear's products are cast to.
struct OperandFormats {
  QuantFormat input, weight, gradient;
};

// How FP8 tensors get their formats and scales.
struct Recipe {
  enum class Scaling : std::uint8_t {
    delayed,  // from the amax of earlier steps, so that a tensor is cast as it is produced
    current,  // from the tensor's own amax, which costs a pass over it
    block,    // the same for each 1 by 128 block of activations and gradients, and 128 by 128 of
              // weights
    // Operands are rounded to these formats and multiplied in BF16. That has Blackwell's results,
    // but not its speed.
    mxfp8,
    nvfp4,
  };
  enum class Format : std::uint8_t { hybrid, e4m3 };  // hybrid has E5M2 gradients
  enum class Amax : std::uint8_t { max, most_recent };

  Scaling scaling = Scaling::delayed;
  Format format = Format::hybrid;  // `block` always uses E4M3, and `mxfp8` usually does
  // Delayed scaling only.
  int margin = 0;  // scales are divided by two to this power
  int history = 16;
  Amax amax = Amax::max;
  // Block scaling only.
  bool power_of_two_scales = true;
  // Not with block scaling. The backward products may leave their sums to the tensor cores too.
  bool fast_accumulation = false;
  // NVFP4 only.
  bool stochastic_rounding = true;  // of gradients
  bool hadamard_transform = true;   // of the operands of a weight's gradient
  bool square_weight_blocks = true;

  [[nodiscard]] bool is_microscaled() const {
    return scaling == Scaling::mxfp8 || scaling == Scaling::nvfp4;
  }
  [[nodiscard]] DType gradient_format() const {
    return format == Format::hybrid && scaling != Scaling::block ? e5m2 : e4m3;
  }
  [[nodiscard]] OperandFormats operand_formats() const {
    if (scaling != Scaling::block) return {{e4m3}, {e4m3}, {gradient_format()}};
    const ScaleType scale = power_of_two_scales ? ScaleType::power_of_two : ScaleType::f32;
    return {{e4m3, k1x128, scale}, {e4m3, k128x128, scale}, {e4m3, k1x128, scale}};
  }
  // Whether one's amax histories serve the other.
  [[nodiscard]] bool scales_like(Recipe other) const {
    other.fast_accumulation = fast_accumulation;
    return *this == other;
  }
  bool operator==(const Recipe&) const = default;
};

}  // namespace octile
