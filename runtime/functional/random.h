#pragma once

#include <cstdint>

#include "octile/runtime/tensor/context.h"

namespace octile {

struct NormalDraws {
  float mean = 0, deviation = 1;
  std::uint64_t seed = 0;
  std::int64_t offset = 0;
};
// Fills a vector or a matrix.
void fill_random(const Context& context, const Tensor& y, const NormalDraws& draws);

}  // namespace octile
