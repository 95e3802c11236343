#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "octile/autotune/fingerprint.h"
#include "octile/autotune/winners.h"

namespace octile::autotune {

// What a search knows of a candidate. They stand in their op's order, best guess first.
struct CandidateState {
  Timing timing;
  bool settled = false;      // timed before, or known to fail
  bool is_unproven = false;  // as in ops::Candidate
};

// How a search runs candidates, which it names by their position.
struct Trial {
  // Runs one on the same data as every other. None if it fails, with `failure` saying why.
  std::function<std::optional<Fingerprint>(std::size_t candidate, std::string& failure)> result;
  std::function<std::vector<double>(const std::vector<std::size_t>& candidates)> milliseconds;
};

// Takes over the timings of candidates whose name and kernels are unchanged.
void recall(std::vector<CandidateState>& candidates, const std::vector<Timing>& known);

// Settles the rest. A candidate is timed only if its result agrees with the earlier winner's, or
// where there is none with the one that most proven candidates give. Returns how many were timed.
std::size_t search(std::vector<CandidateState>& candidates, const Trial& trial);

std::vector<Timing> settled_timings(const std::vector<CandidateState>& candidates);

}  // namespace octile::autotune
