#include "octile/ops/tiling.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "octile/compiler/ir/functions.h"

namespace octile::ops {
namespace {

using namespace ir;

constexpr int kMaxWarps = 32;
// Enough to even out the multiprocessors' loads, and few enough to end each with an atomic.
constexpr int kProgramsPerMultiprocessor = 32;

int next_power_of_two(int value) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(value)));
}

}  // namespace

Tiling interpreter_tiling(int columns) {
  constexpr int kElements = 8192;  // a few such tiles fit the second-level cache
  constexpr int kPrograms = 16;
  return {.tile = {std::clamp(kElements / columns, 1, 64), columns}, .programs = kPrograms};
}

Tiling block_tiling(const Target& target, int columns, Shape tile, int warps) {
  constexpr int kNarrowest = 16;
  tile.columns = std::min(tile.columns, std::max(next_power_of_two(columns), kNarrowest));
  return {tile, warps, target.multiprocessors * kProgramsPerMultiprocessor};
}

std::vector<Tiling> wide_tilings(const Target& target, int columns) {
  if (target.is_cpu()) return {interpreter_tiling(std::min(columns, 1024))};
  return {block_tiling(target, columns, {32, 256}, 8), block_tiling(target, columns, {16, 256}, 4),
          block_tiling(target, columns, {32, 256}, 4)};
}

Tiling row_tiling(const Target& target, int columns, int per_thread, int warps) {
  const int warps_per_row =
      std::min(next_power_of_two(ceil_div(columns, kWarpSize * per_thread)), kMaxWarps);
  warps = std::max(warps, warps_per_row);
  return {
      {warps / warps_per_row, columns}, warps, target.multiprocessors * kProgramsPerMultiprocessor};
}

std::vector<Candidate> tiled_candidates(const std::vector<Tiling>& tilings,
                                        const std::function<Plan(const Tiling&)>& build,
                                        std::string_view suffix) {
  std::vector<Candidate> result;
  for (const Tiling& tiling : tilings) {
    std::string name = fmt::format("{}x{}_w{}_p{}{}", tiling.tile.rows, tiling.tile.columns,
                                   tiling.warps, tiling.programs, suffix);
    if (std::ranges::find(result, name, &Candidate::name) != result.end()) continue;
    result.push_back({std::move(name), [=] { return build(tiling); }});
  }
  return result;
}

Value assign_strips(Builder& k, const Tiling& tiling, Value rows, int columns) {
  const int strips = ceil_div(columns, tiling.tile.columns);
  const Value tiles = ceil_div(rows, tiling.tile.rows);
  if (tiling.programs == kProgramPerTile) {
    constexpr int kLargestExtent = 65535;
    k.grid(strips, minimum(tiles, kLargestExtent), ceil_div(tiles, kLargestExtent));
  } else {
    // The fewest programs that need no more rounds than the most would.
    const Value rounds = maximum(ceil_div(tiles, ceil_div(tiling.programs, strips)), 1);
    k.grid(strips, ceil_div(tiles, rounds));
  }
  return strips == 1 ? k.constant(0) : k.program_id(0) * tiling.tile.columns;
}

std::int64_t programs_per_strip(const Tiling& tiling, std::int64_t rows, int columns) {
  const std::int64_t tiles = ceil_div(rows, tiling.tile.rows);
  const int most = ceil_div(tiling.programs, ceil_div(columns, tiling.tile.columns));
  return tiles == 0 ? 0 : ceil_div(tiles, ceil_div(tiles, most));
}

void for_each_tile_in_strip(Builder& k, const Tiling& tiling, Value rows,
                            const std::function<void(Value row)>& body) {
  const int height = tiling.tile.rows;
  const Value tiles = ceil_div(rows, height);
  if (tiling.programs == kProgramPerTile) {
    const Value tile = k.program_id(2) * k.program_count(1) + k.program_id(1);
    return k.when(tile < tiles, [&] { body(tile * height); });
  }
  const Value rounds = ceil_div(tiles, k.program_count(1));
  const Value first = k.program_id(1) * rounds;
  k.loop(first, minimum(first + rounds, tiles), 1, [&](Value tile) { body(tile * height); });
}

void for_each_tile(const Global& matrix, Shape tile, const TileBody& body) {
  Builder& k = matrix.builder();
  const Value across = ceil_div(matrix.extent(1), tile.columns);
  k.loop(k.program_id(0), ceil_div(matrix.extent(0), tile.rows) * across, k.program_count(0),
         [&](Value index) { body(index / across * tile.rows, index % across * tile.columns); });
}

}  // namespace octile::ops
