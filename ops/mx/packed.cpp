#include "octile/ops/mx/packed.h"

#include <array>
#include <cmath>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/tiling.h"

namespace octile::ops {
namespace {

using namespace ir;

constexpr int kScalesPerWord = size_of(i32);
constexpr int kWordsColumns = kFragmentColumns * kElementsPerWord;  // that one tile of words holds

// Where a code's three bits of magnitude and its sign start.
struct CodePlace {
  int magnitude, sign;
};
constexpr CodePlace kInCode{0, 3};
// With its exponent in the low bits of BF16's, an element keeps its subnormals and only changes its
// bias: it is 2^kShortfall times too small.
constexpr CodePlace kInBf16{6, 15};
constexpr int kShortfall = 126;
// The first two keep their distance, and so move by one shift.
constexpr std::array<CodePlace, kElementsPerWord> kInWord = {{kInBf16, {3, 12}, {0, 13}, {9, 14}}};

// An E4M3 scale makes up for as much of the shortfall as BF16 has room for. The top three bits of
// its exponent are then ones, and a packed scale has the other five and the mantissa.
constexpr int kE4m3Raise = 119, kE4m3FirstBit = 4, kE4m3Ones = 0x7000;

// The bits from `first` on, moved to start at `to`.
Value move_bits(Value word, int first, int to, int mask) {
  return (to >= first ? word << (to - first) : word >> (first - to)) & mask << to;
}

Value move_code(Value word, CodePlace from, CodePlace to) {
  return move_bits(word, from.magnitude, to.magnitude, 7) | move_bits(word, from.sign, to.sign, 1);
}

Value pack_scale(MxScale type, Value code) {
  if (type == MxScale::e8m0) return code;
  constexpr int kFirstBit = 23 - kE4m3.mantissa_bits;
  const Value scale =
      bitcast(f32, code << kFirstBit) * std::ldexp(1.0F, 126 + kE4m3.min_exponent());
  return move_bits(bitcast(i32, scale * std::ldexp(1.0F, kE4m3Raise)), kFirstBit, 0, 0xFF);
}

Value widen_scale(MxScale type, Value word, int byte) {
  constexpr int kExponentBit = 7;
  const Value bits = type == MxScale::e8m0
                         ? move_bits(word, 8 * byte, kExponentBit, 0xFF)
                         : move_bits(word, 8 * byte, kE4m3FirstBit, 0xFF) | kE4m3Ones;
  return bitcast(bf16, cast(u16, bits));
}

Value bf16_product(Value a, Value b) { return cast(bf16, cast(f32, a) * cast(f32, b)); }

Kernel pack_kernel(const PackFp4& p, const Tiling& tiling) {
  const int rows = tiling.tile.rows;
  Builder k("pack_fp4", tiling.options());
  const Global codes = k.input("codes", u8, {dynamic, dynamic});
  const Global scales = k.input("scales", u8, {dynamic, dynamic});
  const Global packed = k.output("packed", u16, {dynamic, dynamic});
  const Global packed_scales = k.output("packed_scales", i32, {dynamic, dynamic});
  k.grid(ceil_div(codes.extent(0), rows), ceil_div(codes.extent(1), kPackedChunk));

  const Value row = k.program_id(0) * rows, first = k.program_id(1) * kPackedChunk;
  const auto scale_at = [&](Value column) {
    return cast(i32, scales.load({row, column / p.format.block}, {rows, 1}));
  };
  for (int offset = 0; offset < kPackedChunk; offset += kWordsColumns) {
    Value words = k.constant(0);
    for (int i = 0; i < kElementsPerWord; ++i) {
      const Value column = first + (offset + i * kFragmentColumns);
      const Value fragment = cast(i32, codes.load({row, column}, {rows, kFragmentColumns}));
      // A packed E4M3 scale cannot be zero, so the elements are.
      const Value is_kept =
          p.format.scale == MxScale::e4m3 ? scale_at(column) != 0 : k.constant(true);
      words = words | move_code(select(is_kept, fragment, 0), kInCode, kInWord[i]);
    }
    packed.store({row, (first + offset) / kElementsPerWord}, cast(u16, words));
  }
  const int columns_per_word = kScalesPerWord * p.format.block;
  for (int offset = 0; offset < kPackedChunk; offset += columns_per_word) {
    Value word = k.constant(0);
    for (int i = 0; i < kScalesPerWord; ++i)
      word = word | pack_scale(p.format.scale, scale_at(first + (offset + i * p.format.block)))
                        << 8 * i;
    packed_scales.store({(first + offset) / columns_per_word, row}, transpose(word));
  }
  return k.finish();
}

}  // namespace

std::vector<Candidate> candidates(const PackFp4& problem, const Target& /*target*/) {
  require(problem.format.is_fp4(), "pack_fp4 takes mxfp4 or nvfp4");
  return kernel_candidates(pack_kernel, problem,
                           {{.tile = {128, kPackedChunk}, .programs = kProgramPerTile}});
}

void widen_chunk(const MxFormat& format, const SharedTile& words, const SharedTile& scales,
                 const std::function<void(int, Value)>& use) {
  // All loads come first, since none can pass a product.
  std::vector<Value> scale_words, element_words;
  for (int i = 0; i < scales.shape().columns; ++i)
    scale_words.push_back(scales.columns(i, 1).load());
  for (int i = 0; i < words.shape().columns; i += kFragmentColumns)
    element_words.push_back(cast(i32, words.columns(i, kFragmentColumns).load()));

  for (int column = 0; column < kPackedChunk; column += kFragmentColumns) {
    const CodePlace place = kInWord[column % kWordsColumns / kFragmentColumns];
    const Value bits = move_code(element_words[column / kWordsColumns], place, kInBf16);
    Value elements = bitcast(bf16, cast(u16, bits));
    // An E8M0 scale has the whole range of BF16, and so makes up for nothing.
    if (format.scale == MxScale::e8m0)
      elements =
          bf16_product(elements, cast(bf16, bits.builder().constant(std::ldexp(1.0F, kShortfall))));
    const int block = column / format.block;
    use(column,
        bf16_product(elements, widen_scale(format.scale, scale_words[block / kScalesPerWord],
                                           block % kScalesPerWord)));
  }
}

float widening_factor(const MxFormat& format) {
  return format.scale == MxScale::e4m3 ? 1 << (kShortfall - kE4m3Raise) : 1;
}

}  // namespace octile::ops
