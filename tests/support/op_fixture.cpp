#include "tests/support/op_fixture.h"

namespace octile {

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
