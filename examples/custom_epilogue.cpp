// A step of one's own in the GEMM's epilogue: Swish, x * sigmoid(beta * x), with a beta a column.
// `custom_epilogue cpu sm_90a` runs Hopper's kernel on the checking interpreter.
#include <fmt/ranges.h>

#include "octile/compiler/ir/functions.h"
#include "octile/runtime/device/open.h"
#include "octile/runtime/functional/matmul.h"
#include "octile/runtime/memory/runtime.h"

using namespace octile;

int main(int argc, char** argv) try {
  const ops::Step swish({.name = "swish", .inputs = {{"beta", ops::SideOperand::Kind::per_column}}},
                        [](ir::Value x, const ops::StepSite& site) {
                          return x * ir::reciprocal(ir::exp(-x * site.input("beta")) + 1.0F);
                        });

  const Runtime runtime(open_device({argc > 1 ? argv[1] : "auto", argc > 2 ? argv[2] : ""}));
  const Context& context = runtime.context();
  const Tensor x = context.empty(f16, {2, 2}), weight = context.empty(f16, {3, 2});
  const Tensor beta = context.empty(f32, {3}), y = context.empty(f32, {2, 3});
  context.write(x, std::vector<float>{1, 2, -1, 0.5});
  context.write(weight, std::vector<float>{1, 0, 0, 1, 1, 1});
  context.write(beta, std::vector<float>{0, 1, 2});

  // y = 2 * swish(x * weight^T), in one kernel.
  const EpilogueSteps epilogue = EpilogueSteps(swish, {beta}) | steps::scale(2);
  linear_forward(context, {.data = x}, {.data = weight}, epilogue, into(y));
  fmt::print("y = {:.4f}\n", fmt::join(context.read_floats(y), " "));
  const autotune::Counters& counters = runtime.device().counters();
  fmt::print("{} candidates timed\n", counters.timed.load());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
