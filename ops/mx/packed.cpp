#include "octile/ops/mx/packed.h"

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/tiling.h"

namespace octile::ops {
namespace {

using namespace ir;

constexpr int kCodeBits = kE2m1.bits(), kScalesPerWord = size_of(i32);

Kernel pack_kernel(const PackFp4& p, const Tiling& tiling) {
  const int rows = tiling.tile.rows;
  Builder k("pack_fp4", tiling.options());
  const Global codes = k.input("codes", u8, {dynamic, dynamic});
  const Global scales = k.input("scales", u8, {dynamic, dynamic});
  const Global packed = k.output("packed", i32, {dynamic, dynamic});
  const Global packed_scales = k.output("packed_scales", i32, {dynamic, dynamic});
  k.grid(ceil_div(codes.extent(0), rows), ceil_div(codes.extent(1), kPackedChunk));

  const Value row = k.program_id(0) * rows, chunk = k.program_id(1);
  const auto join = [&](const Global& from, Value first, int columns, int bits) {
    Value word = k.full({i32, {rows, columns}}, 0);
    for (int i = 0; i < bits_of(i32) / bits; ++i)
      word = word | cast(i32, from.load({row, first + i * columns}, {rows, columns})) << i * bits;
    return word;
  };
  packed.store({row, chunk * kFragmentColumns},
               join(codes, chunk * kPackedChunk, kFragmentColumns, kCodeBits));
  const auto words = static_cast<int>(packed_scale_words(p.format, kPackedChunk));
  for (int i = 0; i < words; ++i) {
    const Value word = chunk * words + i;
    packed_scales.store({word, row},
                        transpose(join(scales, word * kScalesPerWord, 1, bits_of(u8))));
  }
  return k.finish();
}

// The bits from `first` on, moved to start at `to`.
Value move_bits(Value word, int first, int to, unsigned mask) {
  const Value moved = to >= first ? word << (to - first) : word >> (first - to);
  return moved & static_cast<std::int32_t>(mask << to);
}

Value low_half_as_float(Value word) { return cast(f32, bitcast(f16, cast(u16, word))); }

// A minifloat whose exponent is put in the low bits of F16's keeps its subnormals, and only changes
// its bias.
constexpr int kHalfMantissaBits = 10;
constexpr float rebiasing_factor(Minifloat format) { return 1 << (14 + format.min_exponent()); }

Value widen_scale(MxScale type, Value word, int byte) {
  if (type == MxScale::e8m0) return bitcast(f32, move_bits(word, 8 * byte, 23, 0xFF));
  return low_half_as_float(
      move_bits(word, 8 * byte, kHalfMantissaBits - kE4m3.mantissa_bits, 0x7F));
}

}  // namespace

std::vector<Candidate> candidates(const PackFp4& problem, const Target& /*target*/) {
  require(problem.format.is_fp4(), "pack_fp4 takes mxfp4 or nvfp4");
  return kernel_candidates(pack_kernel, problem,
                           {{.tile = {128, kPackedChunk}, .programs = kProgramPerTile}});
}

void widen_chunk(const MxFormat& format, Value words, std::span<const Value> scales,
                 const std::function<void(int, Value)>& use) {
  const auto give = [&](int fragment, Value half) {
    const int column = fragment * kFragmentColumns, block = column / format.block;
    const Value scale =
        widen_scale(format.scale, scales[block / kScalesPerWord], block % kScalesPerWord);
    use(column, cast(bf16, low_half_as_float(half) * scale));
  };
  // Each operation serves both halves of a word.
  constexpr unsigned kBoth = 0x10001;
  constexpr int kPairs = kElementsPerWord / 2;
  for (int pair = 0; pair < kPairs; ++pair) {
    const int first = pair * kCodeBits;
    const Value halves =
        move_bits(words, first, kHalfMantissaBits - kE2m1.mantissa_bits, 7 * kBoth) |
        move_bits(words, first + kCodeBits - 1, 15, kBoth);
    give(pair, halves);
    give(pair + kPairs, halves >> 16);
  }
}

float widening_factor(const MxFormat& format) {
  return rebiasing_factor(kE2m1) * (format.scale == MxScale::e4m3 ? rebiasing_factor(kE4m3) : 1);
}

}  // namespace octile::ops
