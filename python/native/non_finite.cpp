#include "python/native/non_finite.h"

#include <array>
#include <limits>

#include "octile/compiler/ir/functions.h"
#include "octile/ops/tiling.h"
#include "octile/runtime/functional/operands.h"

namespace octile::python {
namespace {

using namespace ir;

// A TransformerLayer with adapters has the most.
constexpr std::array kMatrices = {"d_matrix0", "d_matrix1", "d_matrix2", "d_matrix3",
                                  "d_matrix4", "d_matrix5", "d_matrix6", "d_matrix7"};

struct PropagateNonFinite {
  static constexpr std::string_view kName = "propagate_non_finite";

  bool vectors = false;
  int matrices = 0;
  int in_bf16 = 0;  // a bit for each matrix

  void fields(auto&& f) { f("vectors", vectors), f("matrices", matrices), f("in_bf16", in_bf16); }
};

Kernel propagate_kernel(const PropagateNonFinite& p, const ops::Tiling& tiling) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  Builder k("propagate_non_finite", tiling.options());
  const Global forward_flag = k.input("forward_flag", i32, {1});
  const Global backward_flag = k.input("backward_flag", i32, {1});
  k.grid(tiling.programs);

  const auto fill_if = [&](Value raised, const char* name, DType element) {
    const Global gradient = k.inout(name, element, {dynamic, dynamic});
    k.when(raised, [&] {
      ops::for_each_tile(gradient, tiling.tile, [&](Value row, Value column) {
        gradient.store({row, column}, cast(element, k.full({f32, tiling.tile}, kNan)));
      });
    });
  };
  const Value in_backward = backward_flag.load({0}) != 0;
  const Value in_either = in_backward | (forward_flag.load({0}) != 0);
  fill_if(in_backward, "d_x", bf16);
  if (p.vectors) fill_if(in_backward, "d_vectors", f32);
  for (int index = 0; index < p.matrices; ++index)
    fill_if(in_either, kMatrices.at(index), (p.in_bf16 >> index & 1) != 0 ? bf16 : f32);
  return k.finish();
}

std::vector<ops::Candidate> candidates(const PropagateNonFinite& problem, const Target& target) {
  // The grid is small, since nearly every launch has nothing to do.
  const ops::Tiling tiling{.tile = {8, 256}, .programs = target.is_cpu() ? 1 : 32};
  return ops::kernel_candidates(propagate_kernel, problem, {tiling});
}

}  // namespace

void propagate_non_finite(const Context& context, const Tensor& forward_flag,
                          const Tensor& backward_flag, const Gradients& gradients) {
  PropagateNonFinite problem{.vectors = static_cast<bool>(gradients.vectors)};
  std::vector<Named> arguments = {
      {"forward_flag", forward_flag}, {"backward_flag", backward_flag}, {"d_x", gradients.input}};
  if (problem.vectors) arguments.emplace_back("d_vectors", as_matrix(gradients.vectors));
  for (const Tensor& matrix : gradients.matrices) {
    if (!matrix) continue;
    if (matrix.element() == bf16) problem.in_bf16 |= 1 << problem.matrices;
    arguments.emplace_back(kMatrices.at(problem.matrices++), matrix);
  }
  context.run(problem, arguments);
}

}  // namespace octile::python
