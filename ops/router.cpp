#include "octile/ops/router.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/tiling.h"

namespace octile::ops {
namespace {

using namespace ir;

// Zero outside the logits.
Value softmax(const Global& logits, Value row, Shape tile, int experts) {
  Builder& k = logits.builder();
  const Value scores = select(k.column_indices(tile.columns) < experts, logits.load({row, 0}, tile),
                              std::numeric_limits<float>::lowest());
  const Value weights = exp(scores - max(scores, 1));
  return select(row + k.row_indices(tile.rows) < logits.extent(0),
                weights * reciprocal(sum(weights, 1)), 0.0F);
}

Value token_weights(Builder& k, Value row, int rows) {
  return k.input("weights", f32, {dynamic}, size_of(f32))
      .load({row + k.row_indices(rows)}, {rows, 1});
}

// Each program leaves its rows' counts of choices and sums of probabilities in `partials`.
Kernel choose_kernel(const RouterShape& p, const Tiling& tiling) {
  const Shape tile = tiling.tile;
  Builder k("router_choose", tiling.options());
  const Global logits = k.input("logits", f32, {dynamic, p.experts});
  const Global ids = k.output("ids", i32, {dynamic, p.top_k});
  const Global chosen = k.output("probabilities", f32, {dynamic, p.top_k});
  const Global partials = k.output("partials", f32, {2, dynamic, p.experts});
  k.grid(partials.extent(1));

  const Value row = k.program_id(0) * tile.rows;
  const Value expert = k.column_indices(tile.columns);
  const Value probabilities = softmax(logits, row, tile, p.experts);
  // A NaN ranks as zero, so that ids are distinct and in range whatever the logits are.
  const Variable rank = k.variable(select(probabilities >= 0.0F, probabilities, 0.0F));
  const Variable choices = k.variable(k.full({f32, {tile.rows, p.top_k}}, 0.0F));
  const Value choice_of_column = k.column_indices(p.top_k);
  k.loop(0, p.top_k, 1, [&](Value choice) {
    const Value id = min(select(rank == max(rank, 1), expert, p.experts), 1);
    ids.store({row, choice}, id);
    choices.set(select(choice_of_column == choice,
                       sum(select(expert == id, probabilities, 0.0F), 1), choices));
    rank.set(select(expert == id, -1.0F, rank));
  });
  chosen.store({row, 0}, p.normalize ? choices / sum(choices, 1) : choices.get());
  const Value is_choice = (rank < 0.0F) & (row + k.row_indices(tile.rows) < logits.extent(0));
  const Value weight = p.weighted ? token_weights(k, row, tile.rows) : k.constant(1.0F);
  partials.store({0, k.program_id(0), 0}, sum(select(is_choice, weight, 0.0F), 0));
  partials.store({1, k.program_id(0), 0}, sum(probabilities * weight, 0));
  return k.finish();
}

Kernel balance_kernel(const RouterShape& p, const Tiling& tiling) {
  const Shape tile = tiling.tile;
  Builder k("router_balance", tiling.options());
  const Global partials = k.input("partials", f32, {2, dynamic, p.experts});
  const Value tokens =
      cast(f32, maximum(k.input("logits", f32, {dynamic, p.experts}).extent(0), 1));
  k.grid(1);

  const auto per_token = [&](int which) {
    const Variable sums = k.variable(k.full({f32, tile}, 0.0F));
    k.loop(0, partials.extent(1), tile.rows,
           [&](Value row) { sums.set(sums + partials.load({which, row, 0}, tile)); });
    return p.weighted ? sum(sums, 0) : sum(sums, 0) / tokens;
  };
  const Value choices = per_token(0);
  const Value shares = p.weighted
                           ? choices / maximum(sum(choices, 1), std::numeric_limits<float>::min())
                           : choices / static_cast<float>(p.top_k);
  k.output("shares", f32, {p.experts}).store({0}, shares);
  k.output("balance", f32, {1})
      .store({0}, sum(shares * per_token(1)) * static_cast<float>(p.experts));
  return k.finish();
}

Kernel backward_kernel(const RouterBackward& p, const Tiling& tiling) {
  const Shape tile = tiling.tile;
  Builder k("router_backward", tiling.options());
  const Global logits = k.input("logits", f32, {dynamic, p.experts});
  const Global ids = k.input("ids", i32, {dynamic, p.top_k});
  const Global d_chosen = k.input("d_probabilities", f32, {dynamic, p.top_k});
  const Global shares = k.input("shares", f32, {p.experts});
  const Value d_balance = k.scalar("d_balance", f32);
  const Global d_logits = k.output("d_logits", p.element, {dynamic, p.experts});
  k.grid(ceil_div(logits.extent(0), tile.rows));

  const Value row = k.program_id(0) * tile.rows;
  const Value d_mean = d_balance * static_cast<float>(p.experts);
  const Value per_share =
      p.weighted ? d_mean * token_weights(k, row, tile.rows) : d_mean / cast(f32, logits.extent(0));
  const Variable of_chosen = k.variable(k.full({f32, tile}, 0.0F));
  const Variable is_chosen = k.variable(k.full({f32, tile}, 0.0F));
  k.loop(0, p.top_k, 1, [&](Value choice) {
    const Value is_this = k.column_indices(tile.columns) == ids.load({row, choice}, {tile.rows, 1});
    of_chosen.set(select(is_this, d_chosen.load({row, choice}, {tile.rows, 1}), of_chosen));
    is_chosen.set(select(is_this, 1.0F, is_chosen));
  });

  const Value probabilities = softmax(logits, row, tile, p.experts);
  Value gradient = of_chosen.get();
  if (p.normalize) {
    const Value total = sum(probabilities * is_chosen, 1);
    gradient = is_chosen * (gradient - sum(probabilities * gradient, 1) / total) / total;
  }
  gradient = gradient + shares.load({0}, {1, tile.columns}) * per_share;
  d_logits.store({row, 0},
                 cast(p.element, probabilities * (gradient - sum(probabilities * gradient, 1))));
  return k.finish();
}

Tiling choose_tiling(const RouterShape& p) {
  validate(p);
  const int columns = std::max(static_cast<int>(std::bit_ceil<unsigned>(p.experts)), 4);
  return {{std::clamp(2048 / columns, 4, 128), columns}};
}

}  // namespace

void validate(const RouterShape& shape) {
  constexpr int kMostExperts = 1024;
  require(shape.experts >= 1 && shape.experts <= kMostExperts,
          "the number of experts must be from 1 to {}, not {}", kMostExperts, shape.experts);
  require(shape.top_k >= 1 && shape.top_k <= shape.experts,
          "each token must go to between 1 and all {} of the experts, not {}", shape.experts,
          shape.top_k);
}

std::vector<Candidate> candidates(const RouterForward& problem, const Target& /*target*/) {
  return tiled_candidates({choose_tiling(problem)}, [problem](const Tiling& tiling) {
    const auto extents = [=](std::span<const Argument> arguments) {
      const std::int64_t tokens = tensor_argument(arguments, "logits").extents[0];
      return std::vector<std::int64_t>{2, ceil_div(tokens, tiling.tile.rows), problem.experts};
    };
    return Plan{{choose_kernel(problem, tiling), balance_kernel(problem, tiling)},
                {{"partials", f32, extents}}};
  });
}

std::vector<Candidate> candidates(const RouterBackward& problem, const Target& /*target*/) {
  require_float_matrix(RouterBackward::kName, problem.experts, problem.element);
  return kernel_candidates(backward_kernel, problem, {choose_tiling(problem)});
}

}  // namespace octile::ops
