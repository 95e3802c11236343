// Which configurations suit a problem, and which of them are worth timing.
#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>

#include "octile/compiler/schedule/pipeline.h"
#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/gemm/config.h"
#include "octile/ops/gemm/cost_model.h"
#include "octile/ops/gemm/epilogue.h"
#include "octile/ops/gemm/resources.h"
#include "octile/ops/gemm/rules.h"
#include "octile/ops/mx/packed.h"

namespace octile::ops {
namespace gemm {

namespace {

using ir::Shape;
using schedule::kConsumerRows;

constexpr int kStageRowBytes = 128;  // one swizzled panel, and the interval of promotion
constexpr int kMostCandidates = 24;
constexpr int kMostPerTile = 3;
constexpr double kWorthTiming = 1.4;  // times the best estimate

struct Arrangement {
  Shape tile;
  int consumers;
  bool ping_pong = false;
  bool swapped = false;
  int most_panels = 4;  // of K in one step
};

// A group is too short for the tensor cores' rows, so its tokens become their columns.
bool has_short_groups(const GemmProblem& p) { return p.group_alignment < kConsumerRows; }

Arrangement for_few_tokens(int tokens) {
  return {.tile = {kConsumerRows, tokens}, .consumers = 1, .swapped = true};
}

// Widths come in fine steps, so that some tiling fills the multiprocessors whatever the problem.
std::vector<Arrangement> arrangements(const GemmProblem& p, const Target& target) {
  std::vector<Arrangement> all;
  const auto add = [&](int rows, std::initializer_list<int> widths, int consumers, bool ping_pong) {
    for (const int columns : widths)
      all.push_back({{rows, columns}, consumers, ping_pong, p.b_is_compressed()});
  };
  if (p.b_packed) {
    // Each consumer waits for its products, so it takes several to keep widening all the time.
    if (!target.has(Feature::wgmma)) {
      add(64, {16, 32, 64, 128}, 1, false);
    } else {
      add(128, {16, 32, 64, 128, 192}, 2, false);
      add(192, {16, 32, 64, 128}, 3, false);
    }
    return all;
  }
  if (has_short_groups(p)) return {for_few_tokens(p.group_alignment)};
  if (!target.has(Feature::wgmma)) {
    add(128, {128}, 1, false);
    add(64, {128, 64}, 1, false);
    return all;
  }
  if (p.b_sparse) {
    add(64, {16, 32, 64}, 1, false);
    add(128, {16, 32, 64, 128, 192, 256}, 2, false);
    add(192, {128, 192}, 3, false);
    add(256, {128, 160, 176, 192}, 2, false);
    return all;
  }
  if (p.m <= kFewTokens && !(p.a_transposed || p.b_transposed || p.b_row_scales || p.groups > 0)) {
    for (const int tokens : {16, 32}) all.push_back(for_few_tokens(tokens));
  }
  add(64, {32, 64, 80, 96, 128}, 1, false);
  add(128, {48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256}, 2, false);
  add(192, {80, 96, 112, 128, 160, 192}, 3, false);
  add(256, {96, 128, 160, 192}, 2, false);
  add(64, {128, 192, 256}, 2, true);
  add(128, {128, 160, 192}, 2, true);
  return all;
}

// Such a GEMM loads its weights while the kernel before it is still running.
bool is_decoding(const GemmProblem& p, const Target& target) {
  return p.b_invariant && p.m <= kDecodingTokens && p.groups == 0 && target.has(Feature::wgmma);
}

// Attention's output projection, the one nearly square GEMM of a decoding step, has its stages full
// by the time that attention ends. It is then bound by the cost of each step, and not by memory.
bool starts_with_full_stages(const GemmProblem& p, const Target& target) {
  return is_decoding(p, target) && p.n <= p.k && p.k <= 2 * p.n &&
         p.n <= kConsumerRows * target.multiprocessors;
}

// A narrow tile has little to do for each element of K, so it takes longer steps.
int tile_k_of(const GemmProblem& p, const Arrangement& arrangement, const Target& target) {
  if (p.b_packed) return (arrangement.tile.columns <= 32 ? 2 : 1) * kPackedChunk;
  const int panel = kStageRowBytes / size_of(p.a);
  if (!arrangement.swapped || p.promote) return panel;
  const int panels = std::clamp(128 / arrangement.tile.columns, 1, p.b_sparse ? 4 : 2);
  const int step = std::min(panels, arrangement.most_panels) * panel;
  return starts_with_full_stages(p, target) && p.k % (2 * step) == 0 ? 2 * step : step;
}

// Enough of `b` to keep memory busy through a small kernel. More would delay that kernel's loads.
int prefetch_distance_of(const GemmProblem& p, const Config& config, std::int64_t work_tiles,
                         const Target& target) {
  constexpr int kBytes = 6 << 20;
  if (p.m > kFewTokens || p.groups > 0 || p.b_invariant || !config.swap.is_needed) return 0;
  const int programs =
      std::clamp<std::int64_t>(work_tiles, target.multiprocessors / 2, target.multiprocessors);
  return kBytes / programs / (config.tile.rows * left_bytes(p, config.tile_k));
}

// The tiles in flight should cover a square. If they span a narrow `c` anyway, a tall band only
// leaves the last of its columns to the next wave, which reads the band's rows again.
int band_of(const GemmProblem& p, const Config& config) {
  constexpr unsigned kSide = 2048;
  constexpr int kTallestCluster = 2;
  const bool is_narrow = !config.swap.is_needed && p.n <= kSide;
  return is_narrow ? kTallestCluster : std::bit_floor(kSide / config.tile.rows);
}

// A promoted product must fit in registers beside the total, and in one block of scales.
Shape block_of(const GemmProblem& p, Shape share) {
  if (!p.promote) return share;
  const int widest =
      p.block_scaled ? std::min(kScaleBlock, share.columns / p.epilogue.takes()) : 192;
  return {kConsumerRows, share.columns > widest ? share.columns / 2 : share.columns};
}

bool suits_operands(const GemmProblem& p, const Config& config) {
  // The narrowest panels make the tensor cores wait for shared memory.
  if (p.b_transposed && config.tile.columns % 32 != 0) return false;
  if (p.block_scaled && !p.b_row_scales && kScaleBlock % config.block.columns != 0) return false;
  if (p.groups > 0 && config.splits > 1) return false;
  if (p.skips_k && kGroupAlignment % config.tile_k != 0) return false;
  // A cluster would only hold multiprocessors on which the next GEMM could start its loads.
  if (p.b_invariant && config.multicast != Multicast::none) return false;
  if (p.skips_m && config.swap.is_needed) return false;
  if (p.update_rank > 0 && (config.swap.is_needed || config.splits > 1)) return false;
  // The rows that share a tile of `b` must be of one group.
  const int tokens = config.swap(config.tile).rows * config.swap(config.cluster()).rows;
  return !p.groups_rows() || p.group_alignment % tokens == 0;
}

// In decoding, the multiprocessors that a GEMM leaves idle load the next one's weights. Timing it
// alone cannot show that, so tuning would prefer wide tiles, or split K to occupy them all.
bool suits_decoding(const GemmProblem& p, const Config& config, const Target& target) {
  if (!is_decoding(p, target)) return true;
  if (config.swap.is_needed && config.tile.columns > kDecodingTokens) return false;
  if (p.b_packed || p.promote) return true;  // whose arithmetic needs them all
  // Split-K's join pays only if each tile has much to read, or too few tiles keep memory busy.
  constexpr int kMostUnsplitBytes = 768 << 10;
  const bool is_long = std::int64_t{kConsumerRows} * left_bytes(p, p.k) > kMostUnsplitBytes;
  const bool has_few_tiles = 3 * ceil_div(p.n, kConsumerRows) < target.multiprocessors;
  if (config.splits > 1 && !is_long && !has_few_tiles) return false;
  return config.consumers == 1 || !config.swap.is_needed;
}

bool suits_parts(const GemmProblem& p, const Config& config) {
  if (!p.epilogue.has_parts() && !config.pairs) return true;
  const int unit = config.pairs ? config.pairs.period : kNarrowestChunk;
  return !config.swap.is_needed && config.splits == 1 && config.part().columns % unit == 0;
}

// Such an epilogue holds a chunk in FP32 until its sums are known.
bool sums_rows(const GemmProblem& p) {
  return std::ranges::any_of(p.epilogue.parameters(), [](const StepParameter& side) {
    return side.is_output && side.kind() == SideOperand::Kind::per_row;
  });
}

// Each way to divide shared memory between operands and results that no other way beats on both.
void add_divisions(const GemmProblem& p, Config config, const Target& target,
                   std::vector<Config>& configs) {
  constexpr int kLongSum = 64;  // steps, beside which the epilogue hardly counts
  const int enough = p.k / config.splits >= kLongSum * config.tile_k ? 8 : 5;
  int stages = 0;
  const int whole = target.has(Feature::tma) ? config.chunks() : 1;
  for (int staged = std::min(whole, ir::kMaxPending + 1); staged >= 1; --staged) {
    config.staged_chunks = staged;
    const std::optional<Config> fitted = with_most_stages(p, config, target);
    if (!fitted || fitted->stages == stages) continue;
    stages = fitted->stages;
    configs.push_back(*fitted);
    if (stages >= enough) break;
  }
}

// A chunk's rows fill at most one swizzled panel of the result.
void add_chunks(const GemmProblem& p, Config config, const Target& target,
                std::vector<Config>& configs) {
  const bool is_f32 = config.splits > 1 || p.output == f32;
  const int columns =
      std::gcd(std::gcd(config.block.columns, config.part().columns), config.pairs.distance);
  config.chunk = {kConsumerRows, power_of_two_factor(columns, is_f32 ? 32 : 64)};
  if (p.c_blocks) {
    config.chunk.columns = p.c_blocks.block.columns;
    if (config.splits > 1 || config.swap.is_needed || columns % config.chunk.columns != 0) return;
    return add_divisions(p, config, target, configs);
  }
  if (has_fp8_epilogue(p) && config.swap(config.chunk).columns < 32) return;
  const bool has_tma = target.has(Feature::tma);
  // Each part takes shared memory and registers of its own. On an H100, wider chunks only pay for
  // consumers that share a tile and write one part of `c`.
  if (has_tma && (p.epilogue.has_parts() || config.pairs) && config.chunk.columns == 64) {
    Config narrow = config;
    narrow.narrow_chunk = true;
    narrow.chunk.columns /= 2;
    add_divisions(p, narrow, target, configs);
    if (config.ping_pong || p.epilogue.gives() > 1) return;
  }
  add_divisions(p, config, target, configs);

  config.chunk.columns = kWideChunk;
  if (is_fp8(p.output) && !is_f32 && has_tma && columns % kWideChunk == 0) {
    add_divisions(p, config, target, configs);
  }
}

// FP8 operands that have no instruction are widened, which takes registers.
std::vector<Arrangement> emulated_arrangements(const GemmProblem& p) {
  return {{.tile = {64, std::min(p.b_sparse ? 32 : 64, p.group_alignment)},
           .consumers = 1,
           .swapped = p.b_sparse || has_short_groups(p),
           .most_panels = 1}};
}

std::vector<Config> gpu_configs(const GemmProblem& p, const Target& target,
                                const std::vector<Arrangement>& arrangements) {
  constexpr int kFewestSteps = 4;  // for a split
  std::vector<Config> configs;
  for (const Arrangement& arrangement : arrangements) {
    Config config{.swap = {arrangement.swapped},
                  .tile = arrangement.tile,
                  .parts = p.epilogue.takes(),
                  .pairs = p.epilogue.pairs(),
                  .tile_k = tile_k_of(p, arrangement, target),
                  .consumers = arrangement.consumers,
                  .ping_pong = arrangement.ping_pong};
    config.band = band_of(p, config);
    config.block = block_of(p, config.share());
    // Three consumers overlap each other.
    config.overlapped = p.promote && target.has(Feature::wgmma) && config.consumers < 3;
    if (!fits_registers(p, config, target)) config.overlapped = false;
    // Sharing the columns' scales between blocks is worth the last registers.
    const bool shares_scales = p.b_row_scales && config.stacks_blocks();
    const bool lacks_registers = shares_scales && !fits_registers(p, config, target);
    config.lean_producer =
        target.has(Feature::register_reallocation) && (lacks_registers || sums_rows(p));
    const Shape in_c = config.swap(config.tile);
    const std::int64_t tiles = std::int64_t{ceil_div(p.m, in_c.rows)} * ceil_div(p.n, in_c.columns);
    for (const int splits : {1, 2, 3, 4, 5, 6, 7, 8, 11, 16}) {
      const bool helps = tiles < 2 * target.multiprocessors &&
                         p.k >= splits * kFewestSteps * config.tile_k && !arrangement.ping_pong;
      config.splits = splits;
      if (splits > 1 && !helps) break;
      if (!fits_registers(p, config, target)) continue;
      config.prefetch_distance = prefetch_distance_of(p, config, tiles * splits, target);
      for (const Multicast multicast : {Multicast::none, Multicast::b, Multicast::a}) {
        config.multicast = multicast;
        if ((target.has(Feature::clusters) || multicast == Multicast::none) &&
            suits_operands(p, config) && suits_parts(p, config) &&
            suits_decoding(p, config, target)) {
          add_chunks(p, config, target, configs);
          if (!config.ping_pong || side_input_bytes(p) == 0) continue;
          Config sharing = config;
          sharing.shared_side = true;
          add_chunks(p, sharing, target, configs);
        }
      }
    }
  }
  return configs;
}

// The best by the cost model, with room for several tilings, since the model may be wrong.
std::vector<Config> shortlist(const GemmProblem& p, const Target& target,
                              const std::vector<Arrangement>& arrangements) {
  std::vector<std::pair<double, Config>> ranked;
  for (const Config& config : gpu_configs(p, target, arrangements)) {
    ranked.emplace_back(estimate(p, config, target), config);
  }
  require(!ranked.empty(), "gemm: this epilogue does not fit the shared memory of {}",
          target.name());
  std::ranges::sort(ranked, {}, [](const auto& entry) { return entry.first; });

  std::vector<Config> chosen;
  for (const auto& [cost, config] : ranked) {
    if (chosen.size() == kMostCandidates || cost > kWorthTiming * ranked.front().first) break;
    const auto alike = std::ranges::count_if(chosen, [&](const Config& other) {
      return other.tile == config.tile && other.ping_pong == config.ping_pong &&
             other.shared_side == config.shared_side && other.chunk == config.chunk;
    });
    if (alike < kMostPerTile) chosen.push_back(config);
  }
  return chosen;
}

// On sm_120 that instruction is reported to have twice the rate of the plain one. These come last,
// so that only tuning can choose one.
void add_block_scaled_mma(std::vector<Config>& configs) {
  for (Config config : std::vector(configs)) {
    config.block_scaled_mma = true;
    configs.push_back(config);
  }
}

// The interpreter pays for each operation, and for each element past the edge.
Config cpu_config(const GemmProblem& p) {
  const auto side = [](int size) {
    constexpr int kLargest = 256;
    size = std::max(size, 1);
    return round_up(ceil_div(size, ceil_div(size, kLargest)), 32);
  };
  const Swap swap{p.b_is_compressed()};
  const int parts = p.epilogue.takes();
  const Pairing pairs = p.epilogue.pairs();
  const int columns = p.epilogue.has_parts() || pairs
                          ? kPartAlignment
                          : (p.block_scaled || p.c_blocks ? kScaleBlock : side(p.n));
  const Shape part = swap({p.groups_rows() ? p.group_alignment : side(p.m), columns});
  const int tile_k =
      p.block_scaled ? kScaleBlock : (p.grouped_k || p.skips_k ? kGroupAlignment : side(p.k));
  return {.swap = swap,
          .tile = {part.rows, parts * part.columns},
          .parts = parts,
          .pairs = pairs,
          .tile_k = p.b_packed ? kPackedChunk : tile_k,
          .block = part,
          .chunk = {part.rows, std::gcd(part.columns, pairs.distance)}};
}

}  // namespace
}  // namespace gemm

std::vector<Candidate> candidates(const GemmProblem& asked, const Target& device) {
  gemm::validate(asked, device);
  GemmProblem problem = asked;
  problem.promote = asked.block_scaled || (asked.promote && is_fp8(asked.a) && !device.is_cpu());
  const Target target = schedule::schedule_target(device, problem.a);

  const bool is_emulated = device.emulates_fp8() && is_fp8(problem.a);
  std::vector<gemm::Config> configs =
      target.is_cpu() ? std::vector{gemm::cpu_config(problem)}
                      : gemm::shortlist(problem, target,
                                        is_emulated ? gemm::emulated_arrangements(problem)
                                                    : gemm::arrangements(problem, target));
  if (device.has(Feature::block_scaled_mma) && is_fp8(problem.a) && !problem.b_sparse)
    gemm::add_block_scaled_mma(configs);

  std::vector<Candidate> offered;
  offered.reserve(configs.size());
  for (const gemm::Config& config : configs) {
    offered.push_back({config.name(), [=] { return gemm::build(problem, config, target); },
                       config.block_scaled_mma});
  }
  return offered;
}

}  // namespace octile::ops
