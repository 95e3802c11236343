#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "octile/ops/gemm/gemm.h"
#include "octile/ops/mx/cast.h"
#include "octile/runtime/functional/blocks.h"
#include "octile/runtime/functional/mx.h"
#include "tests/support/op_fixture.h"
#include "tests/support/rejects.h"

namespace octile {
namespace {

using Bytes = std::vector<std::uint8_t>;

// An encoding as its specification lists it, whose nearest value is found by search.
class Encoding {
 public:
  Encoding(int mantissa_bits, int bias, int codes, int sign) : sign_(sign) {
    const int steps = 1 << mantissa_bits;
    for (int code = 0; code < codes; ++code) {
      const int field = code / steps;
      values_.push_back(std::ldexp((field > 0 ? 1 : 0) + 1.0 * (code % steps) / steps,
                                   std::max(field, 1) - bias));
    }
  }

  [[nodiscard]] const std::vector<double>& magnitudes() const { return values_; }
  [[nodiscard]] double value(int code) const {
    return code >= sign_ ? -values_[code - sign_] : values_[code];
  }
  [[nodiscard]] int code(double x) const {
    const double magnitude = std::min(std::abs(x), values_.back());
    int code = std::ranges::lower_bound(values_, magnitude) - values_.begin();
    const double lead = code == 0 ? 1 : 2 * magnitude - values_[code - 1] - values_[code];
    if (lead < 0 || (lead == 0 && code % 2 == 1)) --code;
    return code + (std::signbit(x) ? sign_ : 0);
  }

 private:
  std::vector<double> values_;
  int sign_;
};

Encoding encoding_of(std::string_view format) {
  if (format == "mxfp8") return {3, 7, 127, 128};
  if (format == "mxfp8-e5m2") return {2, 15, 124, 128};
  if (format == "mxfp6") return {3, 1, 32, 32};
  if (format == "mxfp6-e3m2") return {2, 3, 32, 32};
  return {1, 1, 8, 8};
}

struct Encoded {
  Bytes codes, scales;
  std::vector<float> values;  // but for the tensor's scale
  float tensor_scale = 1;
};

Encoded reference(const std::vector<float>& x, int columns, std::string_view format,
                  ir::Shape block, bool floor_scales = false) {
  const Encoding elements = encoding_of(format), e4m3 = encoding_of("mxfp8");
  const int across = (columns + block.columns - 1) / block.columns;
  const auto block_of = [&](int i) {
    return i / columns / block.rows * across + i % columns / block.columns;
  };
  std::vector<float> amaxes(block_of(std::ssize(x) - 1) + 1);
  for (int i = 0; i < x.size(); ++i)
    amaxes[block_of(i)] = std::max(amaxes[block_of(i)], std::abs(x[i]));

  Encoded y{.tensor_scale = 2688 / std::ranges::max(amaxes)};
  std::vector<double> scales;
  for (const float amax : amaxes) {
    if (format == "nvfp4") {
      y.scales.push_back(e4m3.code(amax * (y.tensor_scale * (1 / 6.0F))));
      scales.push_back(e4m3.value(y.scales.back()));
      continue;
    }
    const double largest = elements.magnitudes().back();
    const double bound =
        floor_scales ? std::nextafter(std::exp2(std::ilogb(largest) + 1), 0) : largest;
    int exponent = -127;
    while (amax > std::ldexp(bound, exponent)) ++exponent;
    y.scales.push_back(exponent + 127);
    scales.push_back(std::ldexp(1, exponent));
  }
  for (int i = 0; i < x.size(); ++i) {
    const double scale = scales[block_of(i)];
    const float multiplier = std::min(1 / (static_cast<float>(scale) * (1 / y.tensor_scale)),
                                      std::numeric_limits<float>::max());
    y.codes.push_back(elements.code(format == "nvfp4" ? x[i] * multiplier : x[i] / scale));
    y.values.push_back(elements.value(y.codes.back()) * scale);
  }
  return y;
}

// Rows of very different sizes, zero blocks, and then every tie between the format's elements.
std::vector<float> hard_matrix(std::string_view format, int rows, int columns) {
  std::vector<float> x = representable_floats(bf16, std::size_t{1} * rows * columns, 1);
  for (int i = 0; i < x.size(); ++i) {
    const int row = i / columns;
    x[i] = row < 32 && i % columns < 32 ? x[i] * 0
                                        : std::ldexp(x[i], row % 9 == 0 ? -100 : -(row % 13));
  }
  const std::vector<double> steps = encoding_of(format).magnitudes();
  const double unit = format == "nvfp4" ? 448 : 1;
  for (int i = 0, tie = 0; i < 4 * columns; ++i) {
    const std::size_t below = i % columns % 16 == 0 ? 0 : tie++ % (steps.size() - 1);
    const double magnitude =
        i % columns % 16 == 0 ? steps.back() : (steps[below] + steps[below + 1]) / 2;
    x[40 * columns + i] = magnitude * unit * (i % 3 == 0 ? -1 : 1);
  }
  return x;
}

Bytes bytes_of(const Context& context, const Tensor& tensor) {
  Bytes bytes(tensor.size());
  context.download(std::as_writable_bytes(std::span(bytes)), tensor);
  return bytes;
}

Tensor byte_matrix(const Context& context, const Bytes& bytes, int rows) {
  Tensor tensor = context.empty(u8, {rows, std::ssize(bytes) / rows});
  context.upload(tensor, std::as_bytes(std::span(bytes)));
  return tensor;
}

class Mx : public OpTest {
 protected:
  static std::vector<const Context*> devices() {
    return {&cpu_context(), on_gpu() ? &context() : &checked_context(90)};
  }
};

TEST_F(Mx, CastsEqualTheReferenceBitForBit) {
  constexpr int kRows = 70, kColumns = 150;
  for (const MxFormat& format : kMxFormats) {
    const std::vector<float> x = hard_matrix(format.name, kRows, kColumns);
    const int n = format.name == "nvfp4" ? 16 : 32;
    for (const auto& [blocks, shape] : {std::pair{MxBlocks::along_rows, ir::Shape{1, n}},
                                        {MxBlocks::along_columns, {n, 1}},
                                        {MxBlocks::squares, {n, n}}}) {
      for (const bool floor_scales : {false, true}) {
        if (floor_scales && n == 16) continue;
        SCOPED_TRACE(
            fmt::format("{} {}x{} {}", format.name, shape.rows, shape.columns, floor_scales));
        const Encoded expected = reference(x, kColumns, format.name, shape, floor_scales);
        for (const Context* on : devices()) {
          const Tensor given = make_tensor(*on, f32, {kRows, kColumns}, x);
          const MxCodes y = encode_mx(*on, given, {format, blocks, floor_scales});
          EXPECT_EQ(bytes_of(*on, y.codes), expected.codes);
          EXPECT_EQ(bytes_of(*on, y.scales), expected.scales);
          EXPECT_EQ(on->read_floats(round_to_mx(*on, given, {format, blocks, floor_scales}).data),
                    expected.values);
          if (n == 16) EXPECT_EQ(on->read_floats(y.tensor_scale)[0], expected.tensor_scale);
        }
      }
    }
  }
}

TEST_F(Mx, WhatIsNotFiniteStaysSo) {
  std::vector<float> x(96, 1);
  x[0] = std::numeric_limits<float>::infinity();
  x[32] = std::numeric_limits<float>::quiet_NaN();
  const Tensor given = make_tensor(context(), bf16, {1, 96}, x);
  EXPECT_EQ(bytes_of(context(), encode_mx(context(), given, {kMxfp8}).scales),
            (Bytes{254, 255, 119}));
  const std::vector<float> y = context().read_floats(round_to_mx(context(), given, {kMxfp8}).data);
  EXPECT_TRUE(std::isinf(y[0]) && std::isnan(y[33]) && y[64] == 1);
  for (const int first : {0, 32}) {
    const Tensor scale = round_to_mx(context(), given.slice(1, first, 32), {kNvfp4}).inverse_scale;
    EXPECT_FALSE(std::isfinite(context().read_floats(scale)[0]));
  }
}

TEST_F(Mx, ATensorOfZerosStaysZero) {
  const QuantizedTensor y = round_to_mx(context(), context().zeros(bf16, {3, 16}), {kNvfp4});
  EXPECT_EQ(context().read_floats(y.data), std::vector<float>(48));
  EXPECT_EQ(context().read_floats(y.inverse_scale)[0], 0);
}

TEST_F(Mx, StochasticRoundingTakesANeighbourWithNoBias) {
  constexpr int kRows = 4000;
  const std::vector<float> row = {6, 0, 0.1F, -0.7F, 1.9F, 2.2F, -3, 4.5F};
  const std::vector<float> gaps = {0, 0, 0.5, 0.5, 0.5, 1, 0, 2};
  std::vector<float> x;
  for (int i = 0; i < kRows; ++i) x.insert(x.end(), row.begin(), row.end());
  const auto draw = [&](const Context& on, int seed, int stream) {
    const MxRounding rounding{
        .format = kMxfp4, .seed = make_integers(on, {2}, {1, seed}), .stream = stream};
    return on.read_floats(round_to_mx(on, make_tensor(on, f32, {kRows, 8}, x), rounding).data);
  };
  const std::vector<float> y = draw(cpu_context(), 1, 0);
  for (int column = 0; column < 8; ++column) {
    double sum = 0, worst = 0;
    for (int i = column; i < y.size(); i += 8) {
      sum += y[i];
      worst = std::max<double>(worst, std::abs(y[i] - x[i]));
    }
    EXPECT_LE(worst, gaps[column]);
    EXPECT_NEAR(sum / kRows, row[column], 2 * gaps[column] / std::sqrt(kRows));
  }
  EXPECT_EQ(draw(*devices().back(), 1, 0), y);
  EXPECT_NE(draw(context(), 2, 0), y);
  EXPECT_NE(draw(context(), 1, 1), y);
}

TEST_F(Mx, TheHadamardTransformHasTransformerEnginesSigns) {
  constexpr std::array kSigns = {1, 1, 1, -1, 1, -1, -1, -1, -1, -1, -1, 1, -1, 1, -1, -1};
  constexpr int kRows = 37, kColumns = 150;
  const std::vector<float> x = representable_floats(bf16, std::size_t{kRows} * kColumns, 1);
  std::vector<double> expected(std::size_t{48} * kColumns);
  for (int i = 0; i < x.size(); ++i) {
    const unsigned from = i / kColumns % 16;
    for (unsigned to = 0; to < 16; ++to) {
      expected[i - from * kColumns + to * kColumns] +=
          x[i] * kSigns[from] * (std::popcount(from & to) % 2 == 0 ? 0.25 : -0.25);
    }
  }
  for (const Context* on : devices()) {
    const Tensor y = hadamard_transform(*on, make_tensor(*on, bf16, {kRows, kColumns}, x));
    EXPECT_LE(relative_error(on->read_floats(y), expected), rounding_error(bf16));
  }
}

// A product of BF16 tokens and FP4 weights, in which group g has the rows from 128 g on.
class PackedCase {
 public:
  PackedCase(const ops::GemmProblem& problem, int m, int n, int k)
      : p_(problem),
        m_(m),
        n_(n),
        k_(k),
        rows_(n * std::max(p_.groups, 1)),
        a_(representable_floats(bf16, std::size_t{1} * m * k, 1)) {
    std::vector<float> weight = random_floats(std::size_t{1} * rows_ * k, 2);
    // Some of E4M3's scales are then subnormal, or zero.
    for (int i = 0; i < weight.size(); ++i)
      weight[i] = std::ldexp(weight[i], -(i / k % 18) - i / 16 % 3);
    b_ = reference(weight, k, p_.b_packed.name, {1, p_.b_packed.block});
    for (int i = 0; i < m * n; ++i) {
      const float* x = &a_[std::size_t{1} * (i / n) * k];
      const std::size_t row = i % n + (p_.groups > 0 ? i / n / 128 * n : 0);
      expected_.push_back(std::inner_product(x, x + k, &b_.values[row * k], 0.0));
    }
  }

  // Each column is compared at its own size.
  [[nodiscard]] double error(const Context& on, const ops::Plan& plan) const {
    const PackedMatrix b = empty_packed(on, p_.b_packed, rows_, k_);
    pack(on, byte_matrix(on, b_.codes, rows_), byte_matrix(on, b_.scales, rows_), b);
    const Tensor c = on.zeros(f32, {m_, n_});
    const bool grouped = p_.groups > 0;
    on.run(plan, {{"a", make_tensor(on, bf16, {m_, k_}, a_)},
                  {"b", grouped ? unstack(b.words, p_.groups) : b.words},
                  {"b_scales", grouped ? unstack_transposed(b.scales, p_.groups) : b.scales},
                  {"group_ends", make_integers(on, {2}, {128, 256})},
                  {"c", c}});
    std::vector<float> actual = on.read_floats(c);
    std::vector<double> expected = expected_;
    for (int i = 0; i < actual.size(); ++i) {
      actual[i] = std::ldexp(actual[i], i % n_ % 18);
      expected[i] = std::ldexp(expected[i], i % n_ % 18);
    }
    return relative_error(actual, expected);
  }

 private:
  ops::GemmProblem p_;
  int m_, n_, k_, rows_;
  std::vector<float> a_;
  Encoded b_;
  std::vector<double> expected_;
};

TEST_F(Mx, TheGemmWidensPackedWeightsExactly) {
  for (const MxFormat& format : {kNvfp4, kMxfp4}) {
    for (const auto& [hint, tokens, groups] :
         {std::tuple{16, 3, 0}, {2048, 70, 0}, {2048, 256, 2}}) {
      const ops::GemmProblem problem{
          .m = hint, .n = 512, .k = 2048, .groups = groups, .b_packed = format, .output = f32};
      const PackedCase data(problem, tokens, groups > 0 ? 36 : 200, tokens == 3 ? 1200 : 300);
      for_each_plan(problem, [&](const Context& on, const ops::Plan& plan) {
        EXPECT_LE(data.error(on, plan), rounding_error(f32)) << format.name << " " << tokens;
      });
    }
  }
}

TEST_F(Mx, InvariantPackedWeightsServeOneToken) {
  ops::GemmProblem problem{.m = 16, .n = 512, .k = 2048, .b_packed = kMxfp4, .output = f32};
  problem.b_invariant = true;
  const PackedCase data(problem, 1, 200, 1200);
  for_each_plan(problem, [&](const Context& on, const ops::Plan& plan) {
    EXPECT_LE(data.error(on, plan), rounding_error(f32));
  });
}

TEST_F(Mx, PackedWeightsPassTheCheckerOnOlderTargets) {
  const ops::GemmProblem problem{.m = 64, .n = 512, .k = 1024, .b_packed = kNvfp4, .output = f32};
  const PackedCase data(problem, 20, 70, 600);
  const Context& checked = checked_context(80);
  for (const ops::Candidate& candidate : candidates(problem, checked.target()))
    EXPECT_LE(data.error(checked, candidate.build()), rounding_error(f32)) << candidate.name;
}

TEST_F(Mx, RejectsWhatMakesNoSense) {
  const Target hopper = Target::gpu(90);
  EXPECT_REJECTS(MxFormat::parse("mxfp5"), "unknown format");
  EXPECT_REJECTS(candidates(ops::MxCast{.format = kNvfp4, .floor_scales = true}, hopper), "E8M0");
  EXPECT_REJECTS(candidates(ops::GemmProblem{.b_packed = kMxfp6}, hopper), "is mxfp4 or nvfp4");
  EXPECT_REJECTS(candidates(ops::GemmProblem{.b_packed = kNvfp4}, Target::gpu(75)), "needs sm_80");
}

}  // namespace
}  // namespace octile
