#pragma once

#include "octile/ops/plan.h"

namespace octile::ops {

// Keeps the two largest magnitudes of each four along a row of `x` [rows, columns], the earlier of
// equal ones. A last group that is short counts as padded with zeros. Writes
//   values     [rows, 2 * ceil(columns / 4)]
//   positions  i32 [ceil(columns / 32), rows], in the form that ir::Mma describes
struct CompressSparse {
  static constexpr std::string_view kName = "compress_sparse";

  DType element = e4m3;

  void fields(auto&& f) { f("element", element); }
};

// The columns of `values`, and the rows of `positions`.
std::int64_t kept_columns(std::int64_t columns);
std::int64_t position_words(std::int64_t columns);

std::vector<Candidate> candidates(const CompressSparse& problem, const Target& target);

}  // namespace octile::ops
