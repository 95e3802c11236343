#include "octile/runtime/nn/precision.h"

#include <array>

#include "octile/compiler/support/text.h"

namespace octile {
namespace {

constexpr std::array<std::string_view, 3> kNames = {"fp8", "bf16", "fp32"};

}  // namespace

std::string_view name_of(Precision precision) { return kNames[static_cast<int>(precision)]; }

Precision parse_precision(std::string_view name) {
  return static_cast<Precision>(index_of_choice("precision", name, {kNames.begin(), kNames.end()}));
}

}  // namespace octile
