#include "octile/compiler/interpreter/matmul.h"

#include <gtest/gtest.h>

#include <vector>

namespace octile::interpreter {
namespace {

TEST(ShortAccumulator, KeepsFourteenBitsAfterEachThirtyTwoTerms) {
  // 128 * 128, then a 1 among the next 32 terms, and a 1 and a 2 among the last.
  const auto sum = [](DType element) {
    std::vector<float> a(96), b(96, 1);
    a[0] = b[0] = 128;
    a[40] = a[70] = 1;
    a[71] = 2;
    float c = 0;
    const auto bytes = [](float* data) { return reinterpret_cast<std::byte*>(data); };
    matmul({bytes(a.data()), element, {1, 96}, 96}, {bytes(b.data()), element, {96, 1}, 1},
           {bytes(&c), f32, {1, 1}, 1}, false);
    return c;
  };
  set_short_accumulator(true);
  EXPECT_EQ(sum(e4m3), 16384 + 2);
  EXPECT_EQ(sum(bf16), 16384 + 4);
  set_short_accumulator(false);
  EXPECT_EQ(sum(e4m3), 16384 + 4);
}

}  // namespace
}  // namespace octile::interpreter
