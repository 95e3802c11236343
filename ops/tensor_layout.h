#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "octile/compiler/ir/launch.h"

// How the tensors that ops take lie in memory.
namespace octile {

// Row-major with no address yet, each row padded to a multiple of 16 bytes.
ir::TensorView padded_layout(DType element, std::span<const std::int64_t> extents);

// From the first element to the last, padding included.
std::size_t span_bytes(const ir::TensorView& view);

std::int64_t element_count(const ir::TensorView& view);
// What the elements alone take. Nothing for a scalar.
std::size_t dense_bytes(const ir::ArgumentValue& argument);

}  // namespace octile
