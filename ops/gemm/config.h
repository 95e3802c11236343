#pragma once

#include <string>
#include <utility>

#include "octile/ops/gemm/gemm.h"

// Internal: the choices that make one GEMM kernel.
namespace octile::ops::gemm {

// Only a product's left factor can be sparse, and only its right one narrow. For sparse weights or
// few tokens, the kernel therefore computes the transpose of `c`, and turns it back for the
// epilogue.
struct Swap {
  [[nodiscard]] ir::Shape operator()(ir::Shape shape) const {
    return is_needed ? shape.transposed() : shape;
  }
  template <class T>
  [[nodiscard]] std::pair<T, T> operator()(const T& first, const T& second) const {
    return is_needed ? std::pair{second, first} : std::pair{first, second};
  }

  bool is_needed = false;
};

// What a row of the left factor takes for this many terms, with the positions of a sparse one.
constexpr int left_bytes(const GemmProblem& p, int terms) {
  return p.b_sparse ? terms / 2 * size_of(p.b) + terms / 8 : terms * size_of(p.a);
}

enum class Multicast : std::uint8_t {
  none,
  a,  // a cluster of two takes neighbouring columns, and shares the left factor
  b,  // the other way round
};

// The columns of a chunk of FP8 results that fills a swizzled panel.
inline constexpr int kWideChunk = 128;

struct Config {
  Swap swap;
  ir::Shape tile;  // of the product, for one job
  int depth = 0;   // terms of the sum in one stage
  int stages = 1;
  int consumers = 1;
  bool ping_pong = false;
  bool lean_producer = false;  // for a consumer that needs every register
  Multicast multicast = Multicast::none;
  int splits = 1;             // jobs that share one tile's sum
  int band = 16;              // rows of tiles that are walked together
  ir::Shape block;            // what one product covers
  bool overlapped = false;    // promotion adds one product while the next runs
  ir::Shape chunk;            // what the epilogue takes at a time
  int staged_chunks = 1;      // how many of them may be on their way out
  int prefetch_distance = 0;  // steps of `b` that are fetched while the kernel before ends

  // What one consumer computes.
  [[nodiscard]] ir::Shape share() const {
    return {ping_pong ? tile.rows : tile.rows / consumers, tile.columns};
  }
  // Whether that has blocks one above the other.
  [[nodiscard]] bool stacks_blocks() const { return share().rows > block.rows; }
  // In tiles.
  [[nodiscard]] ir::Shape cluster() const {
    return {multicast == Multicast::b ? 2 : 1, multicast == Multicast::a ? 2 : 1};
  }
  [[nodiscard]] std::string name() const;
};

Plan build(const GemmProblem& problem, const Config& config, const Target& target);

}  // namespace octile::ops::gemm
