#include "tests/support/op_fixture.h"

#include "octile/autotune/parallel.h"

namespace octile {

void OpTest::for_each_plan(const autotune::AnyProblem& problem, const PlanUser& use) {
  for (const Context* where : {&cpu_context(), on_gpu() ? &context() : &checked_context(90)}) {
    const std::vector<ops::Candidate> candidates = problem.list_candidates(where->target());
    for (const ops::Plan first = candidates.front().build();
         const ir::Kernel& kernel : first.kernels) {
      if (!has_types_for(where->target(), kernel)) GTEST_SKIP() << "this path has no FP8";
    }
    std::vector<ops::Plan> plans(candidates.size());
    // Compiling is most of a GPU test's time.
    autotune::for_each_in_parallel(plans.size(), [&](std::size_t i) {
      plans[i] = candidates[i].build();
      for (const ir::Kernel& kernel : plans[i].kernels) where->device().load(kernel);
    });
    for (std::size_t i = 0; i < plans.size(); ++i) {
      SCOPED_TRACE(where->target().name() + " " + candidates[i].name);
      use(*where, plans[i]);
    }
  }
}

void OpTest::compare(const Results& results, const std::vector<Expectation>& expected,
                     const Results& interpreted) {
  ASSERT_EQ(results.size(), expected.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    const auto& [name, values, tolerance] = expected[i];
    EXPECT_LE(relative_error(results[i], values), tolerance) << name << ", against the reference";
    EXPECT_LE(relative_error(results[i], interpreted[i]), tolerance)
        << name << ", against the interpreter";
  }
}

std::vector<float> representable_floats(DType element, std::size_t count, std::uint64_t seed,
                                        float deviation) {
  const Context& context = cpu_context();
  return context.read_floats(
      random_tensor(context, element, {static_cast<std::int64_t>(count)}, seed, deviation));
}

Tensor make_integers(const Context& context, const std::vector<std::int64_t>& extents,
                     const std::vector<std::int32_t>& values) {
  Tensor tensor = context.empty(i32, extents);
  context.write(tensor, values);
  return tensor;
}

}  // namespace octile
