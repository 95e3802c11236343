#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tests/support/device_fixture.h"

namespace octile {

// What one of an op's results should be, to a relative error in the 2-norm.
struct Expectation {
  std::string name;
  std::vector<double> values;
  double tolerance = 0;
};

class OpTest : public DeviceTest {
 protected:
  using PlanUser = std::function<void(const Context&, const ops::Plan&)>;
  using Results = std::vector<std::vector<float>>;

  // Visits the interpreter's candidates, and then the GPU's. Without a GPU, Hopper's run on the
  // checking interpreter. If the GPU lacks the problem's types, the test goes on but counts as
  // skipped.
  static void for_each_plan(const autotune::AnyProblem& problem, const PlanUser& use);

  // Every candidate must agree with `expected` and with the interpreter.
  template <ops::Problem P>
  static void expect_results(const P& problem, const std::vector<Expectation>& expected,
                             const std::function<Results(const Context&, const ops::Plan&)>& run) {
    Results interpreted;
    for_each_plan(problem, [&](const Context& where, const ops::Plan& plan) {
      const Results results = run(where, plan);
      if (interpreted.empty()) interpreted = results;
      compare(results, expected, interpreted);
    });
  }

 private:
  static void compare(const Results& results, const std::vector<Expectation>& expected,
                      const Results& interpreted);
};

// Normal draws that `element` holds exactly.
std::vector<float> representable_floats(DType element, std::size_t count, std::uint64_t seed,
                                        float deviation = 1);
Tensor make_integers(const Context& context, const std::vector<std::int64_t>& extents,
                     const std::vector<std::int32_t>& values);

// The relative error that rounding to `element` explains, with room for f32 arithmetic.
constexpr double rounding_error(DType element) { return element == f32 ? 2e-5 : 4e-3; }

}  // namespace octile
