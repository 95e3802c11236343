#include "octile/ops/gemm/resources.h"

#include <algorithm>

#include "octile/compiler/schedule/pipeline.h"
#include "octile/compiler/support/arithmetic.h"
#include "octile/ops/gemm/epilogue.h"

namespace octile::ops::gemm {
namespace {

constexpr int kMostStages = 12;

// Shared memory but for the operands' stages.
int epilogue_shared_bytes(const GemmProblem& p, const Config& config, const Target& target) {
  constexpr int kBarrierBytes = 512;
  const int chunks = config.consumers * config.staged_chunks * config.run_size();
  if (config.splits > 1)
    return kBarrierBytes + (target.has(Feature::tma) ? chunks * size_of(f32) : 0);
  int side = config.part().size() * side_input_bytes(p);
  side += (config.tile.rows + config.tile.columns) * update_columns(p) * size_of(bf16);
  bool sums_columns = false;
  for (const StepParameter& parameter : p.epilogue.parameters()) {
    if (parameter.kind() != SideOperand::Kind::per_column) continue;
    const int row = round_up(config.swap(config.part()).columns * size_of(f32), 128);
    side += parameter.is_output ? 0 : parameter.parts * row;
    sums_columns |= parameter.is_output;
  }
  const int reductions = sums_columns || config.swap.is_needed
                             ? schedule::kConsumerWarps * config.chunk.columns * size_of(f32)
                             : 128;
  // Without TMA, the compiler may pass one chunk through shared memory to coalesce its store.
  const int outgoing = chunks * (target.has(Feature::tma) ? output_bytes(p) : size_of(f32));
  return kBarrierBytes + side * config.side_stages() + reductions * config.consumers + outgoing;
}

}  // namespace

bool fits_registers(const GemmProblem& p, const Config& config, const Target& target) {
  constexpr int kThreads = schedule::kConsumerWarps * ir::kWarpSize;
  const int sums = config.share().size() / kThreads;
  // The columns' scales stay until the last block that needs them is done.
  const int scaled_columns = config.stacks_blocks() ? config.share().columns : config.block.columns;
  const int product =
      p.promote ? config.block.size() / kThreads + (p.b_row_scales ? scaled_columns / 4 : 0) : 0;
  constexpr int kWidenedChunk = 48;  // with its words and scales
  const int products = p.b_packed ? kWidenedChunk : product * (config.overlapped ? 2 : 1);
  const int to_quantize = p.c_blocks ? 96 : 64;  // a block is held whole until its amax is known
  const int epilogue =
      config.splits > 1 ? 0 : std::max(p.epilogue.registers(), is_fp8(p.output) ? to_quantize : 0);
  if (!target.has(Feature::wgmma))
    return sums + products <= (epilogue > 0 || p.a == f32 ? 64 : 128);
  const int room = config.consumers == 3 ? 128 : 192;
  // Of the 240 that a lean producer leaves, the loop's addresses and counters take 16.
  const int room_in_loop = config.lean_producer ? 224 : room;
  return sums + products <= room_in_loop && sums + epilogue <= room;
}

std::optional<Config> with_most_stages(const GemmProblem& p, Config config, const Target& target) {
  const auto scales = [](int count) { return round_up(count * size_of(f32), 128); };
  const int stage = config.tile.rows * left_bytes(p, config.tile_k) +
                    config.tile.columns * config.tile_k * size_of(p.a) +
                    (p.a_block() == k1x128 ? scales(config.swap(config.tile).rows) : 0) +
                    (p.b_block() == k1x128 ? scales(config.tile.columns) : 0);
  const int room = (target.shared_bytes - epilogue_shared_bytes(p, config, target)) / stage;
  const int most = target.has(Feature::tma) ? kMostStages : (target.has_async_copy() ? 3 : 1);
  config.stages = std::min(room, most);
  if (config.stages < (target.has(Feature::tma) ? 3 : 1)) return {};
  return config;
}

}  // namespace octile::ops::gemm
