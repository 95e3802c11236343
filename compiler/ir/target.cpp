#include "octile/compiler/ir/target.h"

#include <fmt/ranges.h>

#include <array>
#include <limits>
#include <ranges>
#include <vector>

#include "octile/compiler/support/error.h"

namespace octile {
namespace {

using enum Feature;

constexpr unsigned set_of(auto... features) {
  return (0U | ... | (1U << static_cast<unsigned>(features)));
}

struct Architecture {
  int capability;
  bool is_specific;
  int multiprocessors, shared_kibibytes;  // of its smallest data-centre card
  int ptx_version;
  unsigned features;
};

constexpr unsigned kAmpere = set_of(async_copy, bf16_mma, sparse_mma);
constexpr unsigned kAda = kAmpere | set_of(fp8_mma, native_fp8_mma);
constexpr unsigned kSinceHopper =
    set_of(tma, clusters, register_reallocation, stmatrix, dependent_launch, bf16_atomics);
constexpr unsigned kHopper = kAda | kSinceHopper | set_of(wgmma);
// Their FP8 tensor cores take only tcgen05 instructions, which Octile does not emit.
constexpr unsigned kBlackwell = kAmpere | kSinceHopper | set_of(fp8_mma);
constexpr unsigned kBlackwellRtx = kAda | kSinceHopper | set_of(block_scaled_mma);

// Oldest first. PTX 8.4 is the first with FP8 mma.sync, and needs the driver of CUDA 12.4. A newer
// architecture has the version of the first driver that supports its cards.
constexpr std::array<Architecture, 10> kArchitectures = {{
    {75, false, 40, 64, 84, set_of()},
    {80, false, 108, 163, 84, kAmpere},
    {86, false, 72, 99, 84, kAmpere},
    {89, false, 58, 99, 84, kAda},
    {90, true, 132, 227, 84, kHopper},
    {100, true, 148, 227, 87, kBlackwell},
    {103, true, 148, 227, 88, kBlackwell},
    {110, true, 20, 227, 90, kBlackwell},
    {120, true, 188, 99, 87, kBlackwellRtx},
    {121, true, 48, 99, 88, kBlackwellRtx},
}};

bool runs_on(const Architecture& row, int card) {
  return row.is_specific ? row.capability == card : row.capability <= card;
}

// The newest whose PTX runs on that compute capability, or else the oldest.
const Architecture& architecture_for(int capability) {
  for (const Architecture& row : std::views::reverse(kArchitectures)) {
    if (runs_on(row, capability)) return row;
  }
  return kArchitectures.front();
}

}  // namespace

Target Target::cpu() { return {.shared_bytes = std::numeric_limits<int>::max()}; }

Target Target::gpu(int capability) {
  const Architecture& row = architecture_for(capability);
  require(capability >= row.capability,
          "compute capability {}.{} is too old; Octile needs 7.5 or later", capability / 10,
          capability % 10);
  return {row.capability, row.multiprocessors, row.shared_kibibytes << 10};
}

Target Target::parse(std::string_view name) {
  if (name == "cpu") return cpu();
  std::vector<std::string> names;
  for (const Architecture& row : kArchitectures) {
    const Target target = gpu(row.capability);
    if (name == target.name() || name == fmt::format("sm_{}", row.capability)) return target;
    names.push_back(target.name());
  }
  reject("unknown architecture '{}'; choose one of {}", name, fmt::join(names, ", "));
}

std::string Target::name() const {
  return is_cpu() ? "cpu"
                  : fmt::format("sm_{}{}", capability, is_architecture_specific() ? "a" : "");
}

bool Target::has(Feature feature) const {
  return !is_cpu() && (architecture_for(capability).features & set_of(feature)) != 0;
}

bool Target::emulates_fp8(int card) const {
  const auto has_only_tcgen05 = [&](const Architecture& row) {
    return row.features == kBlackwell && row.capability / 10 == card / 10;
  };
  return has(fp8_mma) &&
         (!has(native_fp8_mma) || std::ranges::any_of(kArchitectures, has_only_tcgen05));
}

int Target::ptx_version() const { return architecture_for(capability).ptx_version; }

bool Target::is_architecture_specific() const { return architecture_for(capability).is_specific; }

bool Target::runs_on(int card) const { return octile::runs_on(architecture_for(capability), card); }

}  // namespace octile
