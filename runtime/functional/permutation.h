#pragma once

#include <cstdint>

#include "octile/runtime/tensor/context.h"
#include "octile/runtime/tensor/quantized.h"

// Moves tokens into groups of rows, one group for each expert, and back. docs/experts.md has
// examples.
namespace octile {

// Which token goes to which rows. Groups come in order of expert, and each in order of token. All
// of it is i32 and stays on the device.
struct Permutation {
  Tensor rows;        // [tokens, choices]: each token's rows, then -1s
  Tensor sources;     // [size]: token * choices + choice, or -1 for a row that holds no token
  Tensor counts;      // [groups]: the tokens in each group
  Tensor group_ends;  // [groups]: where each ends, padding included

  [[nodiscard]] std::int64_t tokens() const { return rows.extent(0); }
  [[nodiscard]] int choices() const { return static_cast<int>(rows.extent(1)); }
  [[nodiscard]] std::int64_t size() const { return sources.extent(0); }
};

struct PermutationOptions {
  int alignment = 1;       // each group is padded to a multiple of this many rows
  std::int64_t size = -1;  // of the permuted matrix; by default, enough for any routing
  // Waits for the device, and rejects a bad map or too small a size. Without it nothing waits, so
  // the work can be captured, and whatever is out of range or does not fit is dropped.
  bool check = true;
};

// The rows that any routing of `pairs` choices among `groups` fits in.
std::int64_t most_permuted_rows(std::int64_t pairs, int groups, int alignment);

// `ids` is i32 [tokens, choices]: experts, or -1 for none.
Permutation route_by_index(const Context& context, const Tensor& ids, int experts,
                           const PermutationOptions& options = {});
// `mask` is bool or i32 [tokens, experts]. Each expert counts as a choice.
Permutation route_by_mask(const Context& context, const Tensor& mask,
                          const PermutationOptions& options = {});
// Cuts `tokens` rows into chunks of `sizes`, and makes chunk order[j] group j; both are i32
// [chunks]. With no `order` it only pads. Rows after the last chunk stay in place, or if it pads
// are dropped.
Permutation sort_chunks(const Context& context, std::int64_t tokens, const Tensor& sizes,
                        const Tensor& order, const PermutationOptions& options = {});

// Throughout, `probabilities` is f32 [tokens, choices], and a row that holds no token is zero.

// Copies each row of `x` [tokens, width] to its rows of `y` [size, width], times its probability if
// those are given. An FP8 `y` is quantised on the way, in any format.
void permute(const Context& context, const Permutation& permutation, const Tensor& x,
             const Destination& y, const Tensor& probabilities = {});
Tensor permute(const Context& context, const Permutation& permutation, const Tensor& x,
               const Tensor& probabilities = {});
// Moves FP8 rows as they are. Inverse scales for blocks, [width / 128, tokens], move with them.
QuantizedTensor permute(const Context& context, const Permutation& permutation,
                        const QuantizedTensor& x);

// Adds up each token's rows of `x` [size, width] in f32, weighted if `probabilities` are given, and
// `residual` [tokens, width] if that is. Each of permute and unpermute is the other's backward.
Tensor unpermute(const Context& context, const Permutation& permutation, const Tensor& x,
                 const Tensor& probabilities = {}, const Tensor& residual = {});
Tensor unpermute(const Context& context, const Permutation& permutation, const QuantizedTensor& x,
                 DType output, const Tensor& probabilities = {});

// The gradient of the probabilities in either direction: the dot product of each row of `by_token`
// [tokens, width] with each of its rows of `by_row` [size, width]. For unpermute, those are the
// result's gradient and `x`.
Tensor probability_gradient(const Context& context, const Permutation& permutation,
                            const Tensor& by_token, const Tensor& by_row);

// Each row's probability, f32 [size], and back again. Each is the other's backward.
Tensor permute_probabilities(const Context& context, const Permutation& permutation,
                             const Tensor& probabilities);
Tensor unpermute_probabilities(const Context& context, const Permutation& permutation,
                               const Tensor& by_row);

}  // namespace octile
