#pragma once

#include "octile/runtime/models/families/decoder.h"

namespace octile::models {

// What Gemma 3 keeps of Gemma 2: all but the positions, the windows and attention's soft cap.
ModelSpec gemma_decoder(HubConfig& config);
ModelFamily gemma2_family();

}  // namespace octile::models
