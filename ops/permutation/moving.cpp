// The ops that follow a permutation. Those on whole rows go token by token where they can, so that
// each row of either matrix crosses the memory bus once.
#include <algorithm>
#include <optional>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/matrix_output.h"
#include "octile/ops/permutation/permutation.h"
#include "octile/ops/scaling_slot.h"
#include "octile/ops/tiling.h"

namespace octile::ops {
namespace {

using namespace ir;

constexpr int kNumbersPerProgram = 512;

// A few tokens, and the rows that they go to.
class Tokens {
 public:
  struct Choice {
    Value row;          // -1 for none
    Value column = {};  // of the token's probabilities
  };

  // Sets a grid with `strips` consecutive programs for each `height` tokens.
  Tokens(Builder& k, int choices, int height, int strips, bool with_columns)
      : k_(k),
        choices_(choices),
        rows_(k.input("rows", i32, {dynamic, choices})),
        first_(k.program_id(0) / strips * height),
        ids_(first_ + k.row_indices(height)) {
    k.grid(ceil_div(rows_.extent(0), height) * strips);
    if (with_columns) sources_ = k.input("sources", i32, {dynamic});
  }

  [[nodiscard]] Value first() const { return first_; }
  [[nodiscard]] Value ids() const { return ids_; }

  // Visits the choices a few at a time, so that their loads overlap, until no token has more.
  void for_each_batch(const std::function<void(const std::vector<Choice>&)>& visit) const {
    constexpr int kBatch = 8;
    const auto visit_from = [&](Value start) {
      std::vector<Choice> batch(std::min(choices_, kBatch));
      for (int i = 0; i < batch.size(); ++i) batch[i] = choice(start + i);
      visit(batch);
    };
    if (choices_ <= kBatch) return visit_from(k_.constant(0));
    k_.loop(0, choices_, kBatch,
            [&](Value start) { k_.when(max(choice(start).row) >= 0, [&] { visit_from(start); }); });
  }

  [[nodiscard]] Choice choice(Value index) const {
    const Value exists = (ids_ < rows_.extent(0)) & (index < choices_);
    const Value row = select(exists, rows_.load({first_, index}, ids_.shape()), -1);
    if (!sources_) return {row};
    return {row, select(row >= 0, sources_->load({row}, row.shape()) - ids_ * choices_, -1)};
  }

 private:
  Builder& k_;
  int choices_;
  Global rows_;
  std::optional<Global> sources_;
  Value first_, ids_;
};

// One tile of the token-ordered matrix.
class TokenTile : public Tokens {
 public:
  TokenTile(Builder& k, const RowMove& p, Shape tile)
      : Tokens(k, p.choices, tile.rows, ceil_div(p.width, tile.columns), p.weighted),
        column_(k.program_id(0) % ceil_div(p.width, tile.columns) * tile.columns) {
    if (p.weighted)
      probabilities_ = k.input("probabilities", f32, {dynamic, p.choices}, size_of(f32));
  }

  [[nodiscard]] Value column() const { return column_; }
  [[nodiscard]] Value weighed(Value values, const Choice& choice) const {
    if (!probabilities_) return values;
    return cast(f32, values) * probabilities_->load({ids(), choice.column}, ids().shape());
  }

 private:
  Value column_;
  std::optional<Global> probabilities_;
};

Kernel permute_kernel(const Permute& p, const Tiling& tiling) {
  Builder k("permute", tiling.options());
  const Global x = k.input("x", p.input, {dynamic, p.width});
  const Global y = k.output("y", p.output, {dynamic, p.width});
  const TokenTile tokens(k, p, tiling.tile);
  std::optional<ScalingSlot> slot;
  if (is_fp8(p.output) && !is_fp8(p.input)) slot.emplace(k, "y");

  const Value values = x.load({tokens.first(), tokens.column()}, tiling.tile);
  const Value scale = slot ? slot->scale() : Value();
  const Variable peaks = k.variable(k.full({f32, tiling.tile}, 0.0F));
  tokens.for_each_batch([&](const std::vector<Tokens::Choice>& batch) {
    for (const Tokens::Choice& choice : batch) {
      Value moved = tokens.weighed(values, choice);
      if (slot) {
        peaks.set(maximum(peaks, select(choice.row >= 0, abs(cast(f32, moved)), 0.0F)));
        moved = cast(f32, moved) * scale;
      }
      y.store({choice.row, tokens.column()}, cast(p.output, moved));
    }
  });
  if (slot) slot->record(max(peaks));
  return k.finish();
}

Kernel zero_padding_kernel(const Permute& p, const Tiling& tiling) {
  constexpr int kRows = 16;
  Builder k("permute_padding", tiling.options());
  const Global sources = k.input("sources", i32, {dynamic});
  const Global y = k.output("y", p.output, {dynamic, p.width});
  k.grid(maximum(ceil_div(y.extent(0), kRows), 1));

  const Value first = k.program_id(0) * kRows;
  k.when(min(sources.load({first}, {1, kRows})) < 0, [&] {
    k.loop(first, first + kRows, 1, [&](Value row) {
      k.loop(0, select(sources.load({row}) < 0, p.width, 0), tiling.tile.columns,
             [&](Value column) {
               y.store({row, column}, k.full({p.output, {1, tiling.tile.columns}}, 0.0F));
             });
    });
  });
  // With no tokens, no other program runs to write the inverse scale.
  if (is_fp8(p.output) && !is_fp8(p.input)) {
    const ScalingSlot slot(k, "y");
    k.when(first == 0, [&] { slot.record(k.constant(0.0F)); });
  }
  return k.finish();
}

// A transposed copy needs many rows of the result at once, so this gathers them, tile by tile. It
// then reads a token once for each choice, so it finishes one band of columns, which stays in L2,
// before it starts the next.
Kernel gather_kernel(const Permute& p, const Tiling& tiling) {
  constexpr int kBand = 256;  // on an H100, 512 is 10% slower, and no bands 40%
  Builder k("permute_gather", tiling.options());
  const Global x = k.input("x", p.input, {dynamic, p.width});
  const Global sources = k.input("sources", i32, {dynamic});
  const MatrixOutput y(k, tiling, p.output, p.width,
                       orientation_of(p.plain_copy, p.transposed_copy), p.blocks);

  const int strips = ceil_div(p.width, tiling.tile.columns);
  const int in_band = std::min(strips, kBand / tiling.tile.columns);
  // Even with no rows, a program has to write the inverse scale.
  const Value tiles = maximum(ceil_div(sources.extent(0), tiling.tile.rows), 1);
  const Value rounds = ceil_div(tiles, ceil_div(tiling.programs, strips));
  k.grid(in_band, ceil_div(tiles, rounds), ceil_div(strips, in_band));

  const Value column = (k.program_id(2) * in_band + k.program_id(0)) * tiling.tile.columns;
  for_each_tile_in_strip(k, tiling, sources.extent(0), [&](Value row) {
    const Value rows = row + k.row_indices(tiling.tile.rows);
    const Value source = sources.load({rows}, rows.shape());
    const Value token = select((rows < sources.extent(0)) & (source >= 0), source / p.choices, -1);
    Value values = cast(f32, x.load({token, column}, tiling.tile));
    if (p.weighted) {
      values = values * k.input("probabilities", f32, {dynamic, p.choices}, size_of(f32))
                            .load({token, source % p.choices}, rows.shape());
    }
    y.store(row, column, values);
  });
  y.finish();
  return k.finish();
}

Kernel unpermute_kernel(const Unpermute& p, const Tiling& tiling) {
  const Shape tile = tiling.tile;
  Builder k("unpermute", tiling.options());
  const Global x = k.input("x", p.input, {dynamic, p.width});
  const Global y = k.output("y", p.output, {dynamic, p.width});
  const TokenTile tokens(k, p, tile);
  const Index here = {tokens.first(), tokens.column()};
  std::optional<Global> scales;
  if (is_fp8(p.input)) {
    const Builder::Extents by_block = {ceil_div(p.width, k1x128.columns), dynamic};
    scales = k.input("x_inverse_scale", f32, p.block_scaled ? by_block : Builder::Extents{1},
                     size_of(f32));
  }
  const auto dequantized = [&](Value values, Value row) {
    if (!scales) return values;
    if (!p.block_scaled) return values * scales->load({0});
    const Value blocks = (tokens.column() + k.column_indices(tile.columns)) / k1x128.columns;
    return values * scales->load({broadcast(blocks, tile), broadcast(row, tile)}, tile);
  };

  const Variable total = k.variable(k.full({f32, tile}, 0.0F));
  tokens.for_each_batch([&](const std::vector<Tokens::Choice>& batch) {
    std::vector<Value> rows(batch.size());
    std::ranges::transform(batch, rows.begin(), [&](const Tokens::Choice& choice) {
      return x.load({choice.row, tokens.column()}, tile);
    });
    for (int i = 0; i < batch.size(); ++i) {
      total.set(total + tokens.weighed(dequantized(cast(f32, rows[i]), batch[i].row), batch[i]));
    }
  });
  if (p.residual) {
    total.set(total +
              cast(f32, k.input("residual", p.output, {dynamic, p.width}).load(here, tile)));
  }
  y.store(here, cast(p.output, total));
  return k.finish();
}

Kernel probability_gradient_kernel(const ProbabilityGradient& p, const Tiling& tiling) {
  Builder k("probability_gradient", tiling.options());
  const Global by_token = k.input("by_token", p.element, {dynamic, p.width});
  const Global by_row = k.input("by_row", p.element, {dynamic, p.width});
  const Global gradient = k.inout("d_probabilities", f32, {dynamic, p.choices});
  const Tokens tokens(k, p.choices, tiling.tile.rows, 1, true);

  tokens.for_each_batch([&](const std::vector<Tokens::Choice>& batch) {
    std::vector<Variable> sums;
    while (sums.size() < batch.size())
      sums.push_back(k.variable(k.full({f32, tokens.ids().shape()}, 0.0F)));
    k.loop(0, p.width, tiling.tile.columns, [&](Value column) {
      const Value own = cast(f32, by_token.load({tokens.first(), column}, tiling.tile));
      std::vector<Value> rows(batch.size());
      std::ranges::transform(batch, rows.begin(), [&](const Tokens::Choice& choice) {
        return by_row.load({choice.row, column}, tiling.tile);
      });
      for (int i = 0; i < batch.size(); ++i)
        sums[i].set(sums[i] + sum(own * cast(f32, rows[i]), 1));
    });
    for (int i = 0; i < batch.size(); ++i) gradient.store({tokens.ids(), batch[i].column}, sums[i]);
  });
  return k.finish();
}

// A run of `sources`, for each of `lines` lines of the result.
struct SourceRun {
  SourceRun(Builder& k, const Operand& lines) : first(k.program_id(0) * kNumbersPerProgram) {
    const Global tensor = k.input("sources", i32, {dynamic});
    k.grid(ceil_div(tensor.extent(0), kNumbersPerProgram), lines);
    sources = tensor.load({first}, {1, kNumbersPerProgram});
    holds_token =
        (sources >= 0) & (first + k.column_indices(kNumbersPerProgram) < tensor.extent(0));
  }

  Value first, sources, holds_token;
};

Kernel probabilities_kernel(const PermuteProbabilities& p) {
  Builder k("permute_probabilities");
  const Global by_token = k.inout("probabilities", f32, {dynamic, dynamic}, size_of(f32));
  const Global by_row = k.inout("by_row", f32, {dynamic}, size_of(f32));
  const SourceRun run(k, 1);
  const Index place = {run.sources / by_token.extent(1), run.sources % by_token.extent(1)};
  const Global chosen = by_token.masked(run.holds_token);
  if (p.backward) {
    chosen.store(place, by_row.load({run.first}, run.sources.shape()));
  } else {
    by_row.store({run.first}, chosen.load(place, run.sources.shape()));
  }
  return k.finish();
}

Kernel scales_kernel(const PermuteScales& p) {
  Builder k("permute_scales");
  const Global x = k.input("x", f32, {dynamic, dynamic}, size_of(f32));
  const Global y = k.output("y", f32, {dynamic, dynamic});
  const SourceRun run(k, y.extent(0));
  const Value block = k.program_id(1);
  y.store({block, run.first},
          x.masked(run.holds_token).load({block, run.sources / p.choices}, run.sources.shape()));
  return k.finish();
}

// One tiling, since timings on a made-up permutation would say nothing about another.
Tiling token_tiling(const Target& target, int width, int choices, DType element) {
  constexpr int kPerThread = 16;
  constexpr int kWidest = 4 * kWarpSize * kPerThread;
  require_float_matrix("a permutation", width, element);
  require(choices >= 1, "a permutation needs a choice or more for each token, not {}", choices);
  if (target.is_cpu()) return interpreter_tiling(std::min(width, 4 * kWidest));
  const int columns = std::min(width, kWidest);
  return row_tiling(target, columns, kPerThread, 1);
}

// Its programs loop over tiles, which leaves the grid's third axis to the bands.
Tiling gather_tiling(const Target& target, const BlockScaling& blocks) {
  Tiling tiling = scale_block_tilings(target, blocks ? blocks.block : k128x128).front();
  if (!target.is_cpu()) {
    tiling.programs = block_tiling(target, tiling.tile.columns, tiling.tile, tiling.warps).programs;
  }
  return tiling;
}

}  // namespace

std::vector<Candidate> candidates(const Permute& problem, const Target& target) {
  const Tiling tiling = token_tiling(target, problem.width, problem.choices, problem.input);
  require_floats(Permute::kName, problem.output);
  require(!is_fp8(problem.input) || (problem.output == problem.input && !problem.weighted),
          "permute moves FP8 as it is; dequantise it to weigh or convert it");
  validate(problem.blocks, problem.output);
  if (problem.blocks || problem.transposed_copy) {
    require(!is_fp8(problem.input), "permute cannot transpose FP8, or give it new block scales");
    return kernel_candidates(gather_kernel, problem, {gather_tiling(target, problem.blocks)});
  }
  require(problem.plain_copy, "permute must write at least one copy");
  return tiled_candidates({tiling}, [problem](const Tiling& chosen) {
    return Plan{{zero_padding_kernel(problem, chosen), permute_kernel(problem, chosen)}};
  });
}

std::vector<Candidate> candidates(const Unpermute& problem, const Target& target) {
  const Tiling tiling = token_tiling(target, problem.width, problem.choices, problem.input);
  require(is_float(problem.output) && !is_fp8(problem.output),
          "unpermute's sums need a float type wider than FP8, not {}", name_of(problem.output));
  require(!problem.block_scaled || is_fp8(problem.input), "only FP8 has block scales");
  return kernel_candidates(unpermute_kernel, problem, {tiling});
}

std::vector<Candidate> candidates(const ProbabilityGradient& problem, const Target& target) {
  const Tiling tiling = token_tiling(target, problem.width, problem.choices, problem.element);
  require(!is_fp8(problem.element), "the probabilities' gradient needs a type wider than FP8");
  return kernel_candidates(probability_gradient_kernel, problem, {tiling});
}

std::vector<Candidate> candidates(const PermuteProbabilities& problem, const Target& /*target*/) {
  return {{"by_row", [problem] { return plan_of(probabilities_kernel(problem)); }}};
}

std::vector<Candidate> candidates(const PermuteScales& problem, const Target& /*target*/) {
  require(problem.choices >= 1, "a permutation needs a choice or more for each token");
  return {{"by_row", [problem] { return plan_of(scales_kernel(problem)); }}};
}

}  // namespace octile::ops
