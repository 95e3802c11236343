#pragma once

#include <cstddef>
#include <cstdint>

#include "octile/compiler/ir/dtype.h"

// Exact conversions between f32 and every float type, f32 itself included.
namespace octile::interpreter {

// The value of a bit pattern.
float decode(DType type, std::uint32_t code);
void decode(DType type, const void* from, float* to, std::size_t count);

// A cast: to nearest, ties to even. FP8 saturates, infinities included, and NaN stays NaN.
std::uint32_t encode(DType type, float value);
void encode(DType type, const float* from, void* to, std::size_t count);

// The value that such a cast gives.
float round_to(DType type, float value);

// The inverse of `decode`, for values that `type` holds exactly. Unlike `encode`, it keeps an E5M2
// infinity and the bits of a NaN.
void pack(DType type, const float* from, void* to, std::size_t count);

}  // namespace octile::interpreter
