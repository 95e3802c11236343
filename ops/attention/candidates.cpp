#include <algorithm>
#include <cmath>

#include "octile/compiler/schedule/pipeline.h"
#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/attention/config.h"

namespace octile::ops {
namespace {

using attention::Config;

void validate(const AttentionShape& p) {
  attention::validate_heads(p.heads, p.group, p.head_size);
  require(p.scale >= 0 && std::isfinite(p.scale), "attention: the scale must be positive, not {}",
          p.scale);
  require(is_float(p.element) && !is_fp8(p.element), "attention takes bf16, f16 or f32, not {}",
          name_of(p.element));
}

// Whether blocks of 64 by 64 fit the shared memory of a card before Hopper.
bool is_roomy(const AttentionShape& p, const Target& target) {
  return size_of(p.element) == 2 && target.has_async_copy();
}

// Each consumer takes one tensor-core tile of queries.
Config hopper_forward(int consumers, int stages, bool take_turns) {
  return {.queries = consumers * schedule::kConsumerRows,
          .keys = 128,
          .consumers = consumers,
          .stages = stages,
          .job_stages = 2,
          .take_turns = take_turns};
}

std::vector<Config> forward_configs(const AttentionForward& p, const Target& target) {
  // How FP8 weights round depends on the blocks of keys, so every target has the same.
  if (p.fp8_operands) {
    if (!target.has(Feature::wgmma))
      return {{.queries = 64, .keys = 128, .stages = target.is_cpu() ? 1 : 2}};
    return {hopper_forward(2, 4, true), hopper_forward(2, 4, false)};
  }
  if (!target.has(Feature::wgmma)) {
    if (is_roomy(p, target)) return {{.queries = 64, .keys = 64, .stages = 2}};
    return {{.queries = 64, .keys = target.is_cpu() ? 64 : 16}};
  }
  if (attention::tile_width(p) == 128) {
    return {hopper_forward(2, 2, false), hopper_forward(2, 2, true)};
  }
  // Small heads are bound by the exponentials, which a third consumer hides better, but its taller
  // blocks waste more of the diagonal.
  std::vector<Config> configs = {hopper_forward(2, 3, false), hopper_forward(2, 3, true),
                                 hopper_forward(3, 3, true), hopper_forward(3, 3, false)};
  if (p.length > 2048) std::rotate(configs.begin(), configs.begin() + 2, configs.end());
  return configs;
}

std::vector<Config> backward_configs(const AttentionShape& p, const Target& target) {
  const bool is_wide = attention::tile_width(p) == 128;
  if (target.is_cpu()) return {{.queries = 64, .keys = 64}};
  if (!target.has(Feature::wgmma)) {
    if (is_roomy(p, target) && !is_wide) return {{.queries = 64, .keys = 64, .stages = 2}};
    return {{.queries = is_wide ? 16 : 32, .keys = is_wide ? 16 : 32}};
  }
  // Dropout keeps a second set of weights, for which the larger block has no registers.
  return {{.queries = is_wide || p.dropout ? 64 : 128, .keys = 128, .consumers = 2, .stages = 2}};
}

std::vector<Candidate> offer(const auto& p, const Target& target,
                             const std::vector<Config>& configs, auto build) {
  std::vector<Candidate> offered;
  for (Config config : configs) {
    const std::int64_t jobs =
        std::int64_t{p.batch} * p.heads * ceil_div(p.length, std::max(config.queries, config.keys));
    config.paired = p.causal && target.has(Feature::tma) && jobs > target.multiprocessors;
    offered.push_back({config.name(), [=] { return build(p, config, target); }});
  }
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
  return offer(problem, target, forward_configs(problem, target), attention::build_forward);
}

std::vector<Candidate> candidates(const AttentionBackward& problem, const Target& device) {
  validate(problem);
  const Target target = schedule::schedule_target(device, problem.element);
  std::vector<Config> configs = backward_configs(problem, target);
  for (Config& config : configs) config.whole_heads = problem.deterministic && !target.is_cpu();
  return offer(problem, target, configs, attention::build_backward);
}

}  // namespace octile::ops
