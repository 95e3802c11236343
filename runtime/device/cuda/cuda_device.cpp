#include "octile/runtime/device/cuda/cuda_device.h"

#include <algorithm>

#include "octile/autotune/digest.h"
#include "octile/autotune/program_cache.h"
#include "octile/compiler/support/error.h"
#include "octile/compiler/support/notice.h"
#include "octile/runtime/device/cuda/assembler.h"
#include "octile/runtime/device/cuda/cuda_module.h"
#include "octile/runtime/device/cuda/cuda_stream.h"
#include "octile/runtime/device/host_memory.h"

namespace octile::cuda {
namespace {

struct Memory {
  explicit Memory(const Card& card) {
    const Driver& driver = card.enter();
    driver.check(driver.cuMemGetInfo(&available, &total), "querying the GPU's memory");
  }

  std::size_t available = 0, total = 0;
};

class CudaDevice final : public Device {
 public:
  CudaDevice(std::shared_ptr<const Card> card, DeviceInfo info, autotune::Settings settings)
      : Device(std::move(info), std::move(settings)), card_(std::move(card)) {
    constexpr std::size_t kBytes = 256;
    placeholders_ = {allocate(kBytes), allocate(kBytes)};
    const std::unique_ptr<Stream> stream = make_stream(card_, false);
    stream->zero(placeholders_.zeros, kBytes);
    stream->synchronize();
  }
  ~CudaDevice() override {
    release(placeholders_.zeros);
    release(placeholders_.sink);
  }

  // In unified memory the driver counts the page cache as used, though it gives way. Linux knows
  // better. Where the host has memory of its own this may say too much, and an allocation fails.
  [[nodiscard]] std::size_t available_bytes() const override {
    const Memory memory(*card_);
    if (!card_->has_unified_memory()) return memory.available;
    return std::min(memory.total, std::max(memory.available, host_memory().available));
  }
  std::unique_ptr<Stream> create_stream() override { return make_stream(card_, dependent_launch_); }
  std::unique_ptr<Stream> borrow(ForeignStream foreign) {
    return make_stream(card_, dependent_launch_, foreign);
  }

 private:
  void* try_allocate(std::size_t bytes) override {
    const Driver& driver = card_->enter();
    Address address = 0;
    const Result result = driver.cuMemAlloc(&address, bytes);
    if (result == kOutOfMemory) return nullptr;
    driver.check(result, "allocating GPU memory");
    return reinterpret_cast<void*>(address);
  }
  // The driver waits for queued work first.
  void release(void* memory) override { card_->enter().cuMemFree(address_of(memory)); }

  std::shared_ptr<const Module> compile(const ir::Kernel& kernel,
                                        const std::string& digest) override {
    const nvptx::Program program =
        autotune::find_or_compile(kernel, digest, target(), cache(), counters());
    const auto load = [&](const std::string& image) {
      return std::make_shared<CudaModule>(card_, kernel, program, image, placeholders_);
    };
    // Loading the PTX assembles it too, into the driver's own cache rather than ours.
    if (!assembler_) return load(program.ptx);
    try {
      return load(find_or_assemble(kernel.name, program.ptx));
    } catch (const Error& error) {
      // If the fault is the kernel's, this throws as well. Otherwise the assembler is another
      // driver's.
      auto module = load(program.ptx);
      if (!warned_.exchange(true))
        print_notice(fmt::format("loading PTX instead, since {}", error.what()));
      return module;
    }
  }

  // A frozen cache may lack cubins: its PTX may have been compiled with no GPU, or another driver.
  std::string find_or_assemble(const std::string& name, const std::string& ptx) {
    const std::string architecture = target().is_architecture_specific()
                                         ? target().name()
                                         : fmt::format("sm_{}", info().capability);
    const autotune::CacheKey key{
        "cubin",
        name,
        {{"target", architecture}, {"driver", info().driver}, {"ptx", autotune::digest(ptx)}}};
    if (std::optional<std::string> cubin = cache().find(key)) return *std::move(cubin);
    std::string cubin = assembler_->assemble(name, ptx, architecture);
    ++counters().assembled;
    cache().store(key, cubin);
    return cubin;
  }

  std::shared_ptr<const Card> card_;
  Placeholders placeholders_;
  std::atomic<bool> warned_ = false;
  // Two switches for measuring what these features are worth.
  std::optional<Assembler> assembler_ =
      autotune::environment_switch("OCTILE_INTERNAL_ASSEMBLER", true)
          ? Assembler::find(card_->enter().path)
          : std::nullopt;
  bool dependent_launch_ = target().has(Feature::dependent_launch) &&
                           autotune::environment_switch("OCTILE_INTERNAL_DEPENDENT_LAUNCH", true);
};

}  // namespace

std::unique_ptr<Device> make_device(std::shared_ptr<const Card> card, const Target& target,
                                    std::string path, autotune::Settings settings) {
  DeviceInfo info{.name = card->name(),
                  .target = target,
                  .path = std::move(path),
                  .capability = card->capability(),
                  .driver = card->enter().version,
                  .memory_bytes = Memory(*card).total,
                  .l2_bytes = static_cast<std::size_t>(card->attribute(kL2Bytes))};
  return std::make_unique<CudaDevice>(std::move(card), std::move(info), std::move(settings));
}

}  // namespace octile::cuda

std::unique_ptr<octile::Stream> octile::borrow_stream(Device& device, ForeignStream foreign) {
  auto* card = dynamic_cast<cuda::CudaDevice*>(&device);
  return card != nullptr ? card->borrow(foreign) : device.create_stream();
}
