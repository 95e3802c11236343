#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cli/output.h"
#include "octile/autotune/parallel.h"

namespace octile::cli {

// A bar that appears when the work first reports its total, and goes when that is reached.
inline autotune::Progress counted_progress(const std::string& label) {
  return [label, bar = std::make_shared<std::optional<ProgressBar>>()](std::size_t done,
                                                                       std::size_t total) {
    if (!*bar) bar->emplace(label, total);
    (*bar)->update(done);
    if (done == total) bar->reset();
  };
}

}  // namespace octile::cli
