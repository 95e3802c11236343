#include "octile/runtime/device/ahead_device.h"

#include "octile/autotune/program_cache.h"
#include "octile/compiler/support/error.h"

namespace octile {
namespace {

class AheadDevice final : public Device {
 public:
  AheadDevice(DeviceInfo info, autotune::Settings settings)
      : Device(std::move(info), std::move(settings)) {}

  [[nodiscard]] std::size_t available_bytes() const override { return 0; }
  std::unique_ptr<Stream> create_stream() override {
    reject("there is no GPU here to run {} kernels on", target().name());
  }

 private:
  void* try_allocate(std::size_t) override { return nullptr; }
  void release(void*) override {}
  std::shared_ptr<const Module> compile(const ir::Kernel& kernel,
                                        const std::string& digest) override {
    autotune::find_or_compile(kernel, digest, target(), cache(), counters());
    return std::make_shared<Module>(kernel);
  }
};

}  // namespace

std::unique_ptr<Device> make_ahead_device(const Target& target, std::string path,
                                          autotune::Settings settings) {
  DeviceInfo info{
      .name = target.name(), .target = target, .path = std::move(path), .can_launch = false};
  return std::make_unique<AheadDevice>(std::move(info), std::move(settings));
}

}  // namespace octile
