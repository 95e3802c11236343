#include "octile/ops/plan.h"

#include <algorithm>
#include <bit>

#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"

namespace octile::ops {

int token_bucket(std::int64_t tokens) {
  constexpr std::int64_t kSmallest = 64;  // one tensor-core tile
  constexpr std::int64_t kLargest = 1 << 20;
  const auto count = static_cast<std::uint64_t>(std::clamp(tokens, kSmallest, kLargest));
  // Powers of two and the points halfway between them.
  return static_cast<int>(round_up(count, std::max<std::uint64_t>(std::bit_floor(count) / 2, 64)));
}

const ir::TensorView& tensor_argument(std::span<const ir::Argument> arguments,
                                      std::string_view name) {
  for (const ir::Argument& argument : arguments) {
    const auto* tensor = std::get_if<ir::TensorView>(&argument.value);
    if (tensor != nullptr && argument.name == name) return *tensor;
  }
  reject("the tensor argument '{}' is missing", name);
}

}  // namespace octile::ops
