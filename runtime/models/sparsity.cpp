#include "octile/runtime/models/sparsity.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "octile/compiler/support/error.h"

namespace octile::models {
namespace {

constexpr int kGroup = 4, kPositionBits = 2, kPositionsPerWord = 16;

// The position of kept element `index` of a row.
int position_at(const std::uint32_t* row, std::int64_t index) {
  return row[index / kPositionsPerWord] >> (index % kPositionsPerWord * kPositionBits) & 3;
}

}  // namespace

std::vector<std::string> sparse_linears(const ModelSpec& model,
                                        const std::vector<std::string>& patterns) {
  for (const std::string& pattern : patterns) {
    require(!model.linears({pattern}).empty(),
            "the pattern '{}' matches no layer that can be pruned; the names are "
            "blocks.N.attention.qkv, blocks.N.attention.projection, blocks.N.mlp.fc1 and "
            "blocks.N.mlp.fc2, with N below {}",
            pattern, model.blocks.size());
  }
  std::vector<std::string> names;
  for (const auto& [name, inputs, experts] : model.linears(patterns)) {
    require(experts == 0,
            "{} belongs to a mixture of experts, which cannot be pruned; choose '*.attention'",
            name);
    require(inputs % kGroup == 0, "{} has {} inputs, and 2:4 sparsity needs a multiple of 4", name,
            inputs);
    names.push_back(name);
  }
  return names;
}

std::vector<std::byte> sparse_mask(const HostTensor& matrix) {
  const std::vector<float> values = matrix.values();
  // As bits, magnitudes keep their order, and a NaN has a place in it.
  const auto size = [&](std::size_t at) { return std::bit_cast<unsigned>(std::abs(values[at])); };
  std::vector<std::byte> mask(values.size());
  for (std::size_t first = 0; first < values.size(); first += kGroup) {
    for (int i = 0; i < kGroup; ++i) {
      int ahead = 0;
      for (int j = 0; j < kGroup; ++j) ahead += size(first + j) + (j < i ? 1 : 0) > size(first + i);
      mask[first + i] = std::byte{ahead < 2};
    }
  }
  return mask;
}

HostTensor pruned(HostTensor matrix) {
  const std::vector<std::byte> mask = sparse_mask(matrix);
  const int width = size_of(matrix.element);
  for (std::size_t at = 0; at < mask.size(); ++at) {
    if (mask[at] == std::byte{0}) std::fill_n(&matrix.bytes[at * width], width, std::byte{0});
  }
  return matrix;
}

PackedMatrix pack(const HostTensor& matrix) {
  const std::int64_t rows = matrix.extents[0], columns = matrix.extents[1];
  const int width = size_of(matrix.element);
  const std::vector<std::byte> mask = sparse_mask(matrix);
  PackedMatrix packed{{matrix.element,
                       {rows, columns / 2},
                       std::vector<std::byte>(matrix.bytes.size() / 2),
                       matrix.inverse_scale},
                      std::vector<std::uint32_t>(rows * position_words(columns))};
  std::byte* kept = packed.kept.bytes.data();
  for (std::int64_t row = 0; row < rows; ++row) {
    std::uint32_t* words = &packed.positions[row * position_words(columns)];
    for (std::int64_t column = 0, index = 0; column < columns; ++column) {
      if (mask[row * columns + column] == std::byte{0}) continue;
      kept = std::copy_n(&matrix.bytes[(row * columns + column) * width], width, kept);
      words[index / kPositionsPerWord] |= column % kGroup
                                          << (index % kPositionsPerWord * kPositionBits);
      ++index;
    }
  }
  return packed;
}

HostTensor unpack(const PackedMatrix& packed, const std::string& source) {
  const HostTensor& kept = packed.kept;
  const std::int64_t rows = kept.extents[0], columns = 2 * kept.extents[1];
  const int width = size_of(kept.element);
  HostTensor matrix{kept.element,
                    {rows, columns},
                    std::vector<std::byte>(2 * kept.bytes.size()),
                    kept.inverse_scale};
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::uint32_t* words = &packed.positions[row * position_words(columns)];
    for (std::int64_t index = 0; index < columns / 2; ++index) {
      if (index % 2 == 1 && position_at(words, index) <= position_at(words, index - 1)) {
        reject("{} is damaged: a pair of positions in row {} does not rise", source, row);
      }
      const std::int64_t column = index / 2 * kGroup + position_at(words, index);
      std::copy_n(&kept.bytes[(row * columns / 2 + index) * width], width,
                  &matrix.bytes[(row * columns + column) * width]);
    }
  }
  return matrix;
}

}  // namespace octile::models
