#include "octile/ops/activation_ops.h"

#include <map>

#include "octile/ops/activation.h"
#include "octile/ops/cast.h"
#include "octile/ops/planning.h"

namespace octile::ops {
namespace {

template <class P>
std::vector<Candidate> as_cast(const P& problem, const Step& step, const Target& target) {
  require_float_matrix(P::kName, problem.columns, problem.element);
  return candidates(Cast{.columns = problem.columns,
                         .input = problem.element,
                         .output = problem.element,
                         .epilogue = {step},
                         .activation = problem.element},
                    target);
}

template <class P>
std::vector<Candidate> backward(const P& problem, const Activation& activation,
                                const Target& target) {
  std::vector<Candidate> offered = as_cast(problem, activation.gradient_step(), target);
  for (Candidate& candidate : offered) {
    candidate.build = [build = candidate.build] {
      const std::map<std::string, std::string> names = {
          {"x", "d_y"}, {"preactivation", "x"}, {"y", "d_x"}};
      Plan plan = build();
      ir::Kernel& kernel = plan.kernels.front();
      kernel.name = P::kName;
      for (ir::Parameter& parameter : kernel.parameters) parameter.name = names.at(parameter.name);
      return plan;
    };
  }
  return offered;
}

}  // namespace

std::vector<Candidate> candidates(const GeluForward& problem, const Target& target) {
  return as_cast(problem, Activation::gelu_tanh().step(), target);
}

std::vector<Candidate> candidates(const GeluBackward& problem, const Target& target) {
  return backward(problem, Activation::gelu_tanh(), target);
}

std::vector<Candidate> candidates(const SwigluBackward& problem, const Target& target) {
  return backward(problem, Activation::silu().gated(), target);
}

}  // namespace octile::ops
