#include <fmt/core.h>

#include "octile/runtime/functional/attention.h"
#include "tests/support/device_fixture.h"

namespace octile {
namespace {

using Fp8AttentionTest = DeviceTest;

// Four roundings to E4M3, of 2.7% each, and the tensor cores' short sum over all the keys.
TEST_F(Fp8AttentionTest, FollowsBf16AtLength8192) {
  if (!target().has_fp8()) GTEST_SKIP() << "this path has no FP8";
  constexpr Sequences kSequence{1, 8192};
  constexpr int kHeadSize = 128;
  const Context& c = context();
  const Tensor qkv = random_tensor(c, bf16, {kSequence.length, 3 * kHeadSize}, 1);
  const double error = relative_error(c.read_floats(fp8_causal_attention(c, qkv, kSequence, 1)),
                                      c.read_floats(causal_attention(c, qkv, kSequence, 1).output));
  fmt::print("relative error {:.4f}\n", error);
  EXPECT_LE(error, 0.065);
}

}  // namespace
}  // namespace octile
