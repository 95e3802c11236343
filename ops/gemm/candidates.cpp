// Which configurations a target can run, and which of them are worth timing.
#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "octile/compiler/schedule/pipeline.h"
#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/gemm/config.h"
#include "octile/ops/gemm/cost_model.h"
#include "octile/ops/gemm/epilogue.h"

namespace octile::ops {
namespace gemm {

constexpr int kWideChunk = 128;

std::string Config::name() const {
  constexpr std::array<std::string_view, 3> kMulticast = {"", "-multicast_a", "-multicast_b"};
  return fmt::format("{}{}x{}x{}-{}{}-stages{}-staged{}{}{}{}", swap.is_needed ? "swapped-" : "",
                     tile.rows, tile.columns, depth, ping_pong ? "pingpong" : "consumers",
                     consumers, stages, staged_chunks, chunk.columns == kWideChunk ? "wide" : "",
                     kMulticast[static_cast<int>(multicast)],
                     splits > 1 ? fmt::format("-split{}", splits) : "");
}

namespace {

using ir::Shape;
using schedule::kConsumerRows;

constexpr int kStageRowBytes = 128;  // one swizzled panel, and the interval of promotion
constexpr int kFewTokens = 64;       // with which the time goes into reading `b`
constexpr int kMostStages = 12;
constexpr int kMostCandidates = 24;
constexpr int kMostPerTile = 3;
constexpr double kWorthTiming = 1.4;  // times the best estimate

struct Tiling {
  Shape tile;
  int consumers;
  bool ping_pong = false;
  bool swapped = false;
};

// Widths come in fine steps, so that some tiling fills the multiprocessors whatever the problem.
std::vector<Tiling> tilings(const GemmProblem& p, const Target& target) {
  std::vector<Tiling> all;
  const auto add = [&](int rows, std::initializer_list<int> widths, int consumers, bool ping_pong) {
    for (const int columns : widths)
      all.push_back({{rows, columns}, consumers, ping_pong, p.b_sparse});
  };
  if (!target.is_hopper()) {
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
  if (p.m <= kFewTokens && !(p.a_transposed || p.b_transposed || p.promote || p.groups > 0)) {
    for (const int tokens : {16, 32})
      all.push_back({.tile = {64, tokens}, .consumers = 1, .swapped = true});
  }
  add(64, {32, 64, 80, 96, 128}, 1, false);
  add(128, {48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256}, 2, false);
  add(192, {80, 96, 112, 128, 160, 192}, 3, false);
  add(256, {96, 128, 160, 192}, 2, false);
  add(64, {128, 192, 256}, 2, true);
  add(128, {128, 160, 192}, 2, true);
  return all;
}

void validate(const GemmProblem& p, const Target& target) {
  require(p.m >= 0 && p.n >= 0 && p.k >= 0, "gemm: {}x{}x{} is no shape", p.m, p.n, p.k);
  require(is_float(p.a) && (p.a == p.b || (is_fp8(p.a) && is_fp8(p.b))),
          "gemm: the operands must both be FP8 or of one float type, not {} and {}", name_of(p.a),
          name_of(p.b));
  require(is_float(p.output) && is_float(p.activation),
          "gemm: the output and the activations must be of float types");
  require(target.has_fp8() || !(is_fp8(p.a) || is_fp8(p.output) || is_fp8(p.activation)),
          "gemm: {} has no FP8; it needs sm_89 or later", target.name());
  require(!is_fp8(p.a) || !(p.a_transposed || p.b_transposed),
          "gemm: tensor cores cannot transpose FP8; pass a transposed copy");
  require(!p.accumulate || (p.output == f32 && !p.transposed_copy),
          "gemm: only an f32 output with no transposed copy can be accumulated into");
  require(!p.keep_preactivation || !p.gelu_gradient,
          "gemm: `preactivation` cannot be both written and read");
  require(p.groups >= 0 && (p.groups > 0 || !p.grouped_terms),
          "gemm: grouped terms need a positive number of groups, not {}", p.groups);
  require(!p.grouped_terms || !(p.bias || p.keep_preactivation || p.gelu_gradient || p.residual ||
                                p.column_sums || p.transposed_copy || is_fp8(p.output)),
          "gemm: a product with grouped terms can only be stored or accumulated");
  require(!p.block_scaled || is_fp8(p.a), "gemm: block scales need FP8 operands");
  require(!p.b_row_scales || (p.block_scaled && !p.groups_rows()),
          "gemm: b_row_scales needs block_scaled, and no groups of rows");
  require(!p.b_sparse ||
              !(p.a_transposed || p.b_transposed || p.promote || p.block_scaled || p.groups > 0),
          "gemm: a sparse `b` goes with no transposed operand, promotion, block scales or groups");
  require(!p.b_sparse || target.is_cpu() || (target.has_bf16_mma() && p.b != f32),
          "gemm: a sparse `b` needs sm_80 or later and 16-bit or FP8 operands, not {} and {}",
          target.name(), name_of(p.b));
}

// A narrow tile has little to do for each term, so it takes longer steps.
int depth_of(const GemmProblem& p, const Tiling& tiling) {
  const int panels =
      tiling.swapped ? std::clamp(128 / tiling.tile.columns, 1, p.b_sparse ? 4 : 2) : 1;
  return panels * kStageRowBytes / size_of(p.a);
}

// Enough of `b` to keep memory busy through a small kernel. More would delay that kernel's loads.
int head_start_of(const GemmProblem& p, const Config& config, std::int64_t jobs,
                  const Target& target) {
  constexpr int kBytes = 6 << 20;
  if (p.m > kFewTokens || !config.swap.is_needed) return 0;
  const int programs =
      std::clamp<std::int64_t>(jobs, target.multiprocessors / 2, target.multiprocessors);
  return kBytes / programs / (config.tile.rows * left_bytes(p, config.depth));
}

// A promoted product must fit in registers beside the total, and in one block of scales.
Shape block_of(const GemmProblem& p, Shape share) {
  if (!p.promote) return share;
  const int widest = p.block_scaled ? kScaleBlock : 192;
  return {kConsumerRows, share.columns > widest ? share.columns / 2 : share.columns};
}

bool fits_registers(const GemmProblem& p, const Config& config, const Target& target) {
  constexpr int kThreads = schedule::kConsumerWarps * ir::kWarpSize;
  const int sums = config.share().size() / kThreads;
  const int product =
      p.promote ? config.block.size() / kThreads + (p.b_row_scales ? config.block.columns / 4 : 0)
                : 0;
  const int products = product * (config.overlapped ? 2 : 1);
  const bool is_heavy = config.splits == 1 && (p.gelu || p.gelu_gradient || is_fp8(p.output));
  if (!target.is_hopper()) return sums + products <= (is_heavy || p.a == f32 ? 64 : 128);
  const int room = config.consumers == 3 ? 128 : 192;
  return sums + products <= room && sums + (is_heavy ? 64 : 0) <= room;
}

bool suits_operands(const GemmProblem& p, const Config& config) {
  // The narrowest panels make the tensor cores wait for shared memory.
  if (p.b_transposed && config.tile.columns % 32 != 0) return false;
  if (p.block_scaled && !p.b_row_scales && kScaleBlock % config.block.columns != 0) return false;
  if (p.groups > 0 && config.splits > 1) return false;
  // The rows that share a tile of `b` must be of one group.
  return !p.groups_rows() || kGroupAlignment % (config.tile.rows * config.cluster().rows) == 0;
}

// Shared memory but for the operands' stages.
int epilogue_shared_bytes(const GemmProblem& p, const Config& config, const Target& target) {
  constexpr int kBarrierBytes = 512;
  const int chunks = config.consumers * config.staged_chunks * config.chunk.size();
  if (config.splits > 1) return kBarrierBytes + (target.is_hopper() ? chunks * size_of(f32) : 0);
  const int side = config.tile.size() * side_input_bytes(p) +
                   (p.bias ? round_up(config.swap(config.tile).columns * size_of(f32), 128) : 0);
  const int reductions = p.column_sums || config.swap.is_needed
                             ? schedule::kConsumerWarps * config.chunk.columns * size_of(f32)
                             : 128;
  // Without TMA, the compiler may pass one chunk through shared memory to coalesce its store.
  const int outgoing = chunks * (target.is_hopper() ? output_bytes(p) : size_of(f32));
  return kBarrierBytes + side * (config.ping_pong ? config.consumers : 1) +
         reductions * config.consumers + outgoing;
}

std::optional<Config> with_most_stages(const GemmProblem& p, Config config, const Target& target) {
  const auto scales = [](int count) { return round_up(count * size_of(f32), 128); };
  const int stage = config.tile.rows * left_bytes(p, config.depth) +
                    config.tile.columns * config.depth * size_of(p.a) +
                    (p.block_scaled ? scales(config.tile.rows) : 0) +
                    (p.b_row_scales ? scales(config.tile.columns) : 0);
  const int room = (target.shared_bytes - epilogue_shared_bytes(p, config, target)) / stage;
  const int most = target.is_hopper() ? kMostStages : (target.has_async_copy() ? 3 : 1);
  config.stages = std::min(room, most);
  if (config.stages < (target.is_hopper() ? 3 : 1)) return {};
  return config;
}

// Each way to divide shared memory between operands and results that no other way beats on both.
void add_divisions(const GemmProblem& p, Config config, const Target& target,
                   std::vector<Config>& configs) {
  constexpr int kLongSum = 64;  // steps, beside which the epilogue hardly counts
  const int enough = p.k / config.splits >= kLongSum * config.depth ? 8 : 5;
  int stages = 0;
  const int whole = target.is_hopper() ? config.share().size() / config.chunk.size() : 1;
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
  config.chunk = {kConsumerRows, power_of_two_factor(config.block.columns, is_f32 ? 32 : 64)};
  const bool writes_bytes = is_fp8(p.output) || is_fp8(p.activation);
  if (writes_bytes && config.swap(config.chunk).columns < 32) return;
  add_divisions(p, config, target, configs);

  config.chunk.columns = kWideChunk;
  if (is_fp8(p.output) && !is_f32 && target.is_hopper() && config.block.columns % kWideChunk == 0) {
    add_divisions(p, config, target, configs);
  }
}

std::vector<Config> gpu_configs(const GemmProblem& p, const Target& target) {
  constexpr int kFewestSteps = 4;  // for a split
  const bool hopper = target.is_hopper();
  std::vector<Config> configs;
  for (const Tiling& tiling : tilings(p, target)) {
    Config config{.swap = {tiling.swapped},
                  .tile = tiling.tile,
                  .depth = depth_of(p, tiling),
                  .consumers = tiling.consumers,
                  .ping_pong = tiling.ping_pong};
    config.band = std::bit_floor(2048U / config.tile.rows);
    config.block = block_of(p, config.share());
    // Three consumers overlap each other.
    config.overlapped = p.promote && hopper && config.consumers < 3;
    if (!fits_registers(p, config, target)) config.overlapped = false;
    const Shape in_c = config.swap(config.tile);
    const std::int64_t tiles = std::int64_t{ceil_div(p.m, in_c.rows)} * ceil_div(p.n, in_c.columns);
    for (const int splits : {1, 2, 3, 4, 5, 6, 7, 8, 11, 16}) {
      const bool helps = tiles < 2 * target.multiprocessors &&
                         p.k >= splits * kFewestSteps * config.depth && !tiling.ping_pong;
      config.splits = splits;
      if (splits > 1 && !helps) break;
      if (!fits_registers(p, config, target)) continue;
      config.head_start = head_start_of(p, config, tiles * splits, target);
      for (const Multicast multicast : {Multicast::none, Multicast::b, Multicast::a}) {
        config.multicast = multicast;
        if ((hopper || multicast == Multicast::none) && suits_operands(p, config)) {
          add_chunks(p, config, target, configs);
        }
      }
    }
  }
  return configs;
}

// The best by the cost model, with room for several tilings, since the model may be wrong.
std::vector<Config> shortlist(const GemmProblem& p, const Target& target) {
  std::vector<std::pair<double, Config>> ranked;
  for (const Config& config : gpu_configs(p, target)) {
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
             other.chunk == config.chunk;
    });
    if (alike < kMostPerTile) chosen.push_back(config);
  }
  return chosen;
}

// The interpreter pays for each operation, and for each element past the edge.
Config cpu_config(const GemmProblem& p) {
  const auto side = [](int size) {
    constexpr int kLargest = 256;
    size = std::max(size, 1);
    return round_up(ceil_div(size, ceil_div(size, kLargest)), 32);
  };
  const Swap swap{p.b_sparse};
  const Shape tile = swap(
      {p.groups_rows() ? kGroupAlignment : side(p.m), p.block_scaled ? kScaleBlock : side(p.n)});
  const int depth = p.block_scaled ? kScaleBlock : (p.grouped_terms ? kGroupAlignment : side(p.k));
  return {.swap = swap, .tile = tile, .depth = depth, .block = tile, .chunk = tile};
}

}  // namespace
}  // namespace gemm

std::vector<Candidate> candidates(const GemmProblem& asked, const Target& device) {
  gemm::validate(asked, device);
  GemmProblem problem = asked;
  problem.promote = asked.block_scaled || (asked.promote && is_fp8(asked.a) && !device.is_cpu());
  const Target target = schedule::schedule_target(device, problem.a);

  std::vector<Candidate> offered;
  for (const gemm::Config& config : target.is_cpu() ? std::vector{gemm::cpu_config(problem)}
                                                    : gemm::shortlist(problem, target)) {
    offered.push_back({config.name(), [=] { return gemm::build(problem, config, target); }});
  }
  return offered;
}

}  // namespace octile::ops
