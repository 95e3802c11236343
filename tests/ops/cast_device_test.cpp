#include "octile/ops/cast.h"
#include "octile/ops/column_sums.h"

#include <gmock/gmock.h>

#include <bit>
#include <limits>

#include "octile/ops/scales.h"
#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/functional/operands.h"
#include "octile/runtime/functional/reductions.h"
#include "tests/ops/fp8_fixture.h"

namespace octile {
namespace {

using ::testing::ElementsAre;

using CastTest = OpTest;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr std::pair<int, int> kShapes[] = {{1, 8}, {9, 13}, {256, 256}, {333, 1001}};

std::vector<double> column_sums_plus_one(const std::vector<float>& x, int columns) {
  std::vector<double> sums(columns, 1);
  for (std::size_t i = 0; i < x.size(); ++i) sums[i % columns] += x[i];
  return sums;
}

Tensor ones(const Context& context, int count) {
  return make_tensor(context, f32, {count}, std::vector<float>(count, 1));
}

TEST_F(CastTest, RoundsEveryBf16ValueExactly) {
  std::vector<std::uint16_t> codes(1 << 16);
  for (std::size_t code = 0; code < codes.size(); ++code) codes[code] = code;
  for (const DType format : {e4m3, e5m2}) {
    for_each_plan(ops::Cast{256, 256, bf16, format}, [&](const Context& c, const ops::Plan& plan) {
      const Tensor x = c.empty(bf16, {256, 256});
      c.upload(x, std::as_bytes(std::span(codes)));
      const Destination y = make_destination(c, format, 256, 256, 1);
      c.run(plan, with_output({{"x", x}}, y));

      const std::vector<float> actual = c.read_floats(y.tensor.data);
      for (const std::uint32_t code : codes) {
        const double expected = round_to_fp8(format, std::bit_cast<float>(code << 16));
        ASSERT_TRUE(std::isnan(expected) ? std::isnan(actual[code])
                                         : actual[code] == expected &&
                                               std::signbit(actual[code]) == std::signbit(expected))
            << "code " << code << " gives " << actual[code] << ", not " << expected;
      }
    });
  }
}

TEST_F(CastTest, WidensEveryFp8CodeExactly) {
  if (!target().has_fp8()) GTEST_SKIP() << "this path has no FP8";
  std::vector<std::uint8_t> codes(256);
  for (std::size_t code = 0; code < codes.size(); ++code) codes[code] = code;
  for (const DType format : {e4m3, e5m2}) {
    const Tensor x = context().empty(format, {1, 256});
    context().upload(x, std::as_bytes(std::span(codes)));
    const Tensor y = context().empty(f32, {1, 256});
    cast(context(), x, into(y));

    const std::vector<float> actual = context().read_floats(y);
    const int steps = format == e4m3 ? 8 : 4;
    for (const int code : codes) {
      const int magnitude = code % 128, exponent = magnitude / steps;
      double expected = std::ldexp((exponent > 0 ? 1.0 : 0.0) + 1.0 * (code % steps) / steps,
                                   std::max(exponent, 1) - (format == e4m3 ? 7 : 15));
      if (format == e5m2 && magnitude == 124) expected = kInfinity;
      if (magnitude > (format == e4m3 ? 126 : 124)) {
        EXPECT_TRUE(std::isnan(actual[code])) << code;
      } else {
        EXPECT_EQ(actual[code], code < 128 ? expected : -expected) << code;
      }
    }
  }
}

TEST_F(CastTest, ScalesTransposesAndSumsInOnePass) {
  constexpr float kScale = 173.3F;  // saturates E4M3 now and then
  for (const auto& [input, format] : {std::pair{bf16, e4m3}, {bf16, e5m2}, {f32, e4m3}}) {
    for (const auto& [rows, columns] : kShapes) {
      const std::vector<float> x = representable_floats(input, rows * columns, 1);
      std::vector<double> y(x.size());
      for (std::size_t i = 0; i < x.size(); ++i) y[i] = round_to_fp8(format, x[i] * kScale);

      expect_results(ops::Cast{.rows = rows,
                               .columns = columns,
                               .input = input,
                               .output = format,
                               .transposed_copy = true,
                               .epilogue = ops::StepList::parse("column_sums")},
                     {{"y", y},
                      {"transposed", transposed(y, columns)},
                      {"amax", {largest_magnitude(x)}},
                      {"inverse scale", {1 / kScale}},
                      {"column sums", column_sums_plus_one(x, columns), 1e-5}},
                     [&](const Context& c, const ops::Plan& plan) -> Results {
                       const Tensor in = make_tensor(c, input, {rows, columns}, x);
                       const Tensor sums = ones(c, columns);
                       const Destination out = make_destination(c, format, rows, columns, kScale);
                       c.run(plan, with_output({{"x", in}, {"column_sums", sums}}, out));
                       EXPECT_THAT(c.read_integers(out.cast.non_finite), ElementsAre(0));
                       return {c.read_floats(out.tensor.data), c.read_floats(out.tensor.transposed),
                               c.read_floats(out.cast.amax),
                               c.read_floats(out.tensor.inverse_scale), c.read_floats(sums)};
                     });
    }
  }
}

TEST_F(CastTest, RaisesTheFlagOnNonFiniteInputAndKeepsItOutOfTheAmax) {
  for (const float poison : {kInfinity, -kInfinity, kNan}) {
    std::vector<float> x = random_floats(100 * 200, 2);
    x[12345] = poison;
    for_each_plan(ops::Cast{100, 200, bf16, e5m2, true}, [&](const Context& c, const auto& plan) {
      const Tensor in = make_tensor(c, bf16, {100, 200}, x);
      const Destination y = make_destination(c, e5m2, 100, 200, 1);
      c.run(plan, with_output({{"x", in}}, y));
      EXPECT_THAT(c.read_integers(y.cast.non_finite), ElementsAre(1));
      EXPECT_LT(c.read_floats(y.cast.amax)[0], 10);
    });
  }
}

TEST_F(CastTest, TransposesAndSumsOnTheirOwn) {
  for (const auto& [rows, columns] : kShapes) {
    const std::vector<float> x = representable_floats(e4m3, rows * columns, 3);
    expect_results(ops::TransposeMatrix{rows, columns, e4m3},
                   {{"y", transposed(std::vector<double>(x.begin(), x.end()), columns)}},
                   [&](const Context& c, const ops::Plan& plan) -> Results {
                     const Tensor in = make_tensor(c, e4m3, {rows, columns}, x);
                     const Tensor y = c.empty(e4m3, {columns, rows});
                     c.run(plan, {{"x", in}, {"y", y}});
                     return {c.read_floats(y)};
                   });
    for (const bool deterministic : {false, true}) {
      expect_results(ops::ColumnSums{rows, columns, bf16, deterministic},
                     {{"sums", column_sums_plus_one(x, columns), 1e-6}},
                     [&](const Context& c, const ops::Plan& plan) -> Results {
                       const Tensor in = make_tensor(c, bf16, {rows, columns}, x);
                       const Tensor sums = ones(c, columns);
                       c.run(plan, {{"x", in}, {"column_sums", sums}});
                       return {c.read_floats(sums)};
                     });
    }
  }
}

TEST_F(CastTest, FindsTheCurrentScale) {
  for (const auto& [rows, columns] : kShapes) {
    const std::vector<float> x = representable_floats(bf16, rows * columns, 4);
    const auto amax = static_cast<float>(largest_magnitude(x));
    expect_results(ops::Amax{bf16, e5m2}, {{"amax", {amax}}, {"scale", {57344 / amax}}},
                   [&](const Context& c, const ops::Plan& plan) -> Results {
                     const Tensor in = make_tensor(c, bf16, {rows, columns}, x);
                     const CurrentScale out{c.empty(f32, {1}), c.empty(f32, {1})};
                     c.run(plan, {{"x", in}, {"amax", out.amax}, {"scale", out.scale}});
                     return {c.read_floats(out.amax), c.read_floats(out.scale)};
                   });
  }
}

TEST_F(CastTest, CurrentScaleIsOneWithoutAUsableAmaxAndNeverOverflows) {
  const auto scale_of = [](float value) {
    const Tensor x = make_tensor(context(), f32, {1, 2}, {0, value});
    return context().read_floats(current_scale(context(), x, e4m3).scale)[0];
  };
  EXPECT_EQ(scale_of(0), 1);
  EXPECT_EQ(scale_of(kInfinity), 1);
  EXPECT_EQ(scale_of(kNan), 1);
  EXPECT_EQ(scale_of(1e-37F), std::numeric_limits<float>::max());
}

}  // namespace
}  // namespace octile
