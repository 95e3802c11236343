// A program takes one row, which it reads several times. Nothing is sorted: top-k and top-p are
// each a lowest score, which bisection finds, and the draw walks the cumulative distribution by id.
#include "octile/ops/sample.h"

#include <algorithm>
#include <cstddef>
#include <limits>
#include <numbers>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/ir/random.h"
#include "octile/ops/planning.h"

namespace octile::ops {
namespace {

using namespace ir;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// What each score counts for.
using Measure = std::function<Value(Value scores)>;

class Row {
 public:
  Row(Builder& k, const Global& logits, int columns) : k_(k), logits_(logits), columns_(columns) {}

  // Past the end, scores are minus infinity.
  void for_each_chunk(const std::function<void(Value scores, Value ids)>& visit) const {
    const Shape chunk{1, std::min(round_up(columns_, 128), 8192)};
    k_.loop(0, columns_, chunk.columns, [&](Value first) {
      const Value ids = first + k_.column_indices(chunk.columns);
      visit(select(ids < columns_, logits_.load({k_.program_id(0), first}, chunk), -kInfinity),
            ids);
    });
  }

  struct Range {
    Value lowest, highest, likeliest;
  };
  [[nodiscard]] Range range() const {
    const Variable lowest = k_.variable(kInfinity), highest = k_.variable(-kInfinity);
    const Variable likeliest = k_.variable(0);
    for_each_chunk([&](Value scores, Value ids) {
      const Value top = max(scores);
      likeliest.set(select(top > highest, min(select(scores == top, ids, columns_)), likeliest));
      highest.set(maximum(highest, top));
      lowest.set(minimum(lowest, min(select(ids < columns_, scores, kInfinity))));
    });
    return {lowest.get(), highest.get(), likeliest.get()};
  }

  // The sum of `measure` over the scores from `floor` up.
  [[nodiscard]] Value total(const Measure& measure, Value floor) const {
    const Variable sums = k_.variable(0.0F);
    for_each_chunk([&](Value scores, Value) {
      sums.set(sums + sum(select(scores >= floor, measure(scores), 0.0F)));
    });
    return sums.get();
  }

  // Raises `floor`, a score, to the highest one from which `measure` still adds up to `wanted`.
  // Both ends of the interval move to scores that exist, so a few rounds are enough.
  void raise(const Variable& floor, Value highest, const Measure& measure, Value wanted) const {
    const Variable ceiling = k_.variable(highest);
    k_.loop_while([&] { return floor < ceiling; },
                  [&] {
                    const Value middle = floor * 0.5F + ceiling * 0.5F;
                    const auto [sum, above, below] =
                        divide(measure, select(middle > floor, middle, ceiling));
                    floor.set(select(sum >= wanted, above, floor));
                    ceiling.set(select(sum >= wanted, ceiling, below));
                  });
  }

  // The last id from `floor` up that has at most `drawn` of `measure` before it.
  [[nodiscard]] Value find(const Measure& measure, Value floor, Value drawn) const {
    const Variable found = k_.variable(0), passed = k_.variable(0.0F);
    for_each_chunk([&](Value scores, Value ids) {
      const Value weights = select(scores >= floor, measure(scores), 0.0F);
      const Value before = passed + (cumulative_sum(weights, 1) - weights);
      found.set(maximum(found, max(select((weights > 0) & (before <= drawn), ids, 0))));
      passed.set(passed + sum(weights));
    });
    return found.get();
  }

 private:
  // The total from `pivot` up, and the nearest scores on its two sides.
  [[nodiscard]] std::array<Value, 3> divide(const Measure& measure, Value pivot) const {
    const Variable sums = k_.variable(0.0F);
    const Variable above = k_.variable(kInfinity), below = k_.variable(-kInfinity);
    for_each_chunk([&](Value scores, Value) {
      const Value is_above = scores >= pivot;
      sums.set(sums + sum(select(is_above, measure(scores), 0.0F)));
      above.set(minimum(above, min(select(is_above, scores, kInfinity))));
      below.set(maximum(below, max(select(is_above, -kInfinity, scores))));
    });
    return {sums.get(), above.get(), below.get()};
  }

  Builder& k_;
  Global logits_;
  int columns_;
};

Kernel sample_kernel(const Sample& p) {
  Builder k("sample", {.warps = 16, .occupancy = 1});
  const Global logits = k.input("logits", f32, {dynamic, p.columns});
  const Global settings = k.input("settings", i32, {dynamic, SampleSettings::kWords}, size_of(i32));
  const Global tokens = k.output("tokens", i32, {dynamic}, size_of(i32));
  k.grid(logits.extent(0));

  const auto word = [&](std::size_t offset) {
    return settings.load({k.program_id(0), static_cast<int>(offset) / size_of(i32)});
  };
  const Value temperature = bitcast(f32, word(offsetof(SampleSettings, temperature)));
  const Value top_p = bitcast(f32, word(offsetof(SampleSettings, top_p)));
  const Value top_k = word(offsetof(SampleSettings, top_k));
  const Value draw = cast(i64, word(offsetof(SampleSettings, draw)));
  const Value seed = cast(i64, bitcast(u32, word(offsetof(SampleSettings, seed)))) |
                     cast(i64, word(offsetof(SampleSettings, seed) + size_of(i32))) << 32;

  const Row row(k, logits, p.columns);
  const Row::Range range = row.range();
  const Value is_valid = is_finite(range.lowest) & is_finite(range.highest);
  const Variable token = k.variable(select(is_valid, range.likeliest, -1));
  k.when(is_valid & (temperature > 0), [&] {
    const Value to_exponent = std::numbers::log2e_v<float> / maximum(temperature, 1e-30F);
    const Measure count = [&](Value) { return k.constant(1.0F); };
    const Measure weight = [&](Value x) { return exp2((x - range.highest) * to_exponent); };
    const Variable floor = k.variable(range.lowest);
    k.when((top_k > 0) & (top_k < p.columns),
           [&] { row.raise(floor, range.highest, count, cast(f32, top_k)); });
    k.when(top_p < 1, [&] {
      row.raise(floor, range.highest, weight, top_p * row.total(weight, floor.get()));
    });
    const Value drawn = random_uniform(seed, draw) * row.total(weight, floor.get());
    token.set(row.find(weight, floor.get(), drawn));
  });
  tokens.store({k.program_id(0)}, token);
  return k.finish();
}

}  // namespace

std::vector<Candidate> candidates(const Sample& problem, const Target& /*target*/) {
  require_float_matrix(Sample::kName, problem.columns, f32);
  return {{"default", [=] { return plan_of(sample_kernel(problem)); }}};
}

}  // namespace octile::ops
