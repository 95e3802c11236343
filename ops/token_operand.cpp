#include "octile/ops/token_operand.h"

#include <algorithm>
#include <bit>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/epilogue/emitter.h"
#include "octile/ops/normalize.h"
#include "octile/ops/planning.h"
#include "octile/ops/scaling_slot.h"
#include "octile/ops/tile_quantizer.h"

namespace octile::ops {
namespace {

using namespace ir;

// Make it before a kernel's other loads, so that the norm's vectors arrive while the kernel before
// runs.
class Prologue {
 public:
  Prologue(Builder& k, const TokenOperand& p) : k_(k), p_(p) {
    const auto load = [&](const char* name) {
      return k.input(name, f32, {p.width}).invariant().load({0}, {1, p.width});
    };
    if (p.norm) gain_ = load("gain");
    if (p.norm && !p.rms) bias_ = load("bias");
  }

  // One token's strip of `columns`, as f32.
  [[nodiscard]] Value apply(const Global& x, Value token, Value column, int columns) const {
    const Shape tile{1, columns};
    const auto first_of = [&](int part, int) {
      return part == 0 ? column : column + part * p_.width;
    };
    Tiles parts;
    for (int part = 0; part < p_.activation.takes(); ++part) {
      parts.push_back(cast(f32, x.load({token, first_of(part, 0)}, tile)));
    }
    // A tile overhangs only where nothing is summed over it.
    const StepEmitter activation(k_, p_.activation, {p_.element});
    Value values = activation.apply(parts, {}, {.row = token, .column = first_of}).tiles[0];
    if (!gain_) return values;
    values = normalize_rows(values, k_.scalar("epsilon", f32), p_.rms).values * *gain_;
    return bias_ ? values + *bias_ : values;
  }

 private:
  Builder& k_;
  const TokenOperand& p_;
  std::optional<Value> gain_, bias_;
};

Kernel token_operand_kernel(const TokenOperand& p, int columns) {
  // A norm does little for each element, and its sums take longer across more warps.
  Builder k("token_operand", {.warps = token_warps(p.norm ? columns / 2 : columns)});
  const Global x = k.input("x", p.element, {1, p.width * p.activation.takes()});
  const Prologue prologue(k, p);
  const TokenOutput y(k.output("y", p.output, {1, p.width}), p.own_scale);
  k.grid(ceil_div(p.width, columns));

  const Value column = columns == p.width ? k.constant(0) : k.program_id(0) * columns;
  y.store({0, column}, prologue.apply(x, k.constant(0), column, columns));
  return k.finish();
}

Kernel block_operand_kernel(const TokenOperand& p, int columns) {
  const int block = p.blocks.block.columns;
  Builder k("token_operand", {.warps = token_warps(columns)});
  const Global x = k.input("x", p.element, {dynamic, p.width * p.activation.takes()});
  const Global y = k.output("y", p.output, {dynamic, p.width / block, block});
  const Global inverse_scales = k.output("y_inverse_scale", f32, {p.width / block, dynamic});
  k.grid(x.extent(0), ceil_div(p.width, columns));

  const Prologue prologue(k, p);
  const Value token = k.program_id(0), first = k.program_id(1) * (columns / block);
  const Value row = cast(p.blocks.source, prologue.apply(x, token, first * block, columns));
  const Value values = cast(f32, reshape(row, {columns / block, block}));
  const auto [scale, inverse] = block_scale(p.blocks.format(p.output), max(abs(values), 1));
  y.store({token, first, 0}, cast(p.output, values * scale));
  inverse_scales.store({first, token}, inverse);
  return k.finish();
}

}  // namespace

TokenOutput::TokenOutput(const Global& y, bool own_scale) : y_(y) {
  if (is_fp8(y.element()) && !own_scale)
    given_scale_ = y.builder().input("y_scale", f32, {1}).load({0});
}

void TokenOutput::store(const Index& at, Value values, const std::optional<Value>& bound) const {
  if (!is_fp8(y_.element())) return y_.store(at, cast(y_.element(), values));
  Builder& k = y_.builder();
  const Value scale =
      given_scale_ ? *given_scale_ : scale_to_fill(y_.element(), bound ? *bound : max(abs(values)));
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
  validate(problem.blocks, problem.output);
  require(!problem.blocks || (problem.blocks.block == k1x128 &&
                              problem.width % k1x128.columns == 0 && !problem.own_scale),
          "{} writes only whole blocks of 1x128", TokenOperand::kName);
  const bool is_whole = problem.norm || problem.own_scale || target.is_cpu();
  const int columns = is_whole ? problem.width : std::min(problem.width, 1024);
  const auto kernel = problem.blocks ? block_operand_kernel : token_operand_kernel;
  return {{"default", [=] { return plan_of(kernel(problem, columns)); }}};
}

}  // namespace octile::ops
