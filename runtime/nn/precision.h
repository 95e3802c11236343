#pragma once

#include <cstdint>
#include <string_view>

#include "octile/compiler/ir/dtype.h"

namespace octile {

// The type of the matrix products' operands.
enum class Precision : std::uint8_t { fp8, bf16, fp32 };

// What training keeps in memory. Lean has 16-bit matrices with narrow optimizer moments and
// FP8 gradients, and it makes the Linears' inputs again in the backward pass.
enum class Memory : std::uint8_t { standard, lean };

std::string_view name_of(Precision precision);
Precision parse_precision(std::string_view name);

// The type of the tensors that pass between layers.
constexpr DType activation_type(Precision precision) {
  return precision == Precision::fp32 ? f32 : bf16;
}

}  // namespace octile
