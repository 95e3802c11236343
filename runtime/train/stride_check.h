#pragma once

#include <cstdint>
#include <vector>

#include "octile/runtime/models/model.h"

namespace octile::train {

// Whether a model has learnt the stride task: it continues 8 tokens of a fresh sequence by 24.
struct StrideCheck {
  std::vector<std::int32_t> prompt, generated;
  bool passed = false;
};

StrideCheck check_stride(const Context& context, Model& model, std::uint64_t seed);

}  // namespace octile::train
