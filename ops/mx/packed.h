#pragma once

#include <span>

#include "octile/compiler/ir/builder.h"
#include "octile/ops/mx/format.h"
#include "octile/ops/plan.h"

// FP4 matrices in the order in which a GEMM widens them: each thread then finds the elements that
// its tensor cores need in its own registers.
namespace octile::ops {

// A row is padded to whole chunks, each of 8 fragments of 16 columns. Word j of a chunk has column
// j of every fragment, the first fragment's in its lowest 4 bits.
inline constexpr int kFragmentColumns = 16, kElementsPerWord = 8;
inline constexpr int kPackedChunk = kFragmentColumns * kElementsPerWord;

constexpr std::int64_t packed_words(std::int64_t columns) {
  return (columns + kPackedChunk - 1) / kPackedChunk * kFragmentColumns;
}
constexpr std::int64_t packed_scale_words(const MxFormat& format, std::int64_t columns) {
  return packed_words(columns) * kElementsPerWord / format.block / size_of(i32);
}

// Takes the `codes` and `scales` that an MxCast along rows gives, and writes
//   packed         i32 [rows, packed_words]
//   packed_scales  i32 [packed_scale_words, rows], the first of each four in the lowest byte
struct PackFp4 {
  static constexpr std::string_view kName = "pack_fp4";

  MxFormat format = kNvfp4;

  void fields(auto&& f) { f("format", format); }
};

std::vector<Candidate> candidates(const PackFp4& problem, const Target& target);

// Gives `use` each fragment of a chunk, bf16 [rows, kFragmentColumns], with its first column.
// `words` is the chunk, and `scales` its words of scales, each [rows, 1].
void widen_chunk(const MxFormat& format, ir::Value words, std::span<const ir::Value> scales,
                 const std::function<void(int column, ir::Value fragment)>& use);
// The power of two by which those fragments fall short of their elements times their scales.
float widening_factor(const MxFormat& format);

}  // namespace octile::ops
