#include "octile/compiler/ir/dtype.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "octile/compiler/support/text.h"

namespace octile {
namespace {

constexpr std::array<std::string_view, 13> kNames = {
    "bool", "i32", "u32", "i64", "f32", "f16", "bf16", "e4m3", "e5m2", "i8", "u8", "i16", "u16"};

}  // namespace

std::string_view name_of(DType type) { return kNames.at(static_cast<std::size_t>(type)); }

DType parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) reject_unknown("type", name, {kNames.begin(), kNames.end()});
  return static_cast<DType>(found - kNames.begin());
}

}  // namespace octile
