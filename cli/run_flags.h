#pragma once

#include "cli/command.h"
#include "octile/runtime/train/job.h"

namespace octile::cli {

// Declares --config, --init, --tokenizer and a flag for each of a run's settings, which fill in
// `request`.
void declare_run_flags(Flags& flags, train::Request& request);

// train::prepare(), with hub names downloaded and records prepared.
train::Job prepare_job(train::Request request, const DeviceInfo& device, int ranks = 1);

}  // namespace octile::cli
