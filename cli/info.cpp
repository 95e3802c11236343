#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/output.h"
#include "octile/autotune/cache.h"
#include "octile/autotune/embedded.h"
#include "octile/compiler/nvptx/compile.h"
#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"
#include "octile/runtime/device/open.h"

namespace octile::cli {
namespace {

std::string capability_of(const DeviceInfo& info) {
  return fmt::format("{}.{}", info.capability / 10, info.capability % 10);
}

Json as_json(const DeviceInfo& info, const autotune::Cache& cache) {
  const auto on_gpu = [&](const Json& value) { return info.is_gpu() ? value : Json(); };
  const autotune::Cache::Usage usage = cache.usage();
  return {{"device", info.name},
          {"compute_capability", on_gpu(capability_of(info))},
          {"multiprocessors", on_gpu(info.target.multiprocessors)},
          {"memory_bytes", info.memory_bytes},
          {"driver", on_gpu(info.driver)},
          {"target", info.target.name()},
          {"path", info.path},
          {"compiler", autotune::compiler_version()},
          {"llvm", nvptx::llvm_version()},
          {"cache_dir", cache.settings().directory},
          {"cache_entries", usage.files},
          {"cache_bytes", usage.bytes},
          {"cache_frozen", cache.settings().frozen}};
}

std::string describe(const autotune::Cache& cache) {
  const autotune::CacheSettings& settings = cache.settings();
  if (settings.directory.empty())
    return "in memory alone; set OCTILE_CACHE_DIR to keep one on disk";
  const autotune::Cache::Usage usage = cache.usage();
  return fmt::format("{} ({} entries, {} of at most {}{})", settings.directory, usage.files,
                     format_bytes(usage.bytes), format_bytes(settings.limit_bytes),
                     settings.frozen ? ", frozen" : "");
}

class Info final : public Command {
 public:
  void declare(Flags&) override {}

  void run(const CommonFlags& common) override {
    const std::unique_ptr<Device> device = open_device(
        {.device = common.device, .arch = common.arch, .may_compile_ahead = true, .quiet = true});
    const DeviceInfo& info = device->info();
    if (common.json) return print_json(as_json(info, device->cache()));

    const auto print = [](std::string_view label, std::string_view value) {
      print_line(fmt::format("{:<10}{}", label, value));
    };
    print("device", info.can_launch
                        ? fmt::format("{}, {}", info.name, format_bytes(info.memory_bytes))
                        : "none");
    if (info.is_gpu()) {
      print("",
            fmt::format("compute capability {}, {} multiprocessors, {} of L2", capability_of(info),
                        info.target.multiprocessors, format_bytes(info.l2_bytes)));
      print("driver", info.driver);
    }
    print("target", info.target.name());
    print("path", info.path);
    print("compiler",
          fmt::format("{}, LLVM {}", autotune::compiler_version(), nvptx::llvm_version()));
    print("cache", describe(device->cache()));
  }
};

}  // namespace

std::unique_ptr<Command> make_info() { return std::make_unique<Info>(); }

}  // namespace octile::cli
