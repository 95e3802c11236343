// The plain operations on values, against host loops. plain_memory_device_test.cpp has the rest.
#include "tests/compiler/plain_kernels.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "octile/compiler/ir/random.h"

namespace octile::ir {
namespace {

constexpr Number kInf = std::numeric_limits<Number>::infinity();
constexpr Number kNan = std::numeric_limits<Number>::quiet_NaN();

INSTANTIATE_TEST_SUITE_P(, PlainKernels,
                         testing::Values(Geometry{{1, 1}, 4}, Geometry{{3, 5}, 1},
                                         Geometry{{37, 1}, 4}, Geometry{{1, 777}, 4},
                                         Geometry{{7, 33}, 8}, Geometry{{4, 768}, 4},
                                         Geometry{{16, 32}, 1}, Geometry{{64, 64}, 8}),
                         testing::PrintToStringParamName());

// Uniform from `low` to `high`, but for a quarter that come from `special`.
Array reals(Shape shape, float low, float high, const std::vector<Number>& special, int seed) {
  std::mt19937 engine(seed);
  return {f32, shape, [&](int, int) -> Number {
            if (!special.empty() && engine() % 4 == 0) return special[engine() % special.size()];
            return std::uniform_real_distribution<float>(low, high)(engine);
          }};
}

Number wrapped(DType type, std::uint64_t bits) {
  if (type == i32) return static_cast<std::int32_t>(bits);
  if (type == u32) return static_cast<std::uint32_t>(bits);
  return static_cast<std::int64_t>(bits);
}

// Integers of every length and either sign.
Array wild_integers(DType type, Shape shape, int seed) {
  std::mt19937_64 engine(seed);
  return {type, shape, [&](int, int) {
            const auto bits = static_cast<std::int64_t>(engine());
            return wrapped(type, bits >> (engine() % 64));
          }};
}

Number nearest_float(DType type, Number x) {
  struct Format {
    int digits, least_exponent;
    Number largest;
  };
  const Format format = type == e4m3   ? Format{4, -6, 448}
                        : type == e5m2 ? Format{3, -14, 57344}
                        : type == f16  ? Format{11, -14, 65504}
                        : type == bf16 ? Format{8, -126, 0x1.fep127}
                                       : Format{24, -126, 0x1.fffffep127};
  if (std::isnan(x) || x == 0) return x;
  const int exponent = std::clamp(std::ilogb(x), format.least_exponent, 200);
  const Number unit = std::ldexp(1.0L, exponent - format.digits + 1);
  const Number nearest = std::nearbyint(x / unit) * unit;
  if (std::fabs(nearest) <= format.largest) return nearest;
  return std::copysign(is_fp8(type) ? format.largest : kInf, x);
}

Number converted(DType from, DType to, Number x) {
  if (from == to) return x;
  if (to == boolean) return x != 0;
  if (is_float(to)) return nearest_float(to, nearest_float(f32, x));
  if (!is_float(from)) return wrapped(to, static_cast<std::int64_t>(x));
  const Number range = std::ldexp(1.0L, 8 * size_of(to));
  const Number lowest = to == u32 ? 0 : -range / 2;
  return std::isnan(x) ? 0 : std::clamp(std::trunc(x), lowest, lowest + range - 1);
}

Number least(Number a, Number b) { return std::isnan(a) || a < b ? a : b; }
Number greatest(Number a, Number b) { return -least(-a, -b); }

// Checks functions of two tiles.
struct Operands {
  Operands(Trial& trial, Array left, Array right)
      : trial(trial), x(std::move(left)), y(std::move(right)), a(trial.tile(x)), b(trial.tile(y)) {}

  void expect(std::string_view name, Value result,
              const std::function<Number(Number, Number)>& host) {
    trial.expect(labelled(name, x.type), result, [&](int r, int c) {
      const Number exact = host(x(r, c), y(r, c));
      return result.element() == f32 ? static_cast<float>(exact) : exact;
    });
  }

  void expect_comparisons() {
    expect("==", a == b, std::equal_to{});
    expect("!=", a != b, std::not_equal_to{});
    expect("<", a < b, std::less{});
    expect("<=", a <= b, std::less_equal{});
    expect("minimum", minimum(a, b), least);
    expect("maximum", maximum(a, b), greatest);
  }

  Trial& trial;
  Array x, y;
  Value a, b;
};

TEST_P(PlainKernels, FloatArithmetic) {
  const std::vector<Number> special = {0, 1, -1, kInf, -kInf, kNan};
  Operands t(trial_, reals(shape_, -9, 9, special, 1), reals(shape_, -9, 9, special, 2));
  t.expect("neg", -t.a, [](Number x, Number) { return -x; });
  t.expect("abs", abs(t.a), [](Number x, Number) { return std::fabs(x); });
  t.expect("add", t.a + t.b, std::plus{});
  t.expect("sub", t.a - t.b, std::minus{});
  t.expect("mul", t.a * t.b, std::multiplies{});
  t.expect("div", t.a / t.b, std::divides{});
  t.expect("is_finite", is_finite(t.a), [](Number x, Number) { return std::isfinite(x); });
  t.expect_comparisons();
  trial_.run(context());
}

TEST_P(PlainKernels, ApproximateFunctions) {
  struct Case {
    const char* name;
    Value (*kernel)(const Operand&);
    Number (*host)(Number);
    float low, high;
    std::vector<Number> special;
    Tolerance on_gpu;
  };
  const std::vector<Case> cases = {
      {"exp2", exp2, exp2l, -100, 100, {0, -kInf, kInf, kNan}, {1e-6}},
      {"log2", log2, log2l, 0.01, 100, {0, 1, -1, kInf, kNan}, {1e-6, 1e-6}},
      {"tanh", tanh, tanhl, -4, 4, {0, 0x1p-12, 50, -kInf, kNan}, {1e-3}},
      {"sin", sin, sinl, -3, 3, {0, kNan}, {0, 2e-6}},
      {"cos", cos, cosl, -3, 3, {0, kNan}, {0, 2e-6}},
      {"sqrt", sqrt, sqrtl, 0, 100, {0, -1, kInf}, {1e-6}},
      {"rsqrt", rsqrt, [](Number x) { return 1 / sqrtl(x); }, 0, 100, {0, -1, kInf}, {1e-6}},
      {"reciprocal", reciprocal, [](Number x) { return 1 / x; }, -9, 9, {0, kInf}, {1e-6}},
  };
  for (const Case& c : cases) {
    const Array x = reals(shape_, c.low, c.high, c.special, 3);
    trial_.expect(
        c.name, c.kernel(trial_.tile(x)),
        [&](int row, int column) { return c.host(x(row, column)); },
        on_gpu() ? c.on_gpu : Tolerance{5e-7});
  }
  trial_.run(context());
}

TEST_P(PlainKernels, IntegerArithmetic) {
  using Bits = std::uint64_t;
  using Signed = std::int64_t;
  for (const DType type : {i32, u32, i64}) {
    Trial trial(warps_);
    Array right = wild_integers(type, shape_, 5);
    std::ranges::replace_if(right.values, [](Number y) { return y == 0 || y == -1; }, 3);
    Operands t(trial, wild_integers(type, shape_, 4), right);
    const auto expect = [&](std::string_view name, Value result, auto host) {
      t.expect(name, result, [&](Number x, Number y) {
        return wrapped(type, host(static_cast<Signed>(x), static_cast<Signed>(y)));
      });
    };
    const int width = 8 * size_of(type);
    expect("neg", -t.a, [](Bits x, Bits) { return -x; });
    expect("abs", abs(t.a), [](Signed x, Signed) { return x < 0 ? -Bits(x) : x; });
    expect("not", ~t.a, [](Bits x, Bits) { return ~x; });
    expect("add", t.a + t.b, std::plus<Bits>{});
    expect("sub", t.a - t.b, std::minus<Bits>{});
    expect("mul", t.a * t.b, std::multiplies<Bits>{});
    expect("div", t.a / t.b, std::divides<Signed>{});
    expect("rem", t.a % t.b, std::modulus<Signed>{});
    expect("div by 7", t.a / 7, [](Signed x, Signed) { return x / 7; });
    expect("and", t.a & t.b, std::bit_and<Bits>{});
    expect("or", t.a | t.b, std::bit_or<Bits>{});
    expect("xor", t.a ^ t.b, std::bit_xor<Bits>{});
    expect("<<", t.a << t.b, [&](Bits x, Bits y) { return x << y % width; });
    expect(">>", t.a >> t.b, [&](Signed x, Bits y) { return x >> y % width; });
    t.expect_comparisons();
    trial.run(context());
  }
}

TEST_P(PlainKernels, LogicAndBitcasts) {
  Operands t(trial_, exact_values(boolean, shape_, 6), exact_values(boolean, shape_, 7));
  t.expect("~", ~t.a, [](Number x, Number) { return x == 0; });
  t.expect("!", !t.a, [](Number x, Number) { return x == 0; });
  t.expect("and", t.a & t.b, std::logical_and{});
  t.expect("or", t.a | t.b, std::logical_or{});
  t.expect("xor", t.a ^ t.b, std::not_equal_to{});
  t.expect("==", t.a == t.b, std::equal_to{});

  Operands u(trial_, reals(shape_, -9, 9, {0, kInf}, 8),
             random_integers(u32, shape_, 1 << 23, 1 << 30, 9));
  u.expect("bitcast to i32", bitcast(i32, u.a),
           [](Number x, Number) { return std::bit_cast<std::int32_t>(static_cast<float>(x)); });
  u.expect("bitcast from u32", bitcast(f32, u.b),
           [](Number, Number y) { return std::bit_cast<float>(static_cast<std::uint32_t>(y)); });
  trial_.run(context());
}

// One FP8 tile would keep a whole kernel off a GPU that has no FP8.
std::vector<DType> those_of(const Target& target, std::span<const DType> types) {
  std::vector<DType> kept(types.begin(), types.end());
  if (!target.has_fp8()) std::erase_if(kept, is_fp8);
  return kept;
}

TEST_P(PlainKernels, SelectAndBroadcast) {
  const Array keep = exact_values(boolean, shape_, 10);
  const Value condition = trial_.tile(keep);
  for (const DType type : those_of(target(), kAllTypes)) {
    const Array column = exact_values(type, {rows_, 1}, 11);
    const Array row = exact_values(type, {1, columns_}, 12);
    const Value down = trial_.tile(column);
    trial_.expect(labelled("select", type), select(condition, down, trial_.tile(row)),
                  [&](int r, int c) { return keep(r, c) != 0 ? column(r, c) : row(r, c); });
    trial_.expect(labelled("broadcast", type), broadcast(down, shape_), column);
  }
  trial_.expect("indices", k_.row_indices(rows_) * 1000 + k_.column_indices(columns_),
                [](int r, int c) { return r * 1000 + c; });
  trial_.expect("constant", k_.full({bf16, shape_}, 1.01), [](int, int) { return 1.0078125; });
  trial_.run(context());
}

TEST_P(PlainKernels, Casts) {
  const std::vector<Number> special = {0,   0x1p-8, 0x3p-18, 7e4,  -3e9,
                                       5e9, 0x1p70, -kInf,   kInf, kNan};
  // The other shapes keep to the casts that pack pairs of elements.
  const bool every_pair = rows_ == 3 || rows_ == 16;
  for (const DType from : those_of(target(), kAllTypes)) {
    if (!every_pair && from != f32 && from != e4m3 && from != bf16) continue;
    Trial trial(warps_);
    Array x = is_integer(from) ? wild_integers(from, shape_, 13) : exact_values(from, shape_, 13);
    if (is_float(from)) {
      x.values = reals(shape_, -500, 500, special, 13).values;
      for (Number& value : x.values) value = nearest_float(from, value);
    }
    const Value tile = trial.tile(x);
    for (const DType to : those_of(target(), kAllTypes)) {
      trial.expect(fmt::format("cast of {} to {}", name_of(from), name_of(to)), cast(to, tile),
                   [&](int r, int c) { return converted(from, to, x(r, c)); });
    }
    trial.run(context());
  }
}

// Folds the part of `x` that lands on element (row, column) of a reduction along `axis`.
Number folded(const Array& x, int axis, int row, int column, Number (*combine)(Number, Number)) {
  const auto [rows, columns] = x.shape();
  std::optional<Number> total;
  for (int r = axis == 1 ? row : 0; r < (axis == 1 ? row + 1 : rows); ++r) {
    for (int c = axis == 0 ? column : 0; c < (axis == 0 ? column + 1 : columns); ++c) {
      total = total ? combine(*total, x(r, c)) : x(r, c);
    }
  }
  return *total;
}

Number plus(Number a, Number b) { return a + b; }

TEST_P(PlainKernels, Reductions) {
  for (const DType type : {f32, i32, u32, i64}) {
    Trial trial(warps_);
    // Neither extreme is zero, which a padded lane might hold.
    const Array positive = random_integers(type, shape_, 1, 4000, 14);
    const Array wide =
        is_integer(type) ? wild_integers(type, shape_, 15) : reals(shape_, -9, -1, {}, 15);
    const Value a = trial.tile(positive);
    const Value b = trial.tile(wide);
    for (const int axis : {0, 1, kBothAxes}) {
      const auto expect = [&](const char* name, Value result, const Array& x, auto combine) {
        trial.expect(labelled(fmt::format("{} along {}", name, axis), type), result,
                     [&](int r, int c) { return folded(x, axis, r, c, combine); });
      };
      expect("sum", sum(a, axis), positive, plus);
      expect("min", min(a, axis), positive, least);
      expect("max", max(b, axis), wide, greatest);
    }
    trial.run(context());
  }
}

TEST_P(PlainKernels, ReductionsKeepNanAndBroadcastBack) {
  const Array x = random_integers(f32, shape_, -99, 99, 16);
  Array tainted = x;
  tainted.values[x.values.size() / 2] = kNan;
  const Value a = trial_.tile(x);
  const Value b = trial_.tile(tainted);
  for (const int axis : {0, 1, kBothAxes}) {
    const Value total = sum(a, axis);
    const Array sums(f32, total.shape(), [&](int r, int c) { return folded(x, axis, r, c, plus); });
    trial_.expect(fmt::format("x - sum along {}", axis), a - total,
                  [&](int r, int c) { return x(r, c) - sums(r, c); });
    trial_.expect(fmt::format("max along {}", axis), max(b, axis),
                  [&](int r, int c) { return folded(tainted, axis, r, c, greatest); });
  }
  trial_.expect("sum of a broadcast", sum(k_.full({i32, shape_}, 3)),
                [&](int, int) { return 3 * shape_.size(); });
  trial_.run(context());
}

TEST_P(PlainKernels, Scans) {
  for (const DType type : {f32, i32, i64}) {
    const Array x =
        type == f32 ? random_integers(f32, shape_, -99, 99, 17) : exact_values(type, shape_, 17);
    const Value tile = trial_.tile(x);
    for (const int axis : {0, 1}) {
      Array sums = x;
      for (int i = 0; i < shape_.size(); ++i) {
        if (axis == 0 && i >= columns_) sums.values[i] += sums.values[i - columns_];
        if (axis == 1 && i % columns_ > 0) sums.values[i] += sums.values[i - 1];
      }
      trial_.expect(labelled(fmt::format("scan along {}", axis), type), cumulative_sum(tile, axis),
                    sums);
    }
  }
  trial_.run(context());
}

TEST_P(PlainKernels, TransposesAndSlices) {
  for (const DType type : kTypeOfEachSize) {
    Trial trial(warps_);
    const Array x = exact_values(type, shape_, 18);
    const Value tile = trial.tile(x);
    trial.expect(labelled("transpose", type), transpose(tile),
                 [&](int r, int c) { return x(c, r); });
    trial.expect(labelled("untransposed too", type), tile, x);
    const auto expect_slice = [&](int row, int column, Shape part) {
      trial.expect(labelled(fmt::format("slice at ({}, {})", row, column), type),
                   slice(tile, row, column, part),
                   [&](int r, int c) { return x(row + r, column + c); });
    };
    expect_slice(rows_ / 2, 0, {rows_ - rows_ / 2, columns_});
    expect_slice(0, columns_ / 2, {rows_, columns_ - columns_ / 2});
    expect_slice(rows_ / 3, columns_ / 3, {(rows_ + 2) / 3, (columns_ + 2) / 3});
    expect_slice(rows_ - 1, columns_ - 1, {});
    trial.run(context());
  }
}

// The first word of Philox 4x32-10, from the paper's description.
std::uint32_t philox_word(std::uint64_t seed, std::uint64_t counter) {
  std::uint32_t c0 = counter, c1 = counter >> 32, c2 = 0, c3 = 0, k0 = seed, k1 = seed >> 32;
  for (int round = 0; round < 10; ++round, k0 += 0x9E3779B9, k1 += 0xBB67AE85) {
    const std::uint64_t p = 0xD2511F53ULL * c0, q = 0xCD9E8D57ULL * c2;
    c0 = (q >> 32) ^ c1 ^ k0;
    c1 = q;
    c2 = (p >> 32) ^ c3 ^ k1;
    c3 = p;
  }
  return c0;
}

TEST_P(PlainKernels, RandomNumbers) {
  ASSERT_EQ(philox_word(0, 0), 0x6627e8d5);  // Random123's known answer
  constexpr std::int64_t kSeed = 0x1234'5678'9abc;
  const Array counters = exact_values(i64, shape_, 19);
  const auto word = [&](int r, int c) {
    return philox_word(kSeed, static_cast<std::int64_t>(counters(r, c)));
  };
  const Value seed = trial_.scalar(i64, kSeed);
  const Value counter = trial_.tile(counters);
  trial_.expect("bits", random_bits(seed, counter), word);
  trial_.expect("uniform", random_uniform(seed, counter),
                [&](int r, int c) { return std::ldexp(word(r, c) >> 8, -24); });
  trial_.run(context());
}

using SumOfProducts = DeviceTest;

// At this size a thread has one product in each column, which could fuse with its neighbour's sum.
TEST_F(SumOfProducts, IsTheSameInEveryThread) {
  Trial trial(1);
  const Value a = trial.tile(reals({8, 16}, 1, 2, {}, 22));
  const Value b = trial.tile(reals({8, 16}, 1, 2, {}, 23));
  // Each element is the copy in the thread that holds that element of `a`.
  const Value copies = select(a > 0, sum(a * b, 0), a);
  trial.expect("the spread", max(copies, 0) - min(copies, 0), [](int, int) { return 0; });
  trial.run(context());
}

using EveryCode = DeviceTest;

TEST_F(EveryCode, OfBf16CastsExactly) {
  const Array x(bf16, {256, 256},
                [](int r, int c) { return std::bit_cast<float>(r << 24 | c << 16); });
  Trial trial(4);
  trial.k.grid(64);
  const Value row = trial.k.program_id(0) * 4;
  const Value tile = trial.input(x).load({row, 0}, {4, 256});
  for (const DType to : those_of(target(), std::array{e4m3, e5m2, f16, f32})) {
    const Array expected(to, x.shape(), [&](int r, int c) { return nearest_float(to, x(r, c)); });
    trial.output(labelled("result", to), expected).store({row, 0}, cast(to, tile));
  }
  trial.run(context());
}

TEST_F(EveryCode, OfFp8WidensAndCopiesExactly) {
  Trial trial(4);
  for (const DType type : {e4m3, e5m2}) {
    Array x(type, {1, 256}, [&](int, int code) {
      const int steps = type == e4m3 ? 8 : 4;
      const int exponent = code % 128 / steps;
      const Number scaled = exponent == 0 ? 2 * (code % steps) : steps + code % steps;
      const Number magnitude = std::ldexp(scaled / steps, exponent - (type == e4m3 ? 7 : 15));
      const Number beyond = magnitude == 65536 ? kInf : kNan;
      return (code < 128 ? 1 : -1) * (magnitude > fp8_max(type) ? beyond : magnitude);
    });
    const Value tile = trial.tile(x);
    trial.expect(labelled("copy", type), tile, x);
    trial.expect(labelled("widening", type), cast(f32, tile), x);
  }
  trial.run(context());
}

struct Product {
  int m, n, k, warps;

  friend std::ostream& operator<<(std::ostream& out, const Product& p) {
    return out << fmt::format("{}x{}x{}_{}warps", p.m, p.n, p.k, p.warps);
  }
};

class Dots : public DeviceTest, public testing::WithParamInterface<Product> {
 protected:
  static Array times(const Array& a, const Array& b) {
    return {f32, {a.shape().rows, b.shape().columns}, [&](int r, int c) {
              Number total = 0;
              for (int i = 0; i < a.shape().columns; ++i) total += a(r, i) * b(i, c);
              return total;
            }};
  }
};

TEST_P(Dots, OfEveryType) {
  const auto [m, n, k, warps] = GetParam();
  for (const auto& [left, right] :
       {std::pair{f32, f32}, {f16, f16}, {bf16, bf16}, {e4m3, e4m3}, {e5m2, e4m3}, {e4m3, e5m2}}) {
    Trial trial(warps);
    const Array a = random_integers(left, {m, k}, -3, 3, 20);
    const Array b = random_integers(right, {k, n}, -3, 3, 21);
    trial.expect(fmt::format("{} by {}", name_of(left), name_of(right)),
                 dot(trial.tile(a), trial.tile(b)), times(a, b));
    trial.run(context());
  }
}

// The shape of attention: a product by a transpose, a row statistic, then a second product.
TEST_P(Dots, ChainThroughALoop) {
  const auto [m, n, k, warps] = GetParam();
  Trial trial(warps);
  const Array q = random_integers(bf16, {m, k}, -1, 1, 22);
  const Array v = random_integers(bf16, {n, k}, -1, 1, 23);
  const Array scores = times(q, Array(bf16, {k, n}, [&](int r, int c) { return v(c, r); }));
  const Array peaks(f32, {m, 1}, [&](int r, int) { return folded(scores, 1, r, 0, greatest); });
  const Array mixed =
      times(Array(bf16, {m, n}, [&](int r, int c) { return scores(r, c) - peaks(r, 0); }), v);

  const Value queries = trial.tile(q);
  const Global values = trial.input(v);
  const Variable total = trial.k.variable(trial.k.full({f32, {m, k}}, 0));
  trial.k.loop(0, trial.scalar(i32, 3), 1, [&](Value) {
    const Value block = values.load({0, 0}, {n, k});
    const Value s = dot(queries, transpose(block));
    total.set(total + dot(cast(bf16, s - max(s, 1)), block));
  });
  trial.expect("total", total.get(), [&](int r, int c) { return 3 * mixed(r, c); });
  trial.expect("column sums", sum(total, 0),
               [&](int, int c) { return 3 * folded(mixed, 0, 0, c, plus); });
  trial.run(context());
}

INSTANTIATE_TEST_SUITE_P(, Dots,
                         testing::Values(Product{16, 8, 32, 1}, Product{64, 64, 64, 4},
                                         Product{128, 32, 96, 8}, Product{16, 112, 32, 4},
                                         Product{5, 7, 3, 4}, Product{33, 50, 70, 4}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace octile::ir
