#include "octile/runtime/nn/precision.h"

#include <array>

#include "octile/compiler/support/text.h"

namespace octile {
namespace {

constexpr std::array<std::string_view, 3> kNames = {"fp8", "bf16", "fp32"};

}  // namespace

std::string_view name_of(Precision precision) { return kNames[static_cast<int>(precision)]; }

Precision parse_precision(std::string_view name) {
  return static_cast<Precision>(index_of_choice("precision", name, precision_names()));
}

std::vector<std::string> precision_names() { return {kNames.begin(), kNames.end()}; }

Precision supported_precision(Precision wanted, const Target& target) {
  if (target.has_fp8()) return wanted;
  return wanted != Precision::fp32 && target.has_bf16_mma() ? Precision::bf16 : Precision::fp32;
}

}  // namespace octile
