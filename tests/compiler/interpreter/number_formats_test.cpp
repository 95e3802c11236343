#include "octile/compiler/interpreter/number_formats.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <string>
#include <vector>

namespace octile::interpreter {
namespace {

constexpr float kInf = std::numeric_limits<float>::infinity();

// A format as its specification gives it.
struct Format {
  DType type;
  int exponent_bits, mantissa_bits;

  [[nodiscard]] std::uint32_t sign() const { return 1U << (exponent_bits + mantissa_bits); }

  // The magnitude of a code, were the top exponent like any other.
  [[nodiscard]] double unbounded(std::uint32_t code) const {
    const int exponent = static_cast<int>((code % sign()) >> mantissa_bits);
    const double fraction = std::ldexp(code % (1U << mantissa_bits), -mantissa_bits);
    const int bias = (1 << (exponent_bits - 1)) - 1;
    return exponent == 0 ? std::ldexp(fraction, 1 - bias)
                         : std::ldexp(1 + fraction, exponent - bias);
  }

  [[nodiscard]] std::uint32_t first_special() const {
    return type == e4m3 ? sign() - 1 : sign() - (1U << mantissa_bits);
  }

  [[nodiscard]] double value(std::uint32_t code) const {
    double magnitude = unbounded(code);
    if (code % sign() >= first_special()) {
      magnitude = code % sign() == first_special() && type != e4m3 ? kInf : std::nan("");
    }
    return code >= sign() ? -magnitude : magnitude;
  }

  // Every magnitude that a cast can choose, by code. Infinity stands one step past the largest.
  [[nodiscard]] std::vector<double> candidates() const {
    std::vector<double> table(first_special() + (is_fp8(type) ? 0 : 1));
    for (std::uint32_t code = 0; code < table.size(); ++code) table[code] = unbounded(code);
    return table;
  }
};

std::uint32_t nearest_code(const std::vector<double>& table, double magnitude) {
  if (magnitude >= table.back()) return table.size() - 1;
  const std::uint32_t above = std::ranges::upper_bound(table, magnitude) - table.begin();
  const double middle = (table[above - 1] + table[above]) / 2;
  if (magnitude == middle) return above & ~1U;
  return magnitude < middle ? above - 1 : above;
}

class NumberFormats : public testing::TestWithParam<Format> {
 protected:
  static std::uint32_t code_at(const std::vector<unsigned char>& codes, std::size_t index) {
    std::uint32_t code = 0;
    const int size = size_of(GetParam().type);
    std::memcpy(&code, &codes[index * size], size);
    return code;
  }

  static void expect_nearest(const std::vector<float>& inputs) {
    const Format& format = GetParam();
    const std::vector<double> table = format.candidates();
    std::vector<unsigned char> codes(inputs.size() * size_of(format.type));
    encode(format.type, inputs.data(), codes.data(), inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const float x = inputs[i];
      const std::uint32_t expected =
          std::isnan(x) ? format.sign() - 1
                        : nearest_code(table, std::fabs(x)) + (std::signbit(x) ? format.sign() : 0);
      ASSERT_EQ(code_at(codes, i), expected) << x;
      ASSERT_EQ(encode(format.type, x), expected) << x;
      if (!std::isnan(x)) ASSERT_EQ(round_to(format.type, x), format.value(expected)) << x;
    }
  }
};

TEST_P(NumberFormats, EveryCodeDecodesExactlyAndPacksBack) {
  const Format& format = GetParam();
  const std::uint32_t count = 2 * format.sign();
  const int size = size_of(format.type);
  std::vector<unsigned char> codes(count * size);
  for (std::uint32_t code = 0; code < count; ++code) std::memcpy(&codes[code * size], &code, size);

  std::vector<float> values(count);
  decode(format.type, codes.data(), values.data(), count);
  for (std::uint32_t code = 0; code < count; ++code) {
    const double expected = format.value(code);
    ASSERT_TRUE(std::isnan(expected) ? std::isnan(values[code]) : values[code] == expected) << code;
    ASSERT_EQ(std::signbit(values[code]), code >= format.sign()) << code;
    ASSERT_EQ(std::bit_cast<std::uint32_t>(decode(format.type, code)),
              std::bit_cast<std::uint32_t>(values[code]));
  }

  std::vector<unsigned char> packed(codes.size());
  pack(format.type, values.data(), packed.data(), count);
  EXPECT_EQ(packed, codes);

  const float nan = std::numeric_limits<float>::quiet_NaN();
  pack(format.type, &nan, packed.data(), 1);
  EXPECT_TRUE(std::isnan(format.value(code_at(packed, 0))));
}

TEST_P(NumberFormats, EveryBf16InputRoundsToNearestEven) {
  std::vector<float> inputs(1 << 16);
  for (std::uint32_t i = 0; i < inputs.size(); ++i) inputs[i] = std::bit_cast<float>(i << 16);
  expect_nearest(inputs);
}

TEST_P(NumberFormats, EveryTieAndItsNeighboursRoundToNearestEven) {
  const Format& format = GetParam();
  std::vector<float> inputs = {std::numeric_limits<float>::max(),
                               std::numeric_limits<float>::denorm_min(),
                               std::bit_cast<float>(0x7f80'0001U)};
  for (std::uint32_t code = 0; code < format.first_special(); ++code) {
    const auto tie = static_cast<float>((format.unbounded(code) + format.unbounded(code + 1)) / 2);
    inputs.insert(inputs.end(), {tie, -tie, std::nextafter(tie, 0.0F), std::nextafter(tie, kInf)});
  }
  expect_nearest(inputs);
}

INSTANTIATE_TEST_SUITE_P(, NumberFormats,
                         testing::Values(Format{e4m3, 4, 3}, Format{e5m2, 5, 2}, Format{f16, 5, 10},
                                         Format{bf16, 8, 7}),
                         [](const auto& info) { return std::string(name_of(info.param.type)); });

TEST(Fp8Casts, Saturate) {
  EXPECT_EQ(round_to(e4m3, kInf), 448);
  EXPECT_EQ(round_to(e4m3, -1e9F), -448);
  EXPECT_EQ(round_to(e5m2, -kInf), -57344);
  EXPECT_EQ(round_to(f16, 65520), kInf);
}

}  // namespace
}  // namespace octile::interpreter
