#include "octile/runtime/functional/permutation.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/gemm/gemm.h"
#include "octile/ops/permutation/permutation.h"
#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/functional/operands.h"

namespace octile {
namespace {

using Extents = std::vector<std::int64_t>;

// Kernels mask what lies outside each tensor, so a mismatch would pass silently.
void require_extents(std::string_view name, const Tensor& tensor, const Extents& extents) {
  require(std::ranges::equal(tensor.extents(), extents), "{} is [{}] where [{}] is needed", name,
          fmt::join(tensor.extents(), ", "), fmt::join(extents, ", "));
}

int width_of(std::string_view name, const Tensor& matrix, std::int64_t rows) {
  const int width = columns_of(matrix, name);
  require_extents(name, matrix, {rows, width});
  return width;
}

// Allocates a permutation, and has one of the ops that make them fill it.
class Draft {
 public:
  Draft(const Context& context, std::int64_t tokens, int choices, int groups,
        const PermutationOptions& options)
      : context_(context), options_(options) {
    require(options.alignment >= 1, "groups cannot be aligned to {} rows", options.alignment);
    require(options.size >= -1, "a permuted matrix cannot have {} rows", options.size);
    require(!options.check || !context.stream().is_capturing(),
            "a permutation cannot be checked while a graph is captured; turn `check` off");
    const std::int64_t most = most_permuted_rows(tokens * choices, groups, options.alignment);
    require(std::in_range<std::int32_t>(std::max(most, options.size)),
            "{} tokens of {} choices may need over 2^31 rows; permute fewer at a time", tokens,
            choices);
    result_ = {.rows = context.empty(i32, {tokens, choices}),
               .sources = context.empty(i32, {options.size < 0 ? most : options.size}),
               .counts = context.empty(i32, {groups}),
               .group_ends = context.empty(i32, {groups})};
  }

  // `explain` words the complaint about an entry of the map.
  Permutation fill(const ops::Problem auto& problem, std::vector<Named> arguments,
                   const std::function<std::string(int entry)>& explain) const {
    const Tensor status = context_.zeros(i32, {ops::kPermutationStatusSize});
    arguments.insert(arguments.end(), {{"rows", result_.rows},
                                       {"sources", result_.sources},
                                       {"counts", result_.counts},
                                       {"group_ends", result_.group_ends},
                                       {"status", status}});
    context_.run(problem, arguments);
    if (!options_.check) return result_;

    const std::vector<std::int32_t> found = context_.read_integers(status);
    if (found[ops::kBadEntry] != 0) reject("{}", explain(found[ops::kBadEntry] - 1));
    require(found[ops::kRowsNeeded] <= result_.size(),
            "the permutation needs {} rows, but its size is {}", found[ops::kRowsNeeded],
            result_.size());
    return result_;
  }

 private:
  const Context& context_;
  PermutationOptions options_;
  Permutation result_;
};

Permutation route(const Context& context, const ops::Route& problem, const Tensor& routing,
                  const PermutationOptions& options) {
  const auto explain = [&](int token) {
    return fmt::format("token {} is routed to [{}], but an expert's id is from 0 to {}, or -1",
                       token, fmt::join(context.read_integers(routing.slice(0, token, 1)), ", "),
                       problem.experts - 1);
  };
  return Draft(context, routing.extent(0), problem.choices, problem.experts, options)
      .fill(problem, {{"routing", routing}}, explain);
}

ops::RowMove row_move(const Permutation& permutation, const Tensor& x, std::int64_t rows,
                      DType output, const Tensor& probabilities) {
  if (probabilities) {
    require_extents("probabilities", probabilities, {permutation.tokens(), permutation.choices()});
  }
  return {.width = width_of("x", x, rows),
          .choices = permutation.choices(),
          .input = x.element(),
          .output = output,
          .weighted = static_cast<bool>(probabilities)};
}

std::vector<Named> following(const Permutation& permutation, std::vector<Named> arguments) {
  arguments.insert(arguments.end(), {{"rows", permutation.rows}, {"sources", permutation.sources}});
  return arguments;
}

bool has_block_scales(const QuantizedTensor& x) {
  if (x.inverse_scale.rank() != 2) return false;
  require_extents("the inverse scale", x.inverse_scale,
                  QuantFormat{x.element(), k1x128}.scale_extents(x.rows(), x.columns()));
  return true;
}

Tensor sum_rows(const Context& context, const Permutation& permutation, const QuantizedTensor& x,
                DType output, const Tensor& probabilities, const Tensor& residual) {
  const ops::Unpermute problem{
      row_move(permutation, x.data, permutation.size(), output, probabilities), has_block_scales(x),
      static_cast<bool>(residual)};
  if (residual) require_extents("residual", residual, {permutation.tokens(), problem.width});
  Tensor y = context.empty(output, {permutation.tokens(), problem.width});
  context.run(problem, following(permutation, {{"x", x.data},
                                               {"x_inverse_scale", x.inverse_scale},
                                               {"probabilities", probabilities},
                                               {"residual", residual},
                                               {"y", y}}));
  return y;
}

}  // namespace

std::int64_t most_permuted_rows(std::int64_t pairs, int groups, int alignment) {
  const std::int64_t padding = std::min<std::int64_t>(groups, pairs) * (alignment - 1);
  return (pairs + padding) / alignment * alignment;
}

Permutation route_by_index(const Context& context, const Tensor& ids, int experts,
                           const PermutationOptions& options) {
  require(experts >= 1, "tokens cannot be routed to {} experts", experts);
  return route(context, {experts, columns_of(ids, "ids"), options.alignment, false, ids.element()},
               ids, options);
}

Permutation route_by_mask(const Context& context, const Tensor& mask,
                          const PermutationOptions& options) {
  const int experts = columns_of(mask, "mask");
  return route(context, {experts, experts, options.alignment, true, mask.element()}, mask, options);
}

Permutation sort_chunks(const Context& context, std::int64_t tokens, const Tensor& sizes,
                        const Tensor& order, const PermutationOptions& options) {
  require(sizes.rank() == 1, "the chunks' sizes must be a vector, but have {} axes", sizes.rank());
  require(tokens >= 0, "{} rows cannot be cut into chunks", tokens);
  const ops::SortChunks problem{static_cast<int>(sizes.size()), options.alignment,
                                static_cast<bool>(order)};
  const auto explain = [&](int entry) {
    return fmt::format(
        "entry {} of the chunks' sizes or order is wrong: sizes are not negative and add "
        "up to at most {}, and the order names each chunk once",
        entry, tokens);
  };
  return Draft(context, tokens, 1, problem.chunks, options)
      .fill(problem, {{"sizes", sizes}, {"order", order}}, explain);
}

void permute(const Context& context, const Permutation& permutation, const Tensor& x,
             const Destination& y, const Tensor& probabilities) {
  const bool transposes = y.tensor.transposed && !is_fp8(x.element());
  const ops::Permute problem{
      row_move(permutation, x, permutation.tokens(), y.tensor.element(), probabilities),
      block_scaling(y), !transposes || y.tensor.data, transposes};
  const Extents extents = {permutation.size(), problem.width};
  Destination to = y;
  if (problem.plain_copy) {
    if (!to.tensor.data) to.tensor.data = context.empty(problem.output, extents);
    require_extents("y", to.tensor.data, extents);
  }
  if (y.tensor.transposed) {
    require_extents("y's transposed copy", y.tensor.transposed, {extents[1], extents[0]});
  }
  context.run(
      problem,
      with_output(following(permutation, {{"x", x}, {"probabilities", probabilities}}), to));
  if (y.tensor.transposed && !transposes) transpose(context, to.tensor.data, y.tensor.transposed);
}

Tensor permute(const Context& context, const Permutation& permutation, const Tensor& x,
               const Tensor& probabilities) {
  Tensor y = context.empty(x.element(), {permutation.size(), columns_of(x, "x")});
  permute(context, permutation, x, into(y), probabilities);
  return y;
}

QuantizedTensor permute(const Context& context, const Permutation& permutation,
                        const QuantizedTensor& x) {
  QuantizedTensor y{.data = permute(context, permutation, x.data),
                    .inverse_scale = x.inverse_scale,
                    .granularity = x.granularity,
                    .scale_type = x.scale_type};
  if (!has_block_scales(x)) return y;
  y.inverse_scale = context.empty(f32, {x.inverse_scale.extent(0), permutation.size()});
  context.run(ops::PermuteScales{permutation.choices()},
              following(permutation, {{"x", x.inverse_scale}, {"y", y.inverse_scale}}));
  return y;
}

Tensor unpermute(const Context& context, const Permutation& permutation, const Tensor& x,
                 const Tensor& probabilities, const Tensor& residual) {
  return sum_rows(context, permutation, {.data = x}, x.element(), probabilities, residual);
}

Tensor unpermute(const Context& context, const Permutation& permutation, const QuantizedTensor& x,
                 DType output, const Tensor& probabilities) {
  return sum_rows(context, permutation, x, output, probabilities, {});
}

Tensor probability_gradient(const Context& context, const Permutation& permutation,
                            const Tensor& by_token, const Tensor& by_row) {
  const int width = width_of("by_token", by_token, permutation.tokens());
  require_extents("by_row", by_row, {permutation.size(), width});
  Tensor gradient = context.zeros(f32, {permutation.tokens(), permutation.choices()});
  context.run(
      ops::ProbabilityGradient{width, permutation.choices(), by_token.element()},
      following(permutation,
                {{"by_token", by_token}, {"by_row", by_row}, {"d_probabilities", gradient}}));
  return gradient;
}

Tensor permute_probabilities(const Context& context, const Permutation& permutation,
                             const Tensor& probabilities) {
  require_extents("probabilities", probabilities, {permutation.tokens(), permutation.choices()});
  Tensor by_row = context.empty(f32, {permutation.size()});
  context.run(ops::PermuteProbabilities{},
              following(permutation, {{"probabilities", probabilities}, {"by_row", by_row}}));
  return by_row;
}

Tensor unpermute_probabilities(const Context& context, const Permutation& permutation,
                               const Tensor& by_row) {
  require_extents("by_row", by_row, {permutation.size()});
  Tensor probabilities = context.zeros(f32, {permutation.tokens(), permutation.choices()});
  context.run(ops::PermuteProbabilities{.backward = true},
              following(permutation, {{"probabilities", probabilities}, {"by_row", by_row}}));
  return probabilities;
}

}  // namespace octile
