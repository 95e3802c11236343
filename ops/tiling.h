#pragma once

#include <functional>
#include <vector>

#include "octile/compiler/ir/builder.h"
#include "octile/ops/planning.h"

// How the plain ops, whose speed is that of memory, spread a matrix over programs.
namespace octile::ops {

// As a bound on the grid: none. With no loop, there are no addresses to keep from tile to tile.
inline constexpr int kProgramPerTile = 0;

struct Tiling {
  ir::Shape tile;
  int warps = 4;
  int programs = 1;  // a bound on the grid, for kernels that loop over tiles
  int occupancy = 0;

  [[nodiscard]] ir::KernelOptions options() const {
    return {.warps = warps, .occupancy = occupancy};
  }
};

// The interpreter pays for each operation, so it takes large tiles. Its grid does not follow the
// number of threads, and so neither do sums over programs.
Tiling interpreter_tiling(int columns);
// A tile no wider than `columns` needs, for a GPU.
Tiling block_tiling(const Target& target, int columns, ir::Shape tile, int warps);
// The tilings to try, on any target, for a kernel that streams along rows.
std::vector<Tiling> wide_tilings(const Target& target, int columns);
// Whole rows, for a GPU: about `per_thread` elements a thread, on at least `warps` warps.
Tiling row_tiling(const Target& target, int columns, int per_thread, int warps);

// One candidate for each distinct tiling.
std::vector<Candidate> tiled_candidates(const std::vector<Tiling>& tilings,
                                        const std::function<Plan(const Tiling&)>& build,
                                        std::string_view suffix = "");
// The same, for a plan that is the one kernel `build(problem, tiling)`.
std::vector<Candidate> kernel_candidates(auto build, const Problem auto& problem,
                                         const std::vector<Tiling>& tilings) {
  return tiled_candidates(tilings,
                          [=](const Tiling& tiling) { return plan_of(build(problem, tiling)); });
}

using TileBody = std::function<void(ir::Value row, ir::Value column)>;

// Sets a bounded grid in which each program keeps to one strip of columns, and returns the strip's
// first column.
ir::Value assign_strips(ir::Builder& k, const Tiling& tiling, ir::Value rows, int columns);
// The grid's second extent that this gives.
std::int64_t programs_per_strip(const Tiling& tiling, std::int64_t rows, int columns);
// Visits the first row of each of this program's tiles in its strip. They are consecutive, so that
// the grid as a whole sweeps the matrix from top to bottom.
void for_each_tile_in_strip(ir::Builder& k, const Tiling& tiling, ir::Value rows,
                            const std::function<void(ir::Value row)>& body);
// Visits this program's share of a matrix of any size, on any one-dimensional grid.
void for_each_tile(const ir::Global& matrix, ir::Shape tile, const TileBody& body);

}  // namespace octile::ops
