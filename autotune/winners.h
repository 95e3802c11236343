#pragma once

#include <string>
#include <vector>

#include "octile/autotune/cache.h"
#include "octile/autotune/problem.h"

// What tuning has found, and the choice that follows from it.
namespace octile::autotune {

struct Timing {
  std::string candidate;
  std::string digest;  // of its kernels, since an op may change what a name stands for
  double milliseconds = 0;
  double error = 0;     // its result's relative distance from the one that most candidates give
  std::string failure;  // why it may not win, if so
};

// Keyed by problem, compiler, target and multiprocessor count, and so kept when the driver changes.
std::vector<Timing> load_timings(const Cache& cache, const AnyProblem& problem,
                                 const Target& target);
void save_timings(Cache& cache, const AnyProblem& problem, const Target& target,
                  const std::vector<Timing>& timings);

// The fastest that has not failed, or null.
const Timing* fastest(const std::vector<Timing>& timings);

// The cached winner, or else the shipped one, or else the op's first choice. Never times anything.
ops::Candidate choose(const AnyProblem& problem, const Target& target, const Cache& cache,
                      Winners allowed);

// The text for winners.tsv: the shipped table, brought up to date with the cache's winners.
std::string winners_table(const Cache& cache);

}  // namespace octile::autotune
