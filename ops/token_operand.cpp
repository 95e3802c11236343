#include "octile/ops/token_operand.h"

#include <algorithm>
#include <bit>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/epilogue/emitter.h"
#include "octile/ops/normalize.h"
#include "octile/ops/planning.h"
#include "octile/ops/scaling_slot.h"

namespace octile::ops {
namespace {

using namespace ir;

Kernel token_operand_kernel(const TokenOperand& p, int columns) {
  const Shape tile{1, columns};
  Builder k("token_operand", {.warps = token_warps(columns)});
  const Global x = k.input("x", p.element, {1, p.width * p.activation.takes()});
  const TokenOutput y(k.output("y", p.output, {1, p.width}), p.own_scale);
  k.grid(ceil_div(p.width, columns));

  const Value column = columns == p.width ? k.constant(0) : k.program_id(0) * columns;
  const auto first_of = [&](int part, int) { return part == 0 ? column : column + part * p.width; };
  Tiles parts;
  for (int part = 0; part < p.activation.takes(); ++part) {
    parts.push_back(cast(f32, x.load({0, first_of(part, 0)}, tile)));
  }
  // A tile overhangs only where nothing is summed over it.
  const StepEmitter activation(k, p.activation, {p.element});
  Value values = activation.apply(parts, {}, {.row = k.constant(0), .column = first_of}).tiles[0];
  if (p.norm) {
    // Loaded ahead of the sums, to be in flight together with `x`.
    const Value gain = k.input("gain", f32, {p.width}).load({0}, tile);
    const Value bias = p.rms ? Value() : k.input("bias", f32, {p.width}).load({0}, tile);
    values = normalize_rows(values, k.scalar("epsilon", f32), p.rms).values * gain;
    if (!p.rms) values = values + bias;
  }
  y.store({0, column}, values);
  return k.finish();
}

}  // namespace

TokenOutput::TokenOutput(const Global& y, bool own_scale) : y_(y) {
  if (is_fp8(y.element()) && !own_scale)
    given_scale_ = y.builder().input("y_scale", f32, {1}).load({0});
}

void TokenOutput::store(const Index& at, Value values) const {
  if (!is_fp8(y_.element())) return y_.store(at, cast(y_.element(), values));
  Builder& k = y_.builder();
  const Value scale = given_scale_ ? *given_scale_ : scale_to_fill(y_.element(), max(abs(values)));
  y_.store(at, cast(y_.element(), values * scale));
  const Global inverse_scale = k.output("y_inverse_scale", f32, {1});
  k.when(k.program_id(0) == 0, [&] { inverse_scale.store({0}, 1.0F / scale); });
}

// More would leave no registers for the GEMM that starts up beside it.
int token_warps(int elements) {
  constexpr int kPerWarp = 8 * kWarpSize;
  return std::clamp(static_cast<int>(std::bit_ceil<unsigned>(ceil_div(elements, kPerWarp))), 1, 16);
}

std::vector<Candidate> candidates(const TokenOperand& problem, const Target& target) {
  require_float_matrix(TokenOperand::kName, problem.width, problem.element);
  require_floats(TokenOperand::kName, problem.output);
  require(problem.activation.parameters().empty() && problem.activation.gives() == 1,
          "{} takes only steps that have no side operands and give one part, unlike {}",
          TokenOperand::kName, problem.activation.id().text());
  const bool is_whole = problem.norm || problem.own_scale || target.is_cpu();
  const int columns = is_whole ? problem.width : std::min(problem.width, 1024);
  return {{"default", [=] { return plan_of(token_operand_kernel(problem, columns)); }}};
}

}  // namespace octile::ops
