#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "octile/autotune/fingerprint.h"
#include "octile/autotune/winners.h"

namespace octile::autotune {

// A candidate in a search. Entrants stand in their op's order, best guess first.
struct Entrant {
  Timing timing;
  bool settled = false;  // timed before, or known to fail
};

// How a search runs entrants, which it names by their position.
struct Trial {
  // Runs one on the same data as every other. None if it fails, with `failure` saying why.
  std::function<std::optional<Fingerprint>(std::size_t entrant, std::string& failure)> result;
  std::function<std::vector<double>(const std::vector<std::size_t>& entrants)> milliseconds;
};

// Takes over the timings of entrants whose name and kernels are unchanged.
void recall(std::vector<Entrant>& entrants, const std::vector<Timing>& known);

// Settles the rest. An entrant is timed only if its result agrees with the earlier winner's, or
// where there is none with the one that most entrants give. Returns how many were timed.
std::size_t search(std::vector<Entrant>& entrants, const Trial& trial);

std::vector<Timing> settled_timings(const std::vector<Entrant>& entrants);

}  // namespace octile::autotune
