#include "octile/ops/cross_entropy.h"

#include <algorithm>
#include <bit>
#include <numbers>
#include <numeric>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/gemm/gemm.h"
#include "octile/ops/scaling_slot.h"
#include "octile/ops/soft_cap.h"
#include "octile/ops/tiling.h"

namespace octile::ops {
namespace {

using namespace ir;

constexpr float kLog2E = std::numbers::log2e_v<float>;
// Stands for minus infinity, which would give NaN when subtracted from itself.
constexpr float kLowest = -1e30F;

Value transformed(const LogitTransform& transform, Value stored) {
  const Value logits = cast(f32, stored);
  const auto [scale, cap] = transform;
  if (cap != 0) return soft_cap_tanh(logits, scale / cap, stored.element() == f32) * cap;
  return scale == 1 ? logits : logits * scale;
}

// Takes the gradient of the transformed `logits` to that of the stored ones.
Value through(const LogitTransform& transform, Value logits, Value gradient) {
  const auto [scale, cap] = transform;
  if (cap != 0) return gradient * (scale - logits * logits * (scale / (cap * cap)));
  return scale == 1 ? gradient : gradient * scale;
}

// Reads a tile of rows chunk by chunk, twice. With no stages, the second pass counts on L2.
// Otherwise the chunks pass through a ring of stages in shared memory, all in flight at once, and
// the second pass starts with those that the first one left there.
class Chunks {
 public:
  using Body = std::function<void(Value column, Value values)>;

  Chunks(const Global& logits, Value row, const CrossEntropy& p, Shape tile, int stages)
      : k_(logits.builder()),
        logits_(logits),
        row_(row),
        classes_(p.classes),
        transform_(p.transform),
        tile_(tile),
        count_(ceil_div(p.classes, tile.columns)),
        stages_(stages) {
    if (stages == 0) return;
    ring_ = k_.shared("chunks", {logits.element(), tile}, stages);
    for (int chunk = 0; chunk < stages; ++chunk) fetch(chunk);
  }

  void first_pass(const Body& body) const { ring_ ? through_ring(0, 0, body) : in_place(body); }

  void second_pass(const Body& body) const {
    if (!ring_ || stages_ == count_) return in_place(body);
    through_ring(count_ - stages_, stages_, body);
  }

 private:
  // The ring's turns go on counting from one pass into the next.
  void fetch(int turn) const {
    k_.async_load(logits_, {row_, turn % count_ * tile_.columns}, (*ring_)[turn % stages_]);
    k_.async_commit();
  }

  // The first `arrived` turns are in the ring already.
  void through_ring(int first, int arrived, const Body& body) const {
    const int end = first + count_;
    for (int turn = first; turn < end; ++turn) {
      if (turn >= first + arrived) {
        k_.async_wait(std::min(stages_, end - turn) - 1);
        k_.sync();
      }
      const int chunk = turn % count_;
      visit(k_.constant(chunk), k_.constant(turn % stages_), chunk == count_ - 1, body);
      if (turn + stages_ >= end) continue;
      k_.sync();
      fetch(turn + stages_);
    }
  }

  // The last chunk stands apart, so that the others need no mask.
  void in_place(const Body& body) const {
    if (count_ > 1)
      k_.loop(0, count_ - 1, 1, [&](Value chunk) { visit(chunk, chunk, false, body); });
    const Value last = k_.constant(count_ - 1);
    visit(last, last, true, body);
  }

  void visit(Value chunk, Value stage, bool is_last, const Body& body) const {
    const Value column = chunk * tile_.columns;
    const Value stored = ring_ ? (*ring_)[stage].load() : logits_.load({row_, column}, tile_);
    const Value values = transformed(transform_, stored);
    const int rest = classes_ % tile_.columns;
    body(column, is_last && rest > 0
                     ? select(k_.column_indices(tile_.columns) < rest, values, kLowest)
                     : values);
  }

  Builder& k_;
  Global logits_;
  Value row_;
  int classes_;
  LogitTransform transform_;
  Shape tile_;
  int count_, stages_;
  std::optional<Shared> ring_;
};

struct Parameters {
  Parameters(Builder& k, const CrossEntropy& p)
      : to_fp8(p.gradient && is_fp8(p.output)),
        logits(p.gradient && !to_fp8 ? k.inout("logits", p.element, {dynamic, p.classes})
                                     : k.input("logits", p.element, {dynamic, p.classes})),
        targets(k),
        first(k.scalar("first", i32)),
        weight(k.scalar("weight", f32)),
        losses(k.output("losses", f32, {dynamic})),
        gradient(to_fp8 ? k.output("y", p.output, {dynamic, p.classes}) : logits) {
    if (to_fp8) slot.emplace(k, "y");
  }

  bool to_fp8;
  Global logits;
  Targets targets;
  Value first, weight;
  Global losses, gradient;
  std::optional<ScalingSlot> slot;
};

void score_rows(const CrossEntropy& p, const Parameters& parameters, Value row, Shape tile,
                int stages) {
  Builder& k = row.builder();
  const Global& logits = parameters.logits;
  const Global& gradient = parameters.gradient;
  const Shape per_row{tile.rows, 1};
  Value weight = parameters.weight;
  const Chunks chunks(logits, row, p, tile, stages);
  const Value rows = row + k.row_indices(tile.rows);
  const Value target = parameters.targets.at(parameters.first + rows);
  const Value target_logit = transformed(p.transform, logits.load({rows, target}, per_row));
  if (p.masked) weight = select(target >= 0, weight / k.input("count", f32, {1}).load({0}), 0.0F);

  // In units of log 2.
  const Variable row_max = k.variable(k.full({f32, per_row}, kLowest));
  const Variable row_sum = k.variable(k.full({f32, per_row}, 0.0F));
  chunks.first_pass([&](Value, Value values) {
    const Value raised = maximum(row_max, max(values, 1) * kLog2E);
    row_sum.set(row_sum * exp2(row_max - raised) + sum(exp2(values * kLog2E - raised), 1));
    row_max.set(raised);
  });
  const Value lse = row_max + log2(row_sum);
  parameters.losses.store({rows}, (lse * std::numbers::ln2_v<float> - target_logit) * weight);

  if (!p.gradient) return;

  Value unit = weight;
  if (parameters.slot) {
    const ScalingSlot& slot = *parameters.slot;
    unit = weight * slot.scale();
    // The target's element is a row's largest, since it is minus the sum of the others. A soft cap
    // only shrinks them.
    const Value largest_element = through({p.transform.scale}, target_logit,
                                          (1.0F - exp2(target_logit * kLog2E - lse)) * weight);
    const Value is_real = rows < logits.extent(0);
    const Value counts = p.masked ? is_real & (target >= 0) : is_real;
    slot.record(max(select(counts, abs(largest_element), 0.0F)));
  }
  chunks.second_pass([&](Value column, Value values) {
    const Value share = exp2(values * kLog2E - lse) * unit;
    const Value is_target = k.column_indices(tile.columns) == target - column;
    const Value d_logits = through(p.transform, values, select(is_target, share - unit, share));
    gradient.store({row, column}, cast(gradient.element(), d_logits));
  });
}

void skip_rows(const CrossEntropy& p, const Parameters& parameters, Value row, Shape tile) {
  Builder& k = row.builder();
  parameters.losses.store({row}, k.full({f32, {1, tile.rows}}, 0.0F));
  // The first program writes the inverse scale, whatever its rows are.
  if (parameters.slot) k.when(row == 0, [&] { parameters.slot->record(k.constant(0.0F)); });
  if (!p.gradient || !p.zeroes_padding) return;
  const Global& gradient = parameters.gradient;
  k.loop(0, p.classes, tile.columns, [&](Value column) {
    gradient.store({row, column}, cast(gradient.element(), k.full({f32, tile}, 0.0F)));
  });
}

Kernel row_kernel(const CrossEntropy& p, const Tiling& tiling, int stages) {
  Builder k("cross_entropy", tiling.options());
  const Parameters parameters(k, p);
  Shape tile = tiling.tile;
  // A tile must be all padding, or have none.
  if (p.skips_padding) tile.rows = std::gcd(tile.rows, kGroupAlignment);
  k.grid(ceil_div(parameters.logits.extent(0), tile.rows));

  const Value row = k.program_id(0) * tile.rows;
  const auto score = [&] { score_rows(p, parameters, row, tile, stages); };
  if (p.skips_padding) {
    k.when(row < k.input("real_rows", i32, {1}, size_of(i32)).load({0}), score,
           [&] { skip_rows(p, parameters, row, tile); });
  } else {
    score();
  }
  return k.finish();
}

Kernel count_kernel() {
  constexpr Shape kTile{8, 512};
  Builder k("cross_entropy_count", {.warps = 8});
  const Global targets = k.input("targets", i32, {dynamic, dynamic}, size_of(i32));
  k.grid(1);

  const Variable masked = k.variable(k.full({i32, kTile}, 0));
  for_each_tile(targets, kTile, [&](Value row, Value column) {
    masked.set(masked + select(targets.load({row, column}, kTile) < 0, 1, 0));
  });
  const Value count = targets.extent(0) * targets.extent(1) - sum(masked);
  k.output("count", f32, {1}).store({0}, cast(f32, maximum(count, 1)));
  return k.finish();
}

Kernel total_kernel() {
  constexpr Shape kTile{1, 4096};
  Builder k("cross_entropy_total", {.warps = 8});
  const Global losses = k.input("losses", f32, {dynamic});
  const Global loss = k.inout("loss", f32, {1});
  k.grid(1);

  const Variable sums = k.variable(k.full({f32, kTile}, 0.0F));
  k.loop(0, losses.extent(0), kTile.columns,
         [&](Value at) { sums.set(sums + losses.load({at}, kTile)); });
  loss.atomic(Combiner::add, {0}, sum(sums));
  return k.finish();
}

// Chunks of equal size, in whole 16-byte pieces for every thread.
Tiling chunked(int classes, int warps, int per_thread, int occupancy) {
  const int threads = warps * kWarpSize;
  const int columns = ceil_div(classes, ceil_div(classes, threads * per_thread));
  return {.tile = {1, round_up(columns, threads * 8)}, .warps = warps, .occupancy = occupancy};
}

constexpr int kShortRow = 1024;  // a warp's worth
constexpr int kLongRow = 16384;  // L2 cannot hold all the rows that are in flight

std::vector<Tiling> unstaged_tilings(int classes, const Target& target) {
  if (target.is_cpu()) return {interpreter_tiling(std::min(classes, 8192))};
  if (classes <= kShortRow) {
    const int columns = std::max(static_cast<int>(std::bit_ceil<unsigned>(classes)), 32);
    return {{{std::max(1024 / columns, 4), columns}, 4}};
  }
  if (classes <= kLongRow) return {chunked(classes, 4, 32, 0), chunked(classes, 8, 32, 0)};
  return {chunked(classes, 16, 16, 2), chunked(classes, 32, 16, 1)};
}

int chunks_of(const CrossEntropy& p, const Tiling& tiling) {
  return ceil_div(p.classes, tiling.tile.columns);
}

// As much of a row as the program's share of shared memory holds.
int stages_for(const CrossEntropy& p, const Tiling& tiling, const Target& target) {
  constexpr int kReservedBytes = 1024;
  const int bytes = target.shared_bytes / tiling.occupancy - kReservedBytes;
  return std::min(
      {chunks_of(p, tiling), bytes / (tiling.tile.columns * size_of(p.element)), kMaxPending + 1});
}

// Where whole rows fit, two programs share a multiprocessor, so that one loads while the other
// stores. What does not fit is read twice, so a longer row gets a multiprocessor to itself.
std::vector<Tiling> staged_tilings(const CrossEntropy& p, const Target& target) {
  constexpr int kMostChunks = 48;  // the ring's turns are unrolled
  if (!target.has_async_copy() || p.classes <= kLongRow) return {};
  std::vector tilings = {chunked(p.classes, 8, 40, 2), chunked(p.classes, 16, 16, 2)};
  std::erase_if(tilings, [&](const Tiling& tiling) {
    return stages_for(p, tiling, target) < chunks_of(p, tiling);
  });
  // With no gradient there is no second pass, and the unrolled first one spills.
  if (!tilings.empty() || !p.gradient) return tilings;

  tilings = {chunked(p.classes, 16, 32, 1), chunked(p.classes, 32, 16, 1),
             chunked(p.classes, 16, 16, 2), chunked(p.classes, 8, 40, 2)};
  std::erase_if(tilings, [&](const Tiling& tiling) {
    return stages_for(p, tiling, target) < 2 || chunks_of(p, tiling) > kMostChunks;
  });
  return tilings;
}

}  // namespace

Targets::Targets(Builder& k) : tensor_(k.input("targets", i32, {dynamic, dynamic}, size_of(i32))) {}

Value Targets::at(Value tokens) const {
  const Value length = maximum(tensor_.extent(1), 1);
  return tensor_.load({tokens / length, tokens % length}, tokens.shape());
}

std::vector<Candidate> candidates(const CrossEntropy& problem, const Target& target) {
  require_float_matrix(CrossEntropy::kName, problem.classes, problem.element);
  require(problem.transform.scale > 0 && problem.transform.soft_cap >= 0,
          "the logits need a positive scale and a soft cap that is not negative, not {} and {}",
          problem.transform.scale, problem.transform.soft_cap);
  require(problem.masked || !problem.given_count, "a count of targets is for masked ones");
  const auto planner = [&](bool staged) {
    return [=](const Tiling& tiling) {
      const auto extents = [](std::span<const Argument> arguments) {
        return std::vector{tensor_argument(arguments, "logits").extents[0]};
      };
      Plan plan{{row_kernel(problem, tiling, staged ? stages_for(problem, tiling, target) : 0),
                 total_kernel()},
                {{"losses", f32, extents}}};
      if (problem.masked && !problem.given_count) {
        plan.kernels.insert(plan.kernels.begin(), count_kernel());
        plan.workspaces.push_back(fixed_workspace("count", f32, {1}));
      }
      return plan;
    };
  };
  return join(tiled_candidates(staged_tilings(problem, target), planner(true), "_staged"),
              tiled_candidates(unstaged_tilings(problem.classes, target), planner(false)));
}

}  // namespace octile::ops
