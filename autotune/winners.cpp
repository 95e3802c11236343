#include "octile/autotune/winners.h"

#include <fmt/core.h>

#include <algorithm>
#include <iomanip>
#include <map>
#include <sstream>

#include "octile/autotune/embedded.h"

namespace octile::autotune {
namespace {

constexpr std::string_view kKind = "timings";

CacheKey key_of(const AnyProblem& problem, const Target& target) {
  return {std::string(kKind),
          problem.name(),
          {{"target", target.name()},
           {"multiprocessors", std::to_string(target.multiprocessors)},
           {"compiler", std::string(compiler_version())}}};
}

std::vector<Timing> read_timings(const Cache& cache, const CacheKey& key) {
  std::istringstream text(cache.find(key).value_or(""));
  std::vector<Timing> timings;
  for (Timing one; text >> std::quoted(one.candidate) >> std::quoted(one.digest) >>
                   one.milliseconds >> one.error >> std::quoted(one.failure);) {
    timings.push_back(one);
  }
  return timings;
}

// A line of winners.tsv is this, a tab and the candidate. It names no compiler: a winner that a
// later one no longer offers is passed over.
std::string table_key(const CacheKey& key) {
  return fmt::format("{}\t{}\t{}", key.part("target"), key.part("multiprocessors"), key.subject);
}

using Table = std::map<std::string, std::string>;

const Table& shipped_table() {
  static const Table table = [] {
    Table rows;
    std::istringstream text{std::string(shipped_winners())};
    for (std::string line; std::getline(text, line);) {
      const std::size_t tab = line.rfind('\t');
      if (tab != std::string::npos) rows[line.substr(0, tab)] = line.substr(tab + 1);
    }
    return rows;
  }();
  return table;
}

// These fields hardly change which of an op's candidates is the fastest. So a problem with no row
// of its own takes the row of the problem without them.
Table::const_iterator shipped_row(std::string key) {
  if (shipped_table().contains(key)) return shipped_table().find(key);
  for (const std::string_view field :
       {" leaves_d_q_sum=true", " skips_m=true", " skips_k=true", " skips_padding=true",
        " epilogue=row_scales", " epilogue=softmax_numerators"}) {
    if (const std::size_t at = key.find(field); at != std::string::npos)
      key.erase(at, field.size());
  }
  return shipped_table().find(key);
}

}  // namespace

std::vector<Timing> load_timings(const Cache& cache, const AnyProblem& problem,
                                 const Target& target) {
  return read_timings(cache, key_of(problem, target));
}

void save_timings(Cache& cache, const AnyProblem& problem, const Target& target,
                  const std::vector<Timing>& timings) {
  constexpr double kLargestError = 1e30;  // streams cannot read an infinity back
  std::ostringstream text;
  for (const Timing& one : timings) {
    text << std::quoted(one.candidate) << ' ' << std::quoted(one.digest) << ' ' << one.milliseconds
         << ' ' << std::min(kLargestError, one.error) << ' ' << std::quoted(one.failure) << '\n';
  }
  cache.store(key_of(problem, target), text.str());
}

const Timing* fastest(const std::vector<Timing>& timings) {
  const Timing* best = nullptr;
  for (const Timing& timing : timings) {
    if (!timing.failure.empty()) continue;
    if (best == nullptr || timing.milliseconds < best->milliseconds) best = &timing;
  }
  return best;
}

ops::Candidate choose(const AnyProblem& problem, const Target& target, const Cache& cache,
                      Winners allowed) {
  const std::vector<ops::Candidate> offered = problem.list_candidates(target);
  // The interpreter gives the same bits on every run, which no cache may change.
  if (offered.size() == 1 || allowed == Winners::none || target.is_cpu()) return offered.front();
  const auto find = [&](const std::string& name) {
    return std::ranges::find(offered, name, &ops::Candidate::name);
  };

  const CacheKey key = key_of(problem, target);
  std::vector<Timing> timings = read_timings(cache, key);
  std::erase_if(timings, [&](const Timing& one) { return find(one.candidate) == offered.end(); });
  if (const Timing* best = fastest(timings)) return *find(best->candidate);

  if (allowed == Winners::all) {
    const auto row = shipped_row(table_key(key));
    const auto shipped = row != shipped_table().end() ? find(row->second) : offered.end();
    if (shipped != offered.end() && !shipped->is_unproven) return *shipped;
  }
  return offered.front();
}

std::string winners_table(const Cache& cache) {
  Table table = shipped_table();
  const std::vector<CacheEntry> entries = cache.entries();
  // Where several compilers have tuned a problem, this one has the last word.
  for (const bool current : {false, true}) {
    for (const CacheEntry& entry : entries) {
      if (!entry.key || entry.key->kind != kKind) continue;
      if ((entry.key->part("compiler") == compiler_version()) != current) continue;
      const std::vector<Timing> timings = read_timings(cache, *entry.key);
      if (const Timing* best = fastest(timings)) table[table_key(*entry.key)] = best->candidate;
    }
  }
  std::string text;
  for (const auto& [key, candidate] : table) text += fmt::format("{}\t{}\n", key, candidate);
  return text;
}

}  // namespace octile::autotune
