#pragma once

#include "octile/runtime/models/hub_fp8.h"
#include "octile/runtime/models/stored_model.h"

namespace octile::models {

// Has the model run in FP8 with the checkpoint's own codes and scales. One of its Linears is made
// of several tensors, such as queries, keys and values, and takes the coarsest scaling that holds
// the scales of them all. If none does, it runs in BF16, so that no weight is rounded to FP8 twice.
void adopt_fp8(StoredModel& model, const Fp8Checkpoint& checkpoint);

}  // namespace octile::models
