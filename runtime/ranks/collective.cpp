#include "octile/runtime/ranks/collective.h"

#include "octile/runtime/device/cpu_device.h"
#include "octile/runtime/ranks/nccl.h"

namespace octile::ranks {
namespace {

// The CPU's cores are all busy with kernels, so nothing would be gained by overlapping.
class HostCollective final : public Collective {
 public:
  explicit HostCollective(const World& world) : Collective(world.size()), world_(world) {}

  void start(Stream& stream, std::span<const Reduction> reductions) override {
    for (const Reduction& reduction : reductions) {
      reduction.tensor.element() == f32 ? submit<float>(stream, reduction)
                                        : submit<std::int32_t>(stream, reduction);
    }
  }
  void finish(Stream& /*stream*/) override {}

 private:
  template <class T>
  void submit(Stream& stream, const Reduction& reduction) {
    const std::span values(static_cast<T*>(reduction.tensor.data()), reduction.count());
    submit_to_cpu(stream, [this, values, how = reduction.how] { world_.all_reduce(values, how); });
  }

  World world_;
};

}  // namespace

std::unique_ptr<Collective> open_collective(const World& world, Device& device) {
  if (!world.is_launched()) return nullptr;
  if (device.info().is_gpu()) return open_nccl(world, device);
  return std::make_unique<HostCollective>(world);
}

}  // namespace octile::ranks
