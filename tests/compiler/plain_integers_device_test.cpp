// Narrow integers, 64-bit indices, gathers, atomics and while loops, against host loops.
#include <algorithm>
#include <cmath>

#include "tests/compiler/plain_kernels.h"

namespace octile::ir {
namespace {

std::int64_t whole(Number number) { return static_cast<std::int64_t>(number); }

Number wrapped(Number number, DType type) {
  const std::int64_t count = std::int64_t{1} << bits_of(type);
  const std::int64_t low = whole(number) & (count - 1);
  return is_signed(type) && low >= count / 2 ? low - count : low;
}

TEST_P(PlainKernels, NarrowIntegersWrapAndWiden) {
  const Array x = random_integers(i32, shape_, -100000, 100000, 1);
  for (const DType type : kNarrowIntegers) {
    const Array narrow(type, shape_, [&](int r, int c) { return wrapped(x(r, c), type); });
    trial_.expect(labelled("a cast", type), cast(type, trial_.tile(x)), narrow);
    trial_.expect(labelled("floats", type), cast(f32, trial_.tile(narrow)), narrow);
  }
  trial_.run(context());
}

TEST_P(PlainKernels, NoBitCrossesIntoAnotherNarrowElement) {
  for (const DType type : {u8, u16}) {
    const Array x = random_integers(type, shape_, 0, (1 << bits_of(type)) - 1, 1);
    const Array y = random_integers(type, {rows_, 1}, 0, (1 << bits_of(type)) - 1, 2);
    const Value a = cast(i32, trial_.tile(x)), b = cast(i32, trial_.tile(y));
    const auto check = [&](const char* name, auto formula) {
      trial_.expect(labelled(name, type), cast(type, formula(a, b)), [&](int r, int c) {
        return wrapped(formula(whole(x(r, c)), whole(y(r, 0))), type);
      });
    };
    check("a rotation", [](auto p, auto q) { return p << 3 | q >> 5; });
    check("masks", [](auto p, auto q) { return ((p << 5 & 0x60) ^ (q | 0x11)) >> 1; });
    check("bits that come back", [](auto p, auto) { return p << 7 >> 4; });
    check("a wide constant", [](auto p, auto) { return (p | 0x30300) >> 2; });
  }
  trial_.run(context());
}

TEST_P(PlainKernels, ANarrowBitcastKeepsTheBits) {
  const Array powers = random_integers(i32, shape_, -6, 8, 2);
  const Array x(f16, shape_, [&](int r, int c) { return -std::exp2(powers(r, c)); });
  const Value bits = bitcast(i16, trial_.tile(x));
  trial_.expect("bits", bits, [&](int r, int c) { return (powers(r, c) + 15) * 1024 - 32768; });
  trial_.expect("bf16", bitcast(bf16, cast(u16, (trial_.tile(powers) + 127) << 7)),
                [&](int r, int c) { return -x(r, c); });
  trial_.run(context());
}

TEST_P(PlainKernels, AnIndexOf64BitsIsTestedWhole) {
  const Array x = exact_values(f32, shape_, 3);
  const Array is_far = random_integers(i64, {rows_, 1}, 0, 1, 4);
  const Value rows = cast(i64, k_.row_indices(rows_)) + (trial_.tile(is_far) << 32);
  trial_.expect("rows", trial_.input(x).load({rows, k_.full({i64}, 0)}, shape_),
                [&](int r, int c) { return is_far(r, 0) != 0 ? 0 : x(r, c); });
  trial_.run(context());
}

TEST_P(PlainKernels, ReshapeAndGatherCountRowByRow) {
  const Array places = random_integers(i32, shape_, -2, shape_.size() + 1, 5);
  for (const DType type : {boolean, i8, bf16, i64}) {
    const Array x = random_integers(type, shape_, 0, type == boolean ? 1 : 100, 6);
    const Value tile = trial_.tile(x);
    trial_.expect(labelled("a reshape", type), reshape(tile, shape_.transposed()),
                  [&](int r, int c) { return x.values[r * rows_ + c]; });
    trial_.expect(labelled("a gather", type), gather(tile, trial_.tile(places)), [&](int r, int c) {
      return places(r, c) >= 0 && places(r, c) < shape_.size() ? x.values[whole(places(r, c))] : 0;
    });
  }
  trial_.run(context());
}

TEST_P(PlainKernels, AtomicsReturnWhatTheyReplace) {
  using enum Combiner;
  for (const DType type : {i64, f32}) {
    const Array old = random_integers(type, shape_, -5, 5, 7);
    const Array x = random_integers(type, shape_, -5, 5, 8);
    const Value terms = trial_.tile(x);
    const auto holding = [&](const char* name, auto combine) {
      const Array after(type, shape_, [&](int r, int c) { return combine(old(r, c), x(r, c)); });
      return trial_.output(labelled(name, type), after, Rows::aligned, old);
    };
    const auto expect = [&](const char* name, Combiner combiner, auto combine) {
      trial_.expect(name, holding(name, combine).fetch(combiner, {0, 0}, terms), old);
    };
    expect("min", min, [](Number a, Number b) { return std::min(a, b); });
    expect("max", max, [](Number a, Number b) { return std::max(a, b); });
    expect("exchange", exchange, [](Number, Number b) { return b; });
    if (type == i64) expect("xor", bit_xor, [](Number a, Number b) { return whole(a) ^ whole(b); });
    const Global compared = holding("cas", [](Number a, Number b) { return a == 2 ? b : a; });
    trial_.expect("cas", compared.compare_exchange({0, 0}, 2, terms), old);
  }
  trial_.run(context());
}

TEST_P(PlainKernels, AWhileLoopTestsBeforeEachTurn) {
  const Array x = random_integers(i32, shape_, 0, 1000, 9);
  const Variable halved = k_.variable(trial_.tile(x));
  for (const int limit : {7, 2000}) {
    k_.loop_while([&] { return max(halved) > limit; }, [&] { halved.set(halved >> 1); });
  }
  int turns = 0;
  while (whole(std::ranges::max(x.values)) >> turns > 7) ++turns;
  trial_.expect("halves", halved.get(), [&](int r, int c) { return whole(x(r, c)) >> turns; });
  trial_.run(context());
}

}  // namespace
}  // namespace octile::ir
