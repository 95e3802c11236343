#include "octile/ops/rotary.h"

#include <cmath>
#include <numbers>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/planning.h"

namespace octile::ops {
namespace {

using namespace ir;

// A GPU's sine is only good near zero. A whole turn is taken off in two parts, the first of them so
// short that its multiples are exact. Rounding by addition leaves the special function unit, which
// also converts to integers, to the sines.
Value within_one_turn(Value angle) {
  constexpr double kTurn = 2 * std::numbers::pi;
  constexpr float kCoarse = 6.28125F;
  constexpr float kNoFraction = 0x1.8p23F;
  const Value turns = angle * static_cast<float>(1 / kTurn) + kNoFraction - kNoFraction;
  return angle - turns * kCoarse - turns * static_cast<float>(kTurn - kCoarse);
}

// The start of each row's sequence, by a binary search.
Value sequence_starts(const Global& cu_seqlens, Value rows) {
  Builder& k = rows.builder();
  const Value count = cu_seqlens.extent(0);
  const Variable found = k.variable(k.full(rows.type(), 0));
  // One round to spare, since the logarithm is approximate.
  const Value rounds = minimum(cast(i32, log2(cast(f32, count))) + 2, 31);
  k.loop(0, rounds, 1, [&](Value round) {
    const Value probe = found + (k.constant(1) << (rounds - 1 - round));
    found.set(
        select((probe < count) & (cu_seqlens.load({probe}, rows.shape()) <= rows), probe, found));
  });
  return cu_seqlens.load({found}, rows.shape());
}

Kernel rotate_kernel(const Rotate& p, int rows) {
  constexpr int kHeadsPerProgram = 8;  // which share their sines
  const Shape half{rows, rope_pairs(p.head_size, p.pairs, p.scale)};
  Builder k("rotate");
  const Global x = k.inout("x", p.element, {dynamic, dynamic, dynamic, p.head_size});
  const Global frequencies = k.input("frequencies", f32, {half.columns});
  const Value per_sequence = ceil_div(x.extent(2), rows);
  k.grid(x.extent(0) * per_sequence, ceil_div(x.extent(1), kHeadsPerProgram));

  const Value sequence = k.program_id(0) / per_sequence;
  const Value position = k.program_id(0) % per_sequence * rows;
  Value positions = position + k.row_indices(rows);
  if (p.packed) {
    positions =
        positions - sequence_starts(k.input("cu_seqlens", i32, {dynamic}, size_of(i32)), positions);
  }
  const Rotation rotation(p.inverse ? -positions : positions,
                          frequencies.load({0}, {1, half.columns}), p.scale);
  const Value first_head = k.program_id(1) * kHeadsPerProgram;
  k.loop(first_head, minimum(first_head + kHeadsPerProgram, x.extent(1)), 1, [&](Value head) {
    const Index front = {sequence, head, position, 0};
    const Index back = {sequence, head, position, half.columns};
    const Value first = cast(f32, x.load(front, half));
    const Value second = cast(f32, x.load(back, half));
    x.store(front, cast(p.element, rotation.apply(first, -second)));
    x.store(back, cast(p.element, rotation.apply(second, first)));
  });
  return k.finish();
}

Kernel positions_kernel(const TokenPositions& p) {
  constexpr int kTokens = 128;
  Builder k("token_positions");
  const Global positions = k.output("positions", f32, {dynamic});
  k.grid(ceil_div(positions.extent(0), kTokens));

  const Value first = k.program_id(0) * kTokens;
  const Value rows = first + k.column_indices(kTokens);
  const auto count = [&](const char* name) { return maximum(k.scalar(name, i32), 1); };
  if (p.packed) {
    const Global cu_seqlens = k.input("cu_seqlens", i32, {dynamic}, size_of(i32));
    positions.store({first}, cast(f32, rows - sequence_starts(cu_seqlens, rows)));
  } else {
    const Value along = rows / count("rows_apart");
    positions.store({first}, cast(f32, along % count("length")));
  }
  return k.finish();
}

}  // namespace

int rope_pairs(int head_size, int pairs, float scale) {
  require(pairs != 0 || head_size % 2 == 0, "rotary positions need an even head size, not {}",
          head_size);
  require(pairs >= 0 && pairs <= head_size / 2, "RoPE cannot rotate {} pairs in a head of {}",
          pairs, head_size);
  require(std::isfinite(scale), "RoPE's scale must be finite, not {}", scale);
  return pairs != 0 ? pairs : head_size / 2;
}

Rotation::Rotation(Value positions, Value frequencies, float scale) {
  const Value angle = within_one_turn(cast(f32, positions) * frequencies);
  cosine_ = cos(angle);
  sine_ = sin(angle);
  if (scale != 1) *this = scaled(scale);
}

Rotation Rotation::scaled(const Operand& factor) const {
  Rotation result = *this;
  result.cosine_ = cosine_ * factor;
  result.sine_ = sine_ * factor;
  return result;
}

Value Rotation::apply(Value x, Value across) const { return x * cosine_ + across * sine_; }

std::vector<Candidate> candidates(const Rotate& problem, const Target& target) {
  require_float_matrix(Rotate::kName, problem.head_size, problem.element);
  rope_pairs(problem.head_size, problem.pairs, problem.scale);
  const int rows = target.is_cpu() ? 64 : 32;
  return {{"default", [=] { return plan_of(rotate_kernel(problem, rows)); }}};
}

std::vector<Candidate> candidates(const TokenPositions& problem, const Target& /*target*/) {
  return {{"default", [=] { return plan_of(positions_kernel(problem)); }}};
}

}  // namespace octile::ops
