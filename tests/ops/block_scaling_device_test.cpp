// Each kernel that writes block scales must give what its wide result gives when cast on the host.
#include <gmock/gmock.h>

#include <limits>
#include <numeric>

#include "octile/ops/adamw.h"
#include "octile/runtime/functional/blocks.h"
#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/functional/matmul.h"
#include "octile/runtime/functional/norm.h"
#include "octile/runtime/functional/operands.h"
#include "octile/runtime/functional/permutation.h"
#include "tests/ops/fp8_fixture.h"
#include "tests/support/rejects.h"

namespace octile {
namespace {

using ::testing::ElementsAre;

constexpr QuantFormat kActivations{e4m3, k1x128, ScaleType::power_of_two};
constexpr QuantFormat kWeights{e4m3, k128x128, ScaleType::power_of_two};
constexpr QuantFormat kMxLike{e5m2, {1, 32}, ScaleType::power_of_two};
constexpr QuantFormat kSmallSquares{e4m3, {16, 16}, ScaleType::f32};

struct HostCopy {
  std::vector<double> elements, inverse_scales, dequantized;
};

// Appends one matrix, from the recipe's definition.
void quantize_on_host(const QuantFormat& format, const std::vector<float>& x, int columns,
                      HostCopy& copy) {
  const auto [height, width] = format.block;
  const int rows = static_cast<int>(x.size()) / columns;
  const int down = (rows + height - 1) / height, across = (columns + width - 1) / width;
  const auto block_of = [&](int i) {
    const int row = i / columns / height, column = i % columns / width;
    return height > 1 ? row * across + column : column * down + row;
  };
  std::vector<float> scales(down * across);
  for (int i = 0; i < x.size(); ++i)
    scales[block_of(i)] = std::max(scales[block_of(i)], std::abs(x[i]));
  for (float& scale : scales) {
    scale = scale == 0 ? 1 : (format.element == e4m3 ? 448 : 57344) / scale;
    if (format.scale == ScaleType::power_of_two) scale = std::ldexp(1.0F, std::ilogb(scale));
    copy.inverse_scales.push_back(1 / scale);
  }
  for (int i = 0; i < x.size(); ++i) {
    copy.elements.push_back(round_to_fp8(format.element, x[i] * scales[block_of(i)]));
    copy.dequantized.push_back(copy.elements.back() / scales[block_of(i)]);
  }
}

struct Copies {
  bool plain = true, transposed = true;
};

Destination block_destination(const Context& c, const QuantFormat& format, int rows, int columns,
                              Copies copies = {}, int groups = 1) {
  Destination y{{.granularity = format.block, .scale_type = format.scale},
                {.non_finite = c.zeros(i32, {1})}};
  if (copies.plain) y.tensor.data = c.empty(format.element, {rows, columns});
  if (copies.transposed) y.tensor.transposed = c.empty(format.element, {columns, rows});
  allocate_block_scales(c, y.tensor, groups);
  return y;
}

// Rows of very different sizes, and every seventh all zero.
Tensor uneven_matrix(const Context& c, int rows, int columns, DType element = bf16) {
  std::vector<float> x = random_floats(rows * columns, 1);
  for (int i = 0; i < x.size(); ++i)
    x[i] = i / columns % 7 == 3 ? 0 : std::ldexp(x[i], i / columns % 5 - 2);
  return make_tensor(c, element, {rows, columns}, x);
}

class BlockScalingTest : public OpTest {
 protected:
  using Producer = std::function<void(const Context&, const Destination&)>;

  void SetUp() override {
    OpTest::SetUp();
    if (!IsSkipped() && !target().has_fp8()) GTEST_SKIP() << "this path has no FP8";
  }

  // Without a GPU, Hopper's kernels run on the checking interpreter too.
  static std::vector<const Context*> contexts() {
    if (on_gpu()) return {&context()};
    return {&context(), &checked_context(90)};
  }

  // On a GPU, two kernels may contract their arithmetic differently, and so round a few values
  // apart.
  static double tolerance() { return on_gpu() ? 3e-3 : 0; }

  static void expect_cast_of(const Context& c, const Tensor& wide, const Destination& y,
                             int groups = 1) {
    const QuantizedTensor& got = y.tensor;
    const int rows = static_cast<int>(got.rows()) / groups,
              columns = static_cast<int>(got.columns());
    HostCopy plain, flipped;
    for (int group = 0; group < groups; ++group) {
      const std::vector<float> matrix = c.read_floats(wide.slice(0, group * rows, rows));
      quantize_on_host(got.format(), matrix, columns, plain);
      quantize_on_host(got.format(), transposed(matrix, columns), rows, flipped);
    }
    const auto expect = [&](const char* name, const Tensor& actual, const auto& expected) {
      if (actual) EXPECT_LE(relative_error(c.read_floats(actual), expected), tolerance()) << name;
    };
    expect("elements", got.data, plain.elements);
    expect("scales", got.inverse_scale, plain.inverse_scales);
    expect("transposed elements", unstack_transposed(got.transposed, groups), flipped.elements);
    expect("transposed scales", got.transposed_inverse_scale, flipped.inverse_scales);
    EXPECT_THAT(c.read_integers(y.cast.non_finite), ElementsAre(0));
  }

  static void expect_same_as_separate_cast(int rows, int columns, const Producer& produce,
                                           std::initializer_list<QuantFormat> formats = {
                                               kActivations, kMxLike}) {
    for (const Context* c : contexts()) {
      const Tensor wide = c->empty(bf16, {rows, columns});
      produce(*c, into(wide));
      for (const QuantFormat& format : formats) {
        for (const Copies copies : {Copies{}, {true, false}, {false, true}}) {
          SCOPED_TRACE(fmt::format("{}, {}x{} blocks, copies {} {}", c->target().name(),
                                   format.block.rows, format.block.columns, copies.plain,
                                   copies.transposed));
          const Destination y = block_destination(*c, format, rows, columns, copies);
          produce(*c, y);
          expect_cast_of(*c, wide, y);
        }
      }
    }
  }
};

TEST(QuantFormat, CountsItsBitsAndRefusesWhatNoKernelWrites) {
  EXPECT_EQ((QuantFormat{bf16}.bits(3, 130)), 3 * 130 * 16);
  EXPECT_EQ((QuantFormat{e4m3}.bits(3, 130)), 3 * 130 * 8 + 32);
  EXPECT_EQ(kActivations.bits(3, 130), 3 * 130 * 8 + 6 * 32);
  EXPECT_EQ(kWeights.bits(3, 130), 3 * 130 * 8 + 2 * 32);
  EXPECT_REJECTS((QuantFormat{e4m3, {2, 128}}.validate()), "not 2x128");
  EXPECT_REJECTS((QuantFormat{e4m3, {1, 48}}.validate()), "not 1x48");
  EXPECT_REJECTS((QuantFormat{bf16, k1x128}.validate()), "not bf16");
}

TEST(QuantFormat, KeepsTheReleasedNamesOfBlockShapes) {
  const QuantizedTensor x{.granularity = Granularity::strips};
  EXPECT_TRUE(x.granularity == k1x128);
  EXPECT_TRUE(x.granularity == Granularity::strips);
  EXPECT_TRUE(Granularity(k128x128) == Granularity::squares);
  EXPECT_TRUE(QuantizedTensor().granularity == Granularity::tensor);
  switch (x.granularity) {
    case Granularity::strips: break;
    default: ADD_FAILURE();
  }
}

TEST_F(BlockScalingTest, ACastTakesAnyBlockShape) {
  for (const Context* c : contexts()) {
    for (const QuantFormat& format : {kActivations, kWeights, kMxLike, kSmallSquares}) {
      const Tensor x = uneven_matrix(*c, 150, 136);
      const Destination y = block_destination(*c, format, 150, 136);
      block_cast(*c, x, y);
      expect_cast_of(*c, x, y);
    }
  }
}

TEST_F(BlockScalingTest, Norms) {
  for (const bool rms : {false, true}) {
    expect_same_as_separate_cast(150, 136, [&](const Context& c, const Destination& y) {
      layer_norm(c, uneven_matrix(c, 150, 136), random_tensor(c, f32, {136}, 2),
                 rms ? Tensor() : random_tensor(c, f32, {136}, 3, 4), 1e-5F, y);
    });
  }
}

TEST_F(BlockScalingTest, PermuteWithPaddingAndProbabilities) {
  constexpr int kTokens = 40, kSize = 200;
  std::vector<std::int32_t> ids(2 * kTokens);
  for (int i = 0; i < ids.size(); ++i) ids[i] = i % 11 == 0 ? -1 : i % 3;
  for (const bool weighted : {false, true}) {
    expect_same_as_separate_cast(kSize, 136, [&](const Context& c, const Destination& y) {
      permute(c, route_by_index(c, make_integers(c, {kTokens, 2}, ids), 3, {64, kSize}),
              uneven_matrix(c, kTokens, 136), y,
              weighted ? random_tensor(c, f32, {kTokens, 2}, 2) : Tensor());
    });
  }
}

TEST_F(BlockScalingTest, ActivationsAndTheirGradients) {
  const ops::Activation swiglu = ops::Activation::silu().gated();
  for (const int width : {128, 72}) {  // the second is no whole block
    expect_same_as_separate_cast(150, width, [&](const Context& c, const Destination& y) {
      activate(c, swiglu, uneven_matrix(c, 150, 2 * width), y);
    });
    expect_same_as_separate_cast(150, 2 * width, [&](const Context& c, const Destination& y) {
      const Tensor x = random_tensor(c, bf16, {150, 2 * width}, 2);
      cast(c, uneven_matrix(c, 150, width), steps::activation_gradient(swiglu, x), y);
    });
  }
}

// One scale for the whole of `x`, or blocks.
QuantizedTensor operand(const Context& c, const Tensor& x, BlockShape block, int groups = 1) {
  const auto rows = static_cast<int>(x.extent(0)), columns = static_cast<int>(x.extent(1));
  const Destination y = block == kPerTensor ? make_destination(c, e4m3, rows, columns, 12)
                                            : block_destination(c, {e4m3, block}, rows, columns,
                                                                {true, false}, groups);
  cast(c, x, y);
  return y.tensor;
}

TEST_F(BlockScalingTest, AProductsEpilogue) {
  // Enough tiles to fill the device, below which a separate cast is chosen.
  const int rows = on_gpu() ? 4100 : 150;
  constexpr int kColumns = 264, kTerms = 136;
  expect_same_as_separate_cast(
      rows, kColumns,
      [&](const Context& c, const Destination& y) {
        linear_forward(c, operand(c, uneven_matrix(c, rows, kTerms), k1x128),
                       operand(c, random_tensor(c, bf16, {kColumns, kTerms}, 2), k128x128),
                       {.bias = random_tensor(c, f32, {kColumns}, 3), .gelu = true}, y);
      },
      {kActivations});
}

TEST_F(BlockScalingTest, AProductMixesBlocksWithATensorScale) {
  constexpr int kRows = 70, kColumns = 136, kTerms = 264;
  for (const Context* c : contexts()) {
    const auto dequantized = [&](const Tensor& x, BlockShape block) {
      const std::vector<float> values = c->read_floats(x);
      HostCopy copy;
      if (block != kPerTensor) quantize_on_host({e4m3, block}, values, kTerms, copy);
      for (std::size_t i = copy.dequantized.size(); i < values.size(); ++i)
        copy.dequantized.push_back(round_to_fp8(e4m3, values[i] * 12) / 12);
      return copy.dequantized;
    };
    const Tensor a = uneven_matrix(*c, kRows, kTerms),
                 b = random_tensor(*c, bf16, {kColumns, kTerms}, 2);
    for (const auto& [of_a, of_b] :
         {std::pair{k1x128, kPerTensor}, {kPerTensor, k128x128}, {kPerTensor, k1x128}}) {
      const std::vector<double> left = dequantized(a, of_a), right = dequantized(b, of_b);
      std::vector<double> expected;
      for (auto row = left.begin(); row != left.end(); row += kTerms) {
        for (auto column = right.begin(); column != right.end(); column += kTerms)
          expected.push_back(std::inner_product(row, row + kTerms, column, 0.0));
      }
      const Tensor y = c->empty(f32, {kRows, kColumns});
      linear_forward(*c, operand(*c, a, of_a), operand(*c, b, of_b), {}, into(y));
      EXPECT_LE(relative_error(c->read_floats(y), expected), on_gpu() ? 1e-3 : 1e-5);
    }
  }
}

TEST_F(BlockScalingTest, AProductRefusesBlocksThatItCannotApply) {
  const Context& c = context();
  const QuantizedTensor x = operand(c, uneven_matrix(c, 32, 32), kMxLike.block);
  EXPECT_REJECTS(linear_forward(c, x, x, {}, into(c.empty(f32, {32, 32}))), "not 1x32 and 1x32");
}

TEST_F(BlockScalingTest, AProducerFlagsWhatIsNotFinite) {
  const Context& c = context();
  const Destination y = block_destination(c, kActivations, 1, 2);
  const Tensor gain = make_tensor(c, f32, {2}, {1, std::numeric_limits<float>::infinity()});
  layer_norm(c, make_tensor(c, bf16, {1, 2}, {1, 2}), gain, {}, 0, y);
  EXPECT_THAT(c.read_integers(y.cast.non_finite), ElementsAre(1));
}

TEST_F(BlockScalingTest, AdamWCopiesEachMatrixOfAStack) {
  for (const auto& [groups, rows] : {std::pair{1, 150}, {2, 256}}) {
    constexpr int kColumns = 136;
    const ops::AdamWUpdate problem{.rows = rows,
                                   .columns = kColumns,
                                   .copy = e4m3,
                                   .transposed_copy = true,
                                   .blocks = {kWeights.block, kWeights.scale}};
    for_each_plan(problem, [&](const Context& c, const ops::Plan& plan) {
      const Tensor weight = uneven_matrix(c, rows, kColumns, f32);
      const Tensor gradient = random_tensor(c, f32, {rows, kColumns}, 2);
      // With no moments, a first step moves each weight by the rate, against its gradient.
      std::vector<float> expected = c.read_floats(weight);
      const std::vector<float> gradients = c.read_floats(gradient);
      for (int i = 0; i < expected.size(); ++i) expected[i] -= std::copysign(0.5F, gradients[i]);

      const Destination y = block_destination(c, kWeights, rows, kColumns, {}, groups);
      c.run(plan, with_output({{"weight", weight},
                               {"gradient", gradient},
                               {"first_moment", c.zeros(f32, {rows, kColumns})},
                               {"second_moment", c.zeros(f32, {rows, kColumns})},
                               {"learning_rate", make_tensor(c, f32, {1}, {0.5F})},
                               {"factor", make_tensor(c, f32, {1}, {1})},
                               {"skip", c.zeros(i32, {1})},
                               {"counts", make_integers(c, {2}, {1, 0})},
                               {"beta1", 0.9F},
                               {"beta2", 0.95F},
                               {"epsilon", 1e-12F},
                               {"weight_decay", 0.0F}},
                              y));
      EXPECT_LE(relative_error(c.read_floats(weight), expected), 1e-4);
      expect_cast_of(c, weight, y, groups);
    });
  }
}

}  // namespace
}  // namespace octile
