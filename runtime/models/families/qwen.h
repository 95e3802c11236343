#pragma once

#include "octile/runtime/models/families/decoder.h"

namespace octile::models {

// Each later family of Qwen starts from one of these.
ModelSpec describe_qwen2(HubConfig& config);
ModelSpec describe_qwen3(HubConfig& config);

}  // namespace octile::models
