#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "octile/compiler/ir/dtype.h"
#include "octile/compiler/ir/target.h"

namespace octile {

// The type of the matrix products' operands.
enum class Precision : std::uint8_t { fp8, bf16, fp32 };

// What training keeps in memory. Lean has 16-bit matrices with narrow optimizer moments and
// FP8 gradients, and it makes the Linears' inputs again in the backward pass.
enum class Memory : std::uint8_t { standard, lean };

std::string_view name_of(Precision precision);
Precision parse_precision(std::string_view name);
// In the order of the enumeration.
std::vector<std::string> precision_names();
// `wanted`, or the nearest that the target's tensor cores have.
Precision supported_precision(Precision wanted, const Target& target);

// The type of the tensors that pass between layers.
constexpr DType activation_type(Precision precision) {
  return precision == Precision::fp32 ? f32 : bf16;
}

}  // namespace octile
