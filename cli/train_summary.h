#pragma once

#include "octile/runtime/train/run.h"

namespace octile::cli {

void print_summary(const train::Summary& summary, bool json);
// `baseline` ran in BF16, and `ours` in FP8.
void print_comparison(const train::Summary& baseline, const train::Summary& ours, bool json);

}  // namespace octile::cli
