#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "octile/runtime/tensor/context.h"

namespace octile {

// All the uses of one problem, or all the clearing or copying of memory.
struct ProfileRow {
  std::string name;
  std::optional<autotune::Call> call;  // the first use
  int count = 0;
  double milliseconds = 0;  // of them all, like `bytes`
  std::size_t bytes = 0;    // that they must read and write
};

// Runs `work` once, uncaptured, on a context that times each op. The slowest come first. Marks
// between ops keep them from overlapping, so the rows add up to a little more than a graph takes.
std::vector<ProfileRow> profile(const Context& context,
                                const std::function<void(const Context&)>& work);

}  // namespace octile
