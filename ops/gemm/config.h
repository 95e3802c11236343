#pragma once

#include <algorithm>
#include <bit>
#include <string>
#include <utility>

#include "octile/ops/gemm/gemm.h"

// Internal: the choices that make one GEMM kernel.
namespace octile::ops::gemm {

// Only a product's left operand can be sparse or come from registers, and only its right one
// narrow. For compressed weights or few tokens, the kernel therefore computes the transpose of `c`,
// and turns it back for the epilogue.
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

// What a row of the left operand takes for this much of K, with its positions or packed scales.
inline int left_bytes(const GemmProblem& p, int k) {
  if (p.b_packed) return k / 2 + k / p.b_packed.block;
  return p.b_sparse ? k / 2 * size_of(p.b) + k / 8 : k * size_of(p.a);
}

// The columns of the update's tiles, which fill a swizzled panel.
inline int update_columns(const GemmProblem& p) {
  constexpr unsigned kDepth = 16;  // of one product
  return p.update_rank == 0 ? 0 : std::max(std::bit_ceil<unsigned>(p.update_rank), kDepth);
}

enum class Multicast : std::uint8_t {
  none,
  a,  // a cluster of two takes neighbouring columns, and shares the left operand
  b,  // the other way round
};

// The columns of a chunk of FP8 results that fills a swizzled panel.
inline constexpr int kWideChunk = 128;
// The fewest, where the epilogue takes several chunks at a time.
inline constexpr int kNarrowestChunk = 32;

struct Config {
  Swap swap;
  ir::Shape tile;  // of the product, for one work tile
  int parts = 1;   // of the product, which share the tile's columns
  Pairing pairs;   // of the epilogue, which then takes two chunks at a time
  int tile_k = 0;  // how much of K one stage holds
  int stages = 1;
  int consumers = 1;
  bool ping_pong = false;
  bool lean_producer = false;  // for a consumer that needs every register
  Multicast multicast = Multicast::none;
  int splits = 1;                 // work tiles that share one tile's sum
  int band = 16;                  // rows of tiles that are walked together
  ir::Shape block;                // what one product covers
  bool overlapped = false;        // promotion adds one product while the next runs
  ir::Shape chunk;                // what the epilogue takes at a time, of each part
  bool narrow_chunk = false;      // it is half as wide as it could be, to leave room for a stage
  int staged_chunks = 1;          // how many of them may be on their way out
  bool shared_side = false;       // ping-pong consumers take turns with one buffer of side inputs
  int prefetch_distance = 0;      // steps of `b` that are fetched while the kernel before ends
  bool block_scaled_mma = false;  // see ir::Kernel

  // What the tile holds of each part.
  [[nodiscard]] ir::Shape part() const { return {tile.rows, tile.columns / parts}; }
  // What one consumer computes.
  [[nodiscard]] ir::Shape share() const {
    return {ping_pong ? tile.rows : tile.rows / consumers, tile.columns};
  }
  // What one run of the epilogue covers of a part.
  [[nodiscard]] int run_size() const { return chunk.size() * (pairs ? 2 : 1); }
  // How many times it runs on a share.
  [[nodiscard]] int chunks() const { return share().size() / parts / run_size(); }
  // Whether it has blocks one above the other.
  [[nodiscard]] bool stacks_blocks() const { return share().rows > block.rows; }
  [[nodiscard]] int side_stages() const { return ping_pong && !shared_side ? consumers : 1; }
  // In tiles.
  [[nodiscard]] ir::Shape cluster() const {
    return {multicast == Multicast::b ? 2 : 1, multicast == Multicast::a ? 2 : 1};
  }
  [[nodiscard]] std::string name() const;
};

Plan build(const GemmProblem& problem, const Config& config, const Target& target);

}  // namespace octile::ops::gemm
