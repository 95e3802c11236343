#pragma once

#include "octile/compiler/ir/builder.h"
#include "octile/ops/mx/format.h"
#include "octile/ops/plan.h"

// FP4 matrices in the order in which a GEMM widens them: each thread then finds the elements that
// its tensor cores need in its own registers.
namespace octile::ops {

// A row is padded to whole chunks. Each 16 u16 words in it hold 4 fragments of 16 columns: word j
// has column j of each, with its bits placed so that a shift and a mask make a BF16 number of them.
inline constexpr int kFragmentColumns = 16, kElementsPerWord = 4;
inline constexpr int kPackedChunk = 128;

constexpr std::int64_t packed_words(std::int64_t columns) {
  return (columns + kPackedChunk - 1) / kPackedChunk * (kPackedChunk / kElementsPerWord);
}
constexpr std::int64_t packed_scale_words(const MxFormat& format, std::int64_t columns) {
  return packed_words(columns) * kElementsPerWord / format.block / size_of(i32);
}

// Takes the `codes` and `scales` that an MxCast along rows gives, and writes
//   packed         u16 [rows, packed_words]
//   packed_scales  i32 [packed_scale_words, rows], the first of each four in the lowest byte
struct PackFp4 {
  static constexpr std::string_view kName = "pack_fp4";

  MxFormat format = kNvfp4;

  void fields(auto&& f) { f("format", format); }
};

std::vector<Candidate> candidates(const PackFp4& problem, const Target& target);

// Gives `use` each fragment of a chunk, bf16 [rows, kFragmentColumns], with its first column.
// `words` is the chunk, and `scales` its words of scales, [rows, packed_scale_words].
void widen_chunk(const MxFormat& format, const ir::SharedTile& words, const ir::SharedTile& scales,
                 const std::function<void(int column, ir::Value fragment)>& use);
// The power of two by which those fragments fall short of their elements times their scales.
float widening_factor(const MxFormat& format);

}  // namespace octile::ops
