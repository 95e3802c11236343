#include "octile/runtime/functional/permutation.h"
#include "tests/support/op_fixture.h"

namespace octile {
namespace {

using HugePermutation = DeviceTest;

TEST_F(HugePermutation, ReachesItsLastRowPastTwoBillionElements) {
  constexpr int kTokens = (1 << 18) + 2, kWidth = 8192;
  const Context& c = context();
  if (c.device().available_bytes() < std::size_t{14} << 30) GTEST_SKIP() << "needs 14 GiB";

  // The first token and the last change places: every other goes to the middle expert.
  std::vector<std::int32_t> ids(kTokens, 1);
  ids.front() = 2;
  ids.back() = 0;
  const Permutation p = route_by_index(c, make_integers(c, {kTokens, 1}, ids), 3);
  const auto row = [](const Tensor& matrix, int index) { return matrix.slice(0, index, 1); };
  const std::vector<float> first = representable_floats(bf16, kWidth, 1);
  const std::vector<float> last = representable_floats(bf16, kWidth, 2);
  const Tensor x = c.zeros(bf16, {kTokens, kWidth});
  c.write(row(x, 0), first);
  c.write(row(x, kTokens - 1), last);

  const Tensor y = permute(c, p, x);
  EXPECT_EQ(c.read_floats(row(y, kTokens - 1)), first);
  EXPECT_EQ(c.read_floats(row(y, 0)), last);
  const Tensor back = unpermute(c, p, y);
  EXPECT_EQ(c.read_floats(row(back, 0)), first);
  EXPECT_EQ(c.read_floats(row(back, kTokens - 1)), last);
}

}  // namespace
}  // namespace octile
