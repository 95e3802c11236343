#pragma once

#include <string>

#include "octile/runtime/train/run.h"

namespace octile::train {

// A self-contained HTML page on a run, from its metrics file, so that it covers resumed parts too.
std::string render_report(const RunConfig& config, const Summary& summary,
                          const std::string& metrics_path);

}  // namespace octile::train
