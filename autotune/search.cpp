#include "octile/autotune/search.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

namespace octile::autotune {
namespace {

using Results = std::map<std::size_t, Fingerprint>;

std::optional<Fingerprint> result_of_winner(const std::vector<CandidateState>& candidates,
                                            const Trial& trial) {
  const std::vector<Timing> timings = settled_timings(candidates);
  const Timing* winner = fastest(timings);
  if (winner == nullptr) return std::nullopt;
  const auto found =
      std::ranges::find(candidates, winner->candidate,
                        [](const CandidateState& one) { return one.timing.candidate; });
  std::string ignored;
  return trial.result(found - candidates.begin(), ignored);
}

// Among the proven candidates. A tie goes to the better guess.
std::optional<Fingerprint> commonest(const std::vector<CandidateState>& candidates,
                                     Results results) {
  std::erase_if(results, [&](const auto& entry) { return candidates[entry.first].is_unproven; });
  std::optional<Fingerprint> best;
  std::size_t most = 0;
  for (const auto& [position, result] : results) {
    std::size_t votes = 0;
    for (const auto& other : results) votes += agree(other.second, result) ? 1 : 0;
    if (votes > results.size() / 2) return result;
    if (!best || votes > most) best = result;
    most = std::max(most, votes);
  }
  return best;
}

}  // namespace

void recall(std::vector<CandidateState>& candidates, const std::vector<Timing>& known) {
  for (CandidateState& candidate : candidates) {
    const auto found = std::ranges::find(known, candidate.timing.candidate, &Timing::candidate);
    if (found != known.end() && found->digest == candidate.timing.digest)
      candidate.timing = *found, candidate.settled = true;
  }
}

std::size_t search(std::vector<CandidateState>& candidates, const Trial& trial) {
  Results results;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    if (candidates[i].settled) continue;
    std::optional<Fingerprint> result = trial.result(i, candidates[i].timing.failure);
    candidates[i].settled = !result;
    if (result) results[i] = *std::move(result);
  }
  if (results.empty()) return 0;

  std::optional<Fingerprint> reference = result_of_winner(candidates, trial);
  if (!reference) reference = commonest(candidates, results);
  if (!reference) return 0;
  std::vector<std::size_t> right;
  for (const auto& [position, result] : results) {
    Timing& timing = candidates[position].timing;
    timing.error = distance(result, *reference);
    if (!agree(result, *reference)) {
      candidates[position].settled = true;
      timing.failure = fmt::format("its result is off by {:.1e}", timing.error);
    } else {
      right.push_back(position);
    }
  }
  if (right.empty()) return 0;

  const std::vector<double> times = trial.milliseconds(right);
  for (std::size_t i = 0; i < right.size(); ++i) {
    candidates[right[i]].timing.milliseconds = times.at(i);
    candidates[right[i]].settled = true;
  }
  return right.size();
}

std::vector<Timing> settled_timings(const std::vector<CandidateState>& candidates) {
  std::vector<Timing> timings;
  for (const CandidateState& candidate : candidates) {
    if (candidate.settled) timings.push_back(candidate.timing);
  }
  return timings;
}

}  // namespace octile::autotune
