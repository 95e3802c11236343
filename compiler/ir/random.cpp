#include "octile/compiler/ir/random.h"

#include <numbers>

#include "octile/compiler/ir/functions.h"

namespace octile::ir {
namespace {

// The constants of Salmon, Moraes, Dror and Shaw's generator.
constexpr std::array<std::uint32_t, 2> kMultipliers = {0xD2511F53, 0xCD9E8D57};
constexpr std::array<std::uint32_t, 2> kKeySteps = {0x9E3779B9, 0xBB67AE85};
constexpr int kRounds = 10;

Value low_word(Value wide) { return cast(u32, wide); }
Value high_word(Value wide) { return cast(u32, wide >> 32); }

std::array<Value, 4> draw(Value seed, Value counter) {
  const Value zero = counter.builder().full({u32}, 0);
  return philox({low_word(counter), high_word(counter), zero, zero},
                {low_word(seed), high_word(seed)});
}

Value to_unit_interval(Value bits) { return cast(f32, bits >> 8) * 0x1p-24; }

}  // namespace

std::array<Value, 4> philox(std::array<Value, 4> counter, std::array<Value, 2> key) {
  for (int round = 0; round < kRounds; ++round) {
    const Value first = cast(i64, counter[0]) * kMultipliers[0];
    const Value second = cast(i64, counter[2]) * kMultipliers[1];
    counter = {high_word(second) ^ counter[1] ^ key[0], low_word(second),
               high_word(first) ^ counter[3] ^ key[1], low_word(first)};
    key = {key[0] + kKeySteps[0], key[1] + kKeySteps[1]};
  }
  return counter;
}

Value random_bits(Value seed, Value counter) { return draw(seed, counter)[0]; }

Value random_uniform(Value seed, Value counter) {
  return to_unit_interval(random_bits(seed, counter));
}

Value random_normal(Value seed, Value counter) {
  // Box and Muller's transform. An approximate logarithm may come out just above zero.
  const std::array<Value, 4> bits = draw(seed, counter);
  const Value radius = sqrt(maximum(log(1.0F - to_unit_interval(bits[0])) * -2.0F, 0.0F));
  return radius * cos((to_unit_interval(bits[1]) - 0.5F) * (2 * std::numbers::pi));
}

}  // namespace octile::ir
