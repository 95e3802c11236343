#include <fmt/core.h>

#include <numeric>

#include "octile/runtime/functional/matmul.h"
#include "tests/support/device_fixture.h"

namespace octile {
namespace {

class AccumulationTest : public DeviceTest {
 protected:
  static constexpr int kSide = 16;

  // [tokens, kSide], held transposed. Its elements have a deviation of 1.
  static QuantizedTensor operand(DType element, int tokens, float mean, int seed) {
    std::vector<float> values = random_floats(std::size_t{kSide} * tokens, seed);
    for (float& value : values) value += mean;
    return {.transposed = make_tensor(context(), element, {kSide, tokens}, values),
            .inverse_scale = make_tensor(context(), f32, {1}, {1})};
  }

  // Against FP64 on the same FP8 operands. Tensor cores truncate, which matters most where the
  // terms agree in sign, as a mean makes them.
  static double error(int tokens, float mean, Accumulation accumulation) {
    // So many results that the sum is not split among programs.
    constexpr int kRepeats = 128;
    QuantizedTensor d_y = operand(e5m2, tokens, mean, 1), x = operand(e4m3, tokens, mean, 2);
    const std::vector<float> a = context().read_floats(d_y.transposed),
                             b = context().read_floats(x.transposed);
    std::vector<double> expected;
    for (auto row = a.begin(); row != a.end(); row += tokens) {
      for (auto column = b.begin(); column != b.end(); column += tokens)
        expected.push_back(std::inner_product(row, row + tokens, column, 0.0));
    }
    for (Tensor* matrix : {&d_y.transposed, &x.transposed}) {
      const Tensor tall = context().zeros(matrix->element(), {kRepeats * kSide, tokens});
      context().stream().copy(tall.data(), matrix->data(), matrix->span_bytes());
      *matrix = tall;
    }
    const Tensor d_weight = context().empty(f32, {kRepeats * kSide, kRepeats * kSide});
    linear_weight_gradient(context(), d_y, x, into(d_weight), false, {}, accumulation);
    return relative_error(context().read_floats(d_weight.slice(0, 0, kSide).slice(1, 0, kSide)),
                          expected);
  }
};

TEST_F(AccumulationTest, LosesLessThanTheCastsToFp8Do) {
  if (!target().has_fp8()) GTEST_SKIP() << "this path has no FP8";
  for (const int tokens : {4096, 16384, 32768}) {
    for (const float mean : {0.0F, 0.1F, 0.3F}) {
      const double fast = error(tokens, mean, Accumulation::fast);
      const double promoted = error(tokens, mean, Accumulation::promoted);
      fmt::print("{} tokens, mean {}: fast {:.2e}, promoted {:.2e}\n", tokens, mean, fast,
                 promoted);
      EXPECT_LE(fast, mean < 0.2F ? 0.006 : 0.035);  // the casts change each term by 6%
      EXPECT_LE(promoted, 1e-3);
    }
  }
}

}  // namespace
}  // namespace octile
