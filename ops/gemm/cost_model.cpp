// The constants are a least-squares fit to `octile bench gemm --candidates` on an H100.
#include "octile/ops/gemm/cost_model.h"

#include <algorithm>

#include "octile/compiler/support/arithmetic.h"
#include "octile/ops/gemm/epilogue.h"

namespace octile::ops::gemm {
namespace {

constexpr double kClocksPerMicrosecond = 1650;

// What one multiprocessor does in a clock.
constexpr double kProductBytes = 4096;  // multiply-adds, times the size of an operand
constexpr double kLoadBytes = 59;
constexpr double kStoreBytes = 20;
constexpr double kInstructions = 85;
// What the whole card does.
constexpr double kMemoryBytes = 1900;
constexpr double kJoinBytes = 1400;

constexpr double kMulticastShare = 0.88;   // of a load's cost
constexpr double kGatedMulticastA = 1.05;  // in ping-pong, beside multicasting `b` or nothing

constexpr double kStepClocks = 12;
constexpr double kChunkClocks = 120;
constexpr double kRefillClocks = 2500;
constexpr double kLaunchClocks = 3770;
constexpr double kClusterClocks = 200;
constexpr double kJoinClocks = 1460;

// Two activities at once, where a share of the shorter one still shows.
double overlap(double a, double b, double share) { return std::max(a, b) + share * std::min(a, b); }

// Promotion leaves the tensor cores idle unless other products are in flight.
double promotion_factor(const Config& config) {
  if (config.consumers == 1 || config.ping_pong) return config.overlapped ? 1.15 : 1.53;
  return config.consumers == 2 && !config.overlapped ? 1.03 : 1.0;
}

// With a scale for each column too, the arithmetic takes nearly as long as the products. Loads are
// then not the limit, and a cluster only makes its programs wait for each other.
double row_scales_factor(const Config& config) {
  const bool shares_scales = config.stacks_blocks();
  const double arithmetic = shares_scales && !config.lean_producer ? 1.5 : 1.6;
  if (config.multicast == Multicast::none) return arithmetic;
  return arithmetic * (shares_scales ? 1.04 : 1.1);
}

// Sparse products are bound by shared memory, which they read and which their loads write.
double sparse_step_clocks(const GemmProblem& p, const Config& config) {
  constexpr double kSharedBytes = 128;
  constexpr double kWaitClocks = 150;
  const double left = config.tile.rows * left_bytes(p, config.tile_k);
  const double right = config.tile.columns * config.tile_k * size_of(p.a);
  const double products = (2 * left + (1 + config.tile.rows / 64.0) * right) / kSharedBytes;
  const double shared =
      config.multicast == Multicast::none ? 0 : (config.multicast == Multicast::a ? left : right);
  return overlap(products + kWaitClocks / config.consumers,
                 (left + right - (1 - kMulticastShare) * shared) / kLoadBytes, 0.2);
}

// Not fitted: widening takes about three instructions for each element.
double packed_step_clocks(const GemmProblem& p, const Config& config) {
  constexpr double kWideningInstructions = 3, kWaitClocks = 150;
  const double k_bytes = config.tile_k * size_of(p.a);
  const double widening = config.tile.rows * config.tile_k * kWideningInstructions / kInstructions;
  const double loads =
      config.tile.rows * left_bytes(p, config.tile_k) + config.tile.columns * k_bytes;
  const double busy = overlap(widening, config.tile.size() * k_bytes / kProductBytes, 0.2);
  return overlap(busy + kWaitClocks / config.consumers, loads / kLoadBytes, 0.2);
}

double step_clocks(const GemmProblem& p, const Config& config) {
  if (p.b_packed) return packed_step_clocks(p, config);
  if (p.b_sparse) return sparse_step_clocks(p, config);
  const double k_bytes = config.tile_k * size_of(p.a);
  double products = config.tile.size() * k_bytes / kProductBytes;
  products *= 1 + 8.0 / config.block.columns;  // narrow ones read more shared memory
  if (p.promote) products *= promotion_factor(config);
  if (p.b_row_scales) products *= row_scales_factor(config);
  products *= config.stages < 4 ? 1.05 : 1 - 0.004 * (std::min(config.stages, 8) - 4);

  const double rows = config.tile.rows * (config.multicast == Multicast::a ? kMulticastShare : 1);
  const double columns =
      config.tile.columns * (config.multicast == Multicast::b ? kMulticastShare : 1);
  return overlap(products + kStepClocks, (rows + columns) * k_bytes / kLoadBytes, 0.2);
}

// For each element of one part.
int epilogue_instructions(const GemmProblem& p) {
  const int to_store = 3 + (is_fp8(p.output) ? 3 : 0) + (p.transposed_copy ? 3 : 0);
  return p.epilogue.instructions() + p.epilogue.gives() * to_store;
}

double epilogue_clocks(const GemmProblem& problem, const Config& config) {
  const GemmProblem p = config.splits > 1 ? GemmProblem{.output = f32} : problem;
  const double elements = config.part().size();
  const double chunks = config.chunks();
  const double unstaged = std::max(1 - config.staged_chunks / chunks, 0.0);
  const double clocks =
      std::max(elements * epilogue_instructions(p) / kInstructions + chunks * kChunkClocks,
               unstaged * elements * output_bytes(p) / kStoreBytes);
  return config.consumers == 3 ? 0.91 * clocks : clocks;
}

}  // namespace

double estimate(const GemmProblem& p, const Config& config, const Target& target) {
  const ir::Shape cluster = config.cluster();
  const int layers = p.grouped_k ? p.groups : config.splits;
  const auto [rows, columns] = config.swap(p.m, p.n);
  const std::int64_t work_tiles = std::int64_t{ceil_div(rows, config.tile.rows * cluster.rows)} *
                                  ceil_div(columns, config.tile.columns * cluster.columns) * layers;
  const int resident = std::max(target.multiprocessors / cluster.size(), 1);
  const double rounds = std::max<std::int64_t>(ceil_div(work_tiles, resident), 1);
  // The card is limited by power, so idle multiprocessors speed the others up.
  const double idle = 1 - work_tiles / (rounds * resident);
  const double main_loop =
      ceil_div(ceil_div(p.k, config.tile_k), layers) * step_clocks(p, config) * (1 - 0.19 * idle);
  const double epilogue = epilogue_clocks(p, config);
  // Epilogues that share their side inputs' buffer cannot overlap each other, nor its refill.
  const double turn = config.shared_side ? epilogue + kRefillClocks : (main_loop + epilogue) / 2;
  const double busy = config.ping_pong ? rounds * std::max(main_loop, turn) + epilogue
                                       : rounds * (main_loop + epilogue);

  const double elements = 1.0 * p.m * p.n / config.parts;
  const double traffic = (rows * (left_bytes(p, 32) / 32.0) + 1.0 * columns * size_of(p.a)) * p.k +
                         elements * (side_input_bytes(p) + output_bytes(p));
  double clocks = kLaunchClocks + overlap(busy, traffic / kMemoryBytes, 0.07);
  if (cluster.size() > 1) clocks += kClusterClocks;
  if (config.multicast == Multicast::a && config.ping_pong && p.epilogue.gives() > 1) {
    clocks *= kGatedMulticastA;
  }
  if (config.splits > 1) {
    clocks += kJoinClocks + elements * size_of(f32) * (config.splits + 1) / kJoinBytes;
  }
  return clocks / kClocksPerMicrosecond;
}

}  // namespace octile::ops::gemm
