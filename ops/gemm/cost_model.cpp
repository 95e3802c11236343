#include "octile/ops/gemm/cost_model.h"

#include <algorithm>

#include "octile/compiler/support/arithmetic.h"
#include "octile/ops/gemm/epilogue.h"

namespace octile::ops::gemm {
namespace {

// Clocks, and what one multiprocessor does in one.
constexpr double kClocksPerMicrosecond = 1650;
constexpr double kProductBytesPerClock = 4096;  // multiply-adds times the operands' size
constexpr double kCacheBytesPerClock = 40;
constexpr double kStoreBytesPerClock = 24;
constexpr double kLanes = 128;
constexpr double kJobClocks = 400;
constexpr double kLaunchClocks = 4000;
constexpr double kMemoryBytesPerClock = 1750;  // for the whole card

double step_clocks(const GemmProblem& p, const Config& config) {
  const double depth_bytes = config.depth * size_of(p.a);
  const int width = config.block.columns;
  // Narrow instructions read more shared memory for each product, and a lone consumer leaves gaps.
  double products = config.tile.size() * depth_bytes / kProductBytesPerClock * (1 + 12.0 / width);
  if (p.promote)
    products *= config.consumers == 1 || config.ping_pong
                    ? (config.overlapped ? 1.15 : 1.6)
                    : (config.overlapped || config.consumers == 3 ? 1.03 : 1.08);
  if (config.stages < 4) products *= 1.02;

  const double rows = config.tile.rows / (config.multicast == Multicast::a ? 2.0 : 1.0);
  const double columns = config.tile.columns / (config.multicast == Multicast::b ? 2.0 : 1.0);
  const double loads = (rows + columns) * depth_bytes / kCacheBytesPerClock;
  return std::max(products, loads) + 0.05 * std::min(products, loads);
}

double epilogue_clocks(const GemmProblem& p, const Config& config) {
  const double elements = config.tile.size();
  if (config.splits > 1) return elements * size_of(f32) / kStoreBytesPerClock;
  const double instructions =
      3 + (p.gelu ? 8 : 0) + (p.keep_preactivation && p.as_derivative ? 5 : 0) +
      (p.gelu_gradient ? (p.as_derivative ? 2 : 12) : 0) + (p.column_sums ? 3 : 0) +
      (p.transposed_copy ? 3 : 0) + (is_fp8(p.output) ? 3 : 0) + (p.residual ? 2 : 0);
  const double staged =
      std::min(1.0, 1.0 * config.staged_chunks * config.chunk.size() / config.share().size());
  return std::max(elements * instructions / kLanes,
                  (1 - staged) * elements * output_bytes(p) / kStoreBytesPerClock);
}

}  // namespace

double estimate(const GemmProblem& p, const Config& config, const Target& target) {
  const int tall = config.multicast == Multicast::b ? 2 : 1;
  const int wide = config.multicast == Multicast::a ? 2 : 1;
  const std::int64_t jobs = std::int64_t{ceil_div(p.m, config.tile.rows * tall)} *
                            ceil_div(p.n, config.tile.columns * wide) *
                            (p.grouped_terms ? p.groups : config.splits);
  const double rounds =
      ceil_div(jobs, std::max(target.multiprocessors / config.cluster().size(), 1));
  const double main_loop =
      ceil_div(ceil_div(p.k, config.depth), p.grouped_terms ? p.groups : config.splits) *
      step_clocks(p, config);
  const double epilogue = epilogue_clocks(p, config) + kJobClocks;
  const double busy = config.ping_pong
                          ? rounds * std::max(main_loop, (main_loop + 1.5 * epilogue) / 2) +
                                0.15 * rounds * epilogue + epilogue
                          : rounds * (main_loop + epilogue);

  const double elements = 1.0 * p.m * p.n;
  const double traffic =
      (1.0 * p.m + p.n) * p.k * size_of(p.a) + elements * (side_input_bytes(p) + output_bytes(p));
  const double memory = traffic / kMemoryBytesPerClock;
  double clocks = kLaunchClocks + std::max(busy, memory) + 0.1 * std::min(busy, memory);
  if (config.splits > 1) {
    clocks += kLaunchClocks + elements * size_of(f32) * (config.splits + 1) / kMemoryBytesPerClock;
  }
  return clocks / kClocksPerMicrosecond;
}

}  // namespace octile::ops::gemm
