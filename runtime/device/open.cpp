#include "octile/runtime/device/open.h"

#include <algorithm>
#include <optional>

#include "octile/compiler/support/error.h"
#include "octile/compiler/support/notice.h"
#include "octile/compiler/support/text.h"
#include "octile/runtime/device/ahead_device.h"
#include "octile/runtime/device/cpu_device.h"
#include "octile/runtime/device/cuda/cuda_device.h"
#include "octile/runtime/device/out_of_memory.h"

namespace octile {
namespace {

// Few enough that a persistent kernel takes several tiles even of a small problem.
constexpr int kCheckedMultiprocessors = 4;

int card_index(std::string_view device) {
  constexpr std::string_view kPrefix = "cuda:";
  if (device == "auto" || device == "cuda") return 0;
  require(device.starts_with(kPrefix), "unknown device '{}'; choose auto, cpu, cuda or cuda:N",
          device);
  return static_cast<int>(parse_integer("the N of cuda:N", device.substr(kPrefix.size()), 0, 4095));
}

std::optional<Target> forced_target(const std::string& arch) {
  if (arch.empty()) return std::nullopt;
  const Target target = Target::parse(arch);
  require(!target.is_cpu(), "'cpu' is no GPU architecture; choose it as the device instead");
  return target;
}

std::string describe_path(const Target& target, int capability) {
  if (target.has(Feature::wgmma)) return "FP8 on wgmma and TMA";
  if (target.emulates_fp8(capability)) return "FP8 is emulated, and is no faster than BF16";
  if (target.has_fp8()) return "FP8 on mma.sync";
  return fmt::format("FP8 is off, since it needs compute capability 8.9; {}",
                     target.has_bf16_mma() ? "BF16 on mma.sync" : "FP16 or FP32, untuned");
}

std::unique_ptr<Device> open_card(int index, const std::optional<Target>& forced,
                                  const DeviceOptions& options) {
  auto card = std::make_shared<const cuda::Card>(options.driver_library, index);
  const int capability = card->capability();
  const std::string which = fmt::format("the {} has compute capability {}.{}", card->name(),
                                        capability / 10, capability % 10);
  Target target = Target::gpu(capability);
  if (forced) {
    require(forced->runs_on(capability), "{} and cannot run {}", which, forced->name());
  }
  const bool is_forced = forced && forced->capability != target.capability;
  const int shared_bytes = card->attribute(cuda::kSharedBytesOptIn);
  if (is_forced) target = *forced;
  target.multiprocessors = card->attribute(cuda::kMultiprocessorCount);
  target.shared_bytes = std::min(target.shared_bytes, shared_bytes);
  std::string path = is_forced ? fmt::format("{} was asked for: {}", target.name(),
                                             describe_path(target, capability))
                               : fmt::format("{}: {}", which, describe_path(target, capability));
  return cuda::make_device(std::move(card), target, std::move(path), options.settings);
}

std::unique_ptr<Device> open_without_card(std::string_view cause, std::optional<Target> forced,
                                          const DeviceOptions& options) {
  if (!forced) {
    return make_cpu_device(Target::cpu(),
                           fmt::format("{}: running on the CPU, with FP8 emulated", cause),
                           options.settings);
  }
  if (options.may_compile_ahead) {
    return make_ahead_device(
        *forced,
        fmt::format("{}: compiling ahead for {} with {} multiprocessors, without timing", cause,
                    forced->name(), forced->multiprocessors),
        options.settings);
  }
  forced->multiprocessors = kCheckedMultiprocessors;
  return make_cpu_device(
      *forced,
      fmt::format("running {} kernels on the CPU's checking interpreter, slowly", forced->name()),
      options.settings);
}

std::unique_ptr<Device> choose_device(const DeviceOptions& options) {
  const std::optional<Target> forced = forced_target(options.arch);
  if (options.device == "cpu") return open_without_card("no GPU was asked for", forced, options);
  const int index = card_index(options.device);
  try {
    return open_card(index, forced, options);
  } catch (const OutOfMemory&) {
    throw;  // a card that is busy is no reason to take days on the CPU
  } catch (const InputError& error) {
    if (options.device != "auto" || (forced && !options.may_compile_ahead)) throw;
    return open_without_card(error.what(), forced, options);
  }
}

}  // namespace

std::unique_ptr<Device> open_device(const DeviceOptions& options) {
  std::unique_ptr<Device> device = choose_device(options);
  const DeviceInfo& info = device->info();
  const bool is_best_path = info.is_gpu() && info.target.has(Feature::wgmma);
  if (!options.quiet && !is_best_path) print_notice(info.path);
  return device;
}

}  // namespace octile
