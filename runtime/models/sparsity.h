#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "octile/runtime/models/model_spec.h"
#include "octile/runtime/models/weights.h"

// 2:4 sparsity: of each four neighbours in a row, only the two of the largest magnitude are kept.
// Of equal ones, the earlier is.
namespace octile::models {

// The Linears that the patterns choose. Rejects a pattern that chooses none, and a Linear that
// cannot be pruned.
std::vector<std::string> sparse_linears(const ModelSpec& model,
                                        const std::vector<std::string>& patterns);

// A byte for each element: 1 if it is kept.
std::vector<std::byte> sparse_mask(const HostTensor& matrix);
// With zeros for the others.
HostTensor pruned(HostTensor matrix);

struct PackedMatrix {
  HostTensor kept;  // [rows, columns / 2]
  // [rows, position_words(columns)]. From its lowest bits up, a word has two bits for each of 16
  // kept elements: its place among its four.
  std::vector<std::uint32_t> positions;
};

constexpr std::int64_t position_words(std::int64_t columns) { return (columns + 31) / 32; }

PackedMatrix pack(const HostTensor& matrix);
// Rejects, naming `source`, a pair of positions that do not rise.
HostTensor unpack(const PackedMatrix& packed, const std::string& source);

}  // namespace octile::models
