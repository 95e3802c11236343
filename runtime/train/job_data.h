#pragma once

#include "octile/runtime/train/job.h"

namespace octile::train {

// Settings that nobody gave, and that may follow from the data.
struct OpenSettings {
  bool vocabulary = false, length = false;
};

// Opens the files of the job's config, or else the stride task. On entry, `job.data` says how any
// earlier model spelt its tokens.
void open_data(Job& job, const Request& request, const OpenSettings& open);

}  // namespace octile::train
