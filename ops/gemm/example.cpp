#include "octile/ops/gemm/example.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/mx/packed.h"
#include "octile/ops/sparse.h"
#include "octile/ops/tensor_layout.h"

namespace octile::ops {
namespace {

Extents gemm_extents(const GemmProblem& p, std::string_view name) {
  const auto for_each_group = [&](bool divided, Extents extents) {
    if (p.groups > 0 && divided) extents.insert(extents.begin(), p.groups);
    return extents;
  };
  if (name == "a") return p.a_transposed ? Extents{p.k, p.m} : Extents{p.m, p.k};
  if (name == "b_positions") return {position_words(p.k), p.n};
  if (name == "b" && p.b_sparse) return {p.n, kept_columns(p.k)};
  if (name == "b" && p.b_packed) return for_each_group(true, {p.n, packed_words(p.k)});
  if (name == "b_scales") return for_each_group(true, {packed_scale_words(p.b_packed, p.k), p.n});
  if (name == "b") {
    return for_each_group(!p.grouped_k, p.b_transposed ? Extents{p.k, p.n} : Extents{p.n, p.k});
  }
  if (name == "a_update") return {p.m, p.update_rank};
  if (name == "b_update") return {p.n, p.update_rank};
  if (name == "group_ends") return {p.groups};
  const std::int64_t width = p.n / p.epilogue.takes();
  if (name == "c") return for_each_group(p.grouped_k, {p.m, width * p.epilogue.gives()});
  if (name == "c_transposed") return {width * p.epilogue.gives(), p.m};
  for (const StepParameter& side : p.epilogue.parameters()) {
    if (side.name != name) continue;
    if (side.kind() != SideOperand::Kind::per_column) return {p.m, width * side.parts};
    return for_each_group(true, {width * side.parts});
  }
  if (name == "c_inverse_scale") return block_scale_extents(name, p.c_blocks, p.m, width);
  if (name == "a_inverse_scale") return QuantFormat{p.a, p.a_block()}.scale_extents(p.m, p.k);
  if (name != "b_inverse_scale") return {1};
  return for_each_group(p.b_block().is_2d() && !p.grouped_k,
                        QuantFormat{p.b, p.b_block()}.scale_extents(p.n, p.k));
}

std::vector<std::int32_t> random_positions(std::size_t count) {
  constexpr std::array<unsigned, 6> kPairs = {0x4, 0x8, 0x9, 0xC, 0xD, 0xE};
  std::minstd_rand engine;
  std::vector<std::int32_t> words(count, ir::kPositionFlip);
  for (std::int32_t& word : words) {
    for (auto draw = engine(), shift = 0UL; shift < 32; shift += 4, draw /= kPairs.size()) {
      word ^= static_cast<std::int32_t>(kPairs[draw % kPairs.size()] << shift);
    }
  }
  return words;
}

std::vector<std::int32_t> random_words(std::size_t count) {
  std::mt19937 engine;
  std::vector<std::int32_t> words(count);
  for (std::int32_t& word : words) word = static_cast<std::int32_t>(engine());
  return words;
}

}  // namespace

std::vector<std::int32_t> group_ends(const std::vector<double>& shares, std::int64_t total,
                                     int alignment) {
  std::vector<double> sums(shares.size());
  std::partial_sum(shares.begin(), shares.end(), sums.begin());
  const std::int64_t blocks = total / alignment;
  std::vector<std::int32_t> ends(shares.size());
  std::ranges::transform(sums, ends.begin(), [&](double sum) {
    return std::lround(blocks * (sum / sums.back())) * alignment;
  });
  return ends;
}

Example<GemmProblem> example(const GemmProblem& p) {
  require(p.m > 0 && p.n > 0 && p.k > 0, "a gemm needs m, n and k of at least 1");
  const int grouped = p.grouped_k ? p.k : p.m;
  require(p.groups == 0 || grouped % std::max(p.group_alignment, 1) == 0,
          "groups take multiples of {} tokens, and {} is none", p.group_alignment, grouped);
  GemmProblem bucketed = p;
  const bool is_weight_gradient = p.grouped_k || (p.output == f32 && (p.a_transposed || p.promote));
  int& tokens = is_weight_gradient ? bucketed.k : bucketed.m;
  tokens = is_weight_gradient ? token_bucket(tokens) : gemm_token_bucket(tokens);
  return {bucketed, [p](const ir::Parameter& tensor) { return gemm_extents(p, tensor.name); }};
}

ExampleData example_data(const GemmProblem& p, std::string_view name, const TensorLookup& tensor) {
  const auto count = static_cast<std::size_t>(element_count(tensor(name)));
  if (name == "b_positions") return {random_positions(count)};
  if (name == "b" && p.b_packed) return {random_words(count)};
  if (name == "b_scales") {
    const auto quarters = p.b_packed.scale == MxScale::e8m0 ? 0x7D7D7D7D : 0xA0A0A0A0;
    return {std::vector<std::int32_t>(count, quarters)};
  }
  if (name == "real_rows") return kNoPadding;
  if (name != "group_ends") return {};
  const int token_axis = p.grouped_k == p.a_transposed ? 0 : 1;
  return {group_ends(std::vector(count, 1.0), tensor("a").extents[token_axis], p.group_alignment)};
}

}  // namespace octile::ops
