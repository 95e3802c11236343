#pragma once

#include <vector>

#include "octile/autotune/problem.h"
#include "octile/runtime/train/job.h"

namespace octile::train {

// Every problem that the job's model meets in training, in evaluation, and in generation from a
// prompt of any length. Takes no device memory.
std::vector<autotune::Call> model_calls(Device& device, const Job& job);
// The same for a model that is only run, with windows of any length and batches too.
std::vector<autotune::Call> model_calls(Device& device, const models::StoredModel& stored,
                                        const InferenceOptions& options);

}  // namespace octile::train
