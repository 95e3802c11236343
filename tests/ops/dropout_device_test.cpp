#include "octile/ops/dropout.h"

#include <algorithm>
#include <cmath>

#include "tests/support/op_fixture.h"

namespace octile {
namespace {

class Dropout : public OpTest {
 protected:
  static constexpr int kRows = 4200, kColumns = 250;

  // Of ones, with a residual of 4.
  static std::vector<float> run(const Context& on, float rate,
                                const std::vector<std::int32_t>& seed) {
    const auto filled = [&](float value) {
      return make_tensor(on, f32, {kRows, kColumns},
                         std::vector<float>(std::size_t{kRows} * kColumns, value));
    };
    const Tensor y = filled(-1);
    on.run(ops::Dropout{kColumns, f32, true}, {{"x", filled(1)},
                                               {"residual", filled(4)},
                                               {"y", y},
                                               {"dropout_rate", rate},
                                               {"dropout_seed", make_integers(on, {2}, seed)}});
    return on.read_floats(y);
  }
};

TEST_F(Dropout, ScalesWhatItKeepsAndRepeatsOnEveryDevice) {
  const std::vector<float> y = run(context(), 0.75, {1, 2});
  const auto kept = std::ranges::count(y, 8);
  EXPECT_EQ(kept + std::ranges::count(y, 4), y.size());
  EXPECT_NEAR(1.0 * kept / y.size(), 0.25, 0.002);
  EXPECT_TRUE(y == run(cpu_context(), 0.75, {1, 2}));
  EXPECT_EQ(std::ranges::count(run(context(), 0, {1, 2}), 5), y.size());
  EXPECT_EQ(std::ranges::count(run(context(), 1, {1, 2}), 4), y.size());
}

TEST_F(Dropout, NeighboursAndSeedsAreIndependent) {
  const std::vector<float> y = run(context(), 0.5, {1, 2});
  const auto expect_independent = [&](const std::vector<float>& other, std::size_t shift) {
    const double pairs = y.size() - shift;
    double equal = 0;
    for (std::size_t i = shift; i < y.size(); ++i) equal += y[i] == other[i - shift] ? 1 : 0;
    EXPECT_NEAR(equal / pairs, 0.5, 2.5 / std::sqrt(pairs)) << shift;  // five deviations
  };
  for (const int shift : {1, 2, 16, kColumns, kColumns + 1, 8 * kColumns, 4096 * kColumns})
    expect_independent(y, shift);
  expect_independent(run(context(), 0.5, {2, 2}), 0);
  expect_independent(run(context(), 0.5, {1, 3}), 0);
}

}  // namespace
}  // namespace octile
