#pragma once

#include <cstdint>
#include <vector>

#include "octile/runtime/models/model_spec.h"

namespace octile::infer {

// Internal: inference on up to `most` tokens meets only the problems that one of these counts does.
// Each is the largest of those that it stands for, and the largest comes first.
std::vector<std::int64_t> distinct_token_counts(const ModelSpec& spec, std::int64_t most);

}  // namespace octile::infer
