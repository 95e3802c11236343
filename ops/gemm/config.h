#pragma once

#include <string>

#include "octile/ops/gemm/gemm.h"

// Internal: the choices that make one GEMM kernel.
namespace octile::ops::gemm {

enum class Multicast : std::uint8_t {
  none,
  a,  // a cluster of two takes neighbouring columns, and shares the rows of `a`
  b,  // the other way round
};

struct Config {
  ir::Shape tile;  // of `c`, for one job
  int depth = 0;   // terms of the sum in one stage
  int stages = 1;
  int consumers = 1;
  bool ping_pong = false;
  Multicast multicast = Multicast::none;
  int splits = 1;           // jobs that share one tile's sum
  int band = 16;            // rows of tiles that are walked together
  ir::Shape block;          // what one product covers
  bool overlapped = false;  // promotion adds one product while the next runs
  ir::Shape chunk;          // what the epilogue takes at a time
  int staged_chunks = 1;    // how many of them may be on their way out

  // What one consumer computes.
  [[nodiscard]] ir::Shape share() const {
    return {ping_pong ? tile.rows : tile.rows / consumers, tile.columns};
  }
  // In tiles.
  [[nodiscard]] ir::Shape cluster() const {
    return {multicast == Multicast::b ? 2 : 1, multicast == Multicast::a ? 2 : 1};
  }
  [[nodiscard]] std::string name() const;
};

Plan build(const GemmProblem& problem, const Config& config, const Target& target);

}  // namespace octile::ops::gemm
