#include "bench/epilogue_cases.h"

#include <fmt/format.h>

#include "octile/autotune/example_call.h"
#include "octile/compiler/ir/functions.h"
#include "octile/ops/cast.h"
#include "octile/ops/gemm/gemm.h"

namespace octile::bench {
namespace {

// That of examples/custom_epilogue.cpp.
ops::Step swish() {
  return {{.name = "swish", .inputs = {{"beta", ops::SideOperand::Kind::per_column}}},
          [](ir::Value x, const ops::StepSite& site) {
            return x * ir::reciprocal(ir::exp(-x * site.input("beta")) + 1.0F);
          }};
}

}  // namespace

std::vector<Case> epilogue_cases(const std::vector<int>& sizes, DType element) {
  const int tokens = sizes[0], hidden = sizes[1], width = sizes[2];
  const bool fp8 = is_fp8(element);
  const DType wide = fp8 ? bf16 : element;
  const std::string_view family = fp8 ? "fp8" : name_of(element);
  std::vector<Case> cases;
  const auto add = [&](const autotune::AnyProblem& problem, std::string_view group,
                       std::string_view variant) {
    cases.push_back(make_case(autotune::example_call(problem),
                              fmt::format("{}", fmt::join(sizes, "x")),
                              fmt::format("{} {}", family, variant), std::string(group)));
  };
  // The result is the next GEMM's operand, as in training.
  const auto with = [&](ops::GemmProblem p, ops::StepList steps) {
    p.epilogue = std::move(steps), p.activation = wide;
    p.output = p.a, p.transposed_copy = fp8;
    return p;
  };
  const auto fused_and_not = [&](const ops::GemmProblem& p, std::string_view pass,
                                 std::string_view fused, std::string_view in_cast) {
    add(p, "swiglu", fmt::format("{} alone", pass));
    add(ops::Cast{.rows = tokens,
                  .columns = hidden,
                  .input = wide,
                  .output = p.a,
                  .transposed_copy = fp8,
                  .epilogue = ops::StepList::parse(in_cast),
                  .activation = wide},
        "swiglu", fmt::format("{} cast", pass));
    const ops::GemmProblem whole = with(p, ops::StepList::parse(fused));
    if (can_fuse_epilogue(whole)) add(whole, "swiglu", fmt::format("{} fused", pass));
  };

  ops::GemmProblem p{
      .m = tokens, .n = hidden, .k = width, .a = element, .b = element, .output = wide};
  add(with(p, ops::StepList::parse("bias+silu")), "custom step", "built-in");
  add(with(p, {swish()}), "custom step", "user's");
  p.n = 2 * hidden;
  fused_and_not(p, "fprop", "keep+gated_silu", "gated_silu");
  p.n = hidden, p.a = fp8 ? e5m2 : element, p.promote = fp8, p.b_transposed = !fp8;
  fused_and_not(p, "dgrad", "gated_silu_gradient", "gated_silu_gradient");
  return cases;
}

}  // namespace octile::bench
