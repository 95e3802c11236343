#include <algorithm>

#include "octile/compiler/schedule/pipeline.h"
#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/attention/config.h"

namespace octile::ops {
namespace {

using attention::Config;

void validate(const AttentionShape& p) {
  attention::validate_heads(p.heads, p.group, p.head_size);
  attention::validate_scores(p.window, p.scale, p.soft_cap);
  require(p.window_ahead >= 0 && !(p.causal && p.window_ahead > 1),
          "attention: a causal mask has no keys ahead, and no window has {}", p.window_ahead);
  require(int{p.padded} + int{p.spans} + int{p.packed} <= 1,
          "attention: padded, spans and packed are different layouts, so give only one");
  require(!p.block_lists || !(p.is_ragged() || p.padded),
          "attention: block lists need a dense layout");
  require(is_float(p.element) && !is_fp8(p.element), "attention takes bf16, f16 or f32, not {}",
          name_of(p.element));
}

// Whether blocks of 64 by 64 fit the shared memory of a card before Hopper.
bool is_roomy(const AttentionShape& p, const Target& target) {
  return size_of(p.element) == 2 && target.has_async_copy();
}

bool is_widest(const AttentionShape& p) { return attention::tile_width(p) == kLargestHead; }

bool is_triangular(const AttentionShape& p) {
  return p.causal && p.window == 0 && !p.mask && !p.block_lists;
}

std::vector<Config> forward_configs(const AttentionForward& p, const Target& target) {
  // Each consumer takes one tensor-core tile of queries.
  const auto hopper = [&](int consumers, int stages, bool ping_pong) {
    return Config{.queries = consumers * schedule::kConsumerRows,
                  .keys = is_widest(p) ? 64 : 128,
                  .consumers = consumers,
                  .stages = stages,
                  .kept_stages = is_widest(p) ? 1 : 2,
                  .ping_pong = ping_pong};
  };
  // How FP8 weights round depends on the blocks of keys, so every target has the same.
  if (p.fp8_operands) {
    if (target.has(Feature::wgmma)) return {hopper(2, 4, true), hopper(2, 4, false)};
    return {{.queries = 64, .keys = is_widest(p) ? 64 : 128, .stages = target.is_cpu() ? 1 : 2}};
  }
  if (target.is_cpu()) return {{.queries = 64, .keys = 64}};
  if (!target.has(Feature::wgmma)) {
    if (is_roomy(p, target)) return {{.queries = 64, .keys = is_widest(p) ? 16 : 64, .stages = 2}};
    return {{.queries = is_widest(p) ? 64 / size_of(p.element) : 64, .keys = 16}};
  }
  if (attention::tile_width(p) >= 128) return {hopper(2, 2, false), hopper(2, 2, true)};
  // Small heads are bound by the exponentials, which a third consumer hides better, but its taller
  // blocks waste more of the diagonal, and it leaves too few registers for other work.
  std::vector<Config> configs = {hopper(2, 3, false), hopper(2, 3, true)};
  if (p.is_ragged() || p.mask || p.score || p.block_lists) return configs;
  const bool is_long = (p.window != 0 ? std::min(p.window, p.length) : p.length) > 2048;
  configs.insert(is_long ? configs.begin() : configs.end(),
                 {hopper(3, 3, true), hopper(3, 3, false)});
  return configs;
}

std::vector<Config> backward_configs(const AttentionShape& p, const Target& target) {
  const bool is_wide = attention::tile_width(p) >= 128;
  if (target.is_cpu()) return {{.queries = 64, .keys = 64}};
  if (!target.has(Feature::wgmma)) {
    if (is_roomy(p, target) && !is_wide) return {{.queries = 64, .keys = 64, .stages = 2}};
    if (!is_widest(p)) return {{.queries = is_wide ? 16 : 32, .keys = is_wide ? 16 : 32}};
    // Q, K, V and dO, of 16 rows each, must leave some room.
    const bool fits = 4 * 16 * kLargestHead * size_of(p.element) < target.shared_bytes;
    return {{.queries = fits ? 16 : 8, .keys = 16, .passes = 2}};
  }
  if (is_widest(p))
    return {{.queries = 64, .keys = 64, .consumers = 2, .stages = 2, .split_columns = true}};
  // Dropout and a score function's derivative each keep a second set of weights, for which the
  // larger block has no registers.
  const bool is_crowded = is_wide || p.dropout || p.soft_cap != 0 || p.score;
  const auto of_queries = [](int queries) {
    return Config{.queries = queries, .keys = 128, .consumers = 2, .stages = 2};
  };
  if (is_crowded) return {of_queries(64)};
  // So does a mask that reads tensors, if a second loop has no mask.
  if (p.block_lists && p.mask) return {of_queries(64), of_queries(128)};
  // The smaller block wastes less at the edges. A caller's mask is tuned on stand-in tensors that
  // may hide everything, and the smaller block would then win for no good reason.
  if (!p.mask && (p.window != 0 || p.is_ragged())) return {of_queries(128), of_queries(64)};
  return {of_queries(128)};
}

std::vector<Config> with_schedulers(const AttentionShape& p, const Target& target,
                                    std::vector<Config> configs, bool prefers_persistent) {
  if (!target.has(Feature::tma)) return configs;
  for (Config& config : configs) {
    const std::int64_t tiles = std::int64_t{p.packed ? 1 : p.batch} * p.heads *
                               ceil_div(p.length, std::max(config.queries, config.keys));
    config.paired = p.causal && tiles > target.multiprocessors;
  }
  if (!p.is_ragged() || configs.front().whole_heads) return configs;
  std::vector<Config> both;
  for (const bool persistent : {prefers_persistent, !prefers_persistent}) {
    for (Config config : configs) {
      config.persistent = persistent, config.paired &= persistent;
      both.push_back(config);
    }
  }
  return both;
}

// With few key heads, work tiles are too few or too uneven to keep every multiprocessor busy.
int best_splits(const AttentionShape& p, const Config& config, const Target& target) {
  const int blocks = ceil_div(p.length, config.keys);
  const int run = config.whole_heads ? blocks : (config.paired ? 2 : 1);
  const int seen = p.causal && run > 1 ? p.length / 2 : p.length;  // queries, by a run's mean tile
  const double work = 1.0 * p.group * (p.window != 0 ? std::min(p.window, seen) : seen);
  const auto time = [&](int splits) {
    // Starting a work tile and storing its gradients, in the time of so many queries.
    const int overhead = splits == 1 ? 128 : 512;
    const std::int64_t tiles = std::int64_t{p.batch} * (p.heads / p.group) * splits * blocks;
    return ceil_div(tiles, std::int64_t{run} * target.multiprocessors) * (work / splits + overhead);
  };
  int best = 1;
  for (int splits = 2; splits <= p.group; ++splits) {
    // The workspaces grow with the splits, so a small gain is not worth them.
    if (p.group % splits == 0 && time(splits) < 0.9 * time(best)) best = splits;
  }
  return best;
}

std::vector<Config> with_splits(const AttentionShape& p, const Target& target,
                                const std::vector<Config>& configs) {
  if (!target.has(Feature::wgmma) || p.is_ragged()) return configs;
  std::vector<Config> all;
  for (Config config : configs) {
    config.splits = best_splits(p, config, target);
    if (config.splits > 1) all.push_back(config);
  }
  all.insert(all.end(), configs.begin(), configs.end());
  return all;
}

std::vector<Candidate> offer(const auto& p, const Target& target,
                             const std::vector<Config>& configs, auto build) {
  std::vector<Candidate> offered;
  offered.reserve(configs.size());
  for (const Config& config : configs)
    offered.push_back({config.name(), [=] { return build(p, config, target); }});
  return offered;
}

}  // namespace

std::vector<Candidate> candidates(const AttentionForward& problem, const Target& device) {
  validate(problem);
  const Target target = schedule::schedule_target(device, problem.element);
  require(!problem.quantize ||
              (is_fp8(problem.format) && device.has_fp8() && problem.head_size % 16 == 0),
          "attention: a quantised output needs an FP8 format, a target that has FP8 and a head "
          "size that 16 divides");
  require(!problem.fp8_operands || (device.has_fp8() && problem.head_size % 16 == 0 &&
                                    (device.is_cpu() || problem.element != f32)),
          "attention: FP8 operands need a target that has FP8, a head size that 16 divides and, on "
          "a GPU, a 16-bit output");
  require(
      !problem.is_ragged() || !(problem.fp8_operands || problem.transposed_copy),
      "attention: packed sequences and spans take no FP8 operands, and give no transposed copy");
  const std::vector<Config> configs = forward_configs(problem, target);
  return offer(problem, target, with_schedulers(problem, target, configs, true),
               attention::build_forward);
}

std::vector<Candidate> candidates(const AttentionBackward& problem, const Target& device) {
  validate(problem);
  const Target target = schedule::schedule_target(device, problem.element);
  std::vector<Config> configs = backward_configs(problem, target);
  for (Config& config : configs) config.whole_heads = problem.deterministic && !target.is_cpu();
  // Its work tiles are few and long, which the hardware balances better than a fixed order does.
  configs = with_splits(problem, target, with_schedulers(problem, target, configs, false));
  // Dropout's mask is prepared once for each head, so its heads cannot take turns.
  const bool may_converge = target.has(Feature::wgmma) && is_triangular(problem) &&
                            !problem.dropout && !problem.deterministic;
  for (Config& config : configs) config.converges = may_converge && problem.group > config.splits;
  return offer(problem, target, configs, attention::build_backward);
}

}  // namespace octile::ops
