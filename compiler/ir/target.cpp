#include "octile/compiler/ir/target.h"

#include <limits>

#include "octile/compiler/support/error.h"

namespace octile {

Target Target::cpu() { return {.shared_bytes = std::numeric_limits<int>::max()}; }

Target Target::gpu(int capability) {
  constexpr int kKibibyte = 1024;
  require(capability >= 75, "compute capability {}.{} is too old; Octile needs 7.5 or later",
          capability / 10, capability % 10);
  if (capability == 90) return {90, 132, 227 * kKibibyte};
  if (capability >= 89) return {89, 58, 99 * kKibibyte};
  if (capability >= 86) return {86, 72, 99 * kKibibyte};
  if (capability >= 80) return {80, 108, 163 * kKibibyte};
  return {75, 40, 64 * kKibibyte};
}

Target Target::parse(std::string_view name) {
  if (name == "cpu") return cpu();
  if (name == "sm_90") return gpu(90);
  for (const int capability : {75, 80, 86, 89, 90}) {
    if (name == gpu(capability).name()) return gpu(capability);
  }
  reject("unknown architecture '{}'; choose sm_75, sm_80, sm_86, sm_89 or sm_90a", name);
}

std::string Target::name() const {
  return is_cpu() ? "cpu" : fmt::format("sm_{}{}", capability, is_hopper() ? "a" : "");
}

}  // namespace octile
