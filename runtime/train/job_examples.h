#pragma once

#include "octile/runtime/io/data_files.h"
#include "octile/runtime/train/job.h"

namespace octile::train {

// The part of open_data() for examples. If it may, the job's sequences fit the longest.
void open_examples(Job& job, const Request& request, const io::DataFiles& files,
                   const io::DataFiles& validation, bool may_fit_length);

}  // namespace octile::train
