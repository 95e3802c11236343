#include "octile/runtime/ranks/collective.h"

#include <algorithm>

#include "octile/compiler/interpreter/number_formats.h"
#include "octile/runtime/device/cpu_device.h"
#include "octile/runtime/ranks/nccl.h"

namespace octile::ranks {
namespace {

// The CPU's cores are all busy with kernels, so nothing would be gained by overlapping.
class HostCollective final : public Collective {
 public:
  explicit HostCollective(const World& world)
      : Collective(world.size(), world.rank()), world_(world) {}

  void start(Stream& stream, std::span<const Reduction> reductions) override {
    for (const Reduction& reduction : reductions) {
      reduction.tensor.element() == f32 ? submit<float>(stream, reduction)
                                        : submit<std::int32_t>(stream, reduction);
    }
  }
  void start_reduce_scatter(Stream& stream, std::span<const Shard> shards) override {
    for (const Shard& shard : shards) {
      submit_to_cpu(stream,
                    [this, whole = bytes_of(shard), own = shard.own.data(),
                     element = shard.own.element()] { reduce_scatter(element, whole, own); });
    }
  }
  void start_all_gather(Stream& stream, std::span<const Shard> shards) override {
    for (const Shard& shard : shards)
      submit_to_cpu(stream, [this, whole = bytes_of(shard)] { world_.all_gather(whole); });
  }
  void finish(Stream& /*stream*/) override {}

 private:
  [[nodiscard]] std::span<std::byte> bytes_of(const Shard& shard) const {
    return {static_cast<std::byte*>(shard.whole.data()),
            size() * shard.count() * size_of(shard.whole.element())};
  }

  // MPI cannot add BF16, so each rank collects its rows and adds them up itself.
  void reduce_scatter(DType element, std::span<const std::byte> whole, void* own) const {
    const std::vector<std::byte> parts = world_.all_to_all(whole);
    const std::size_t bytes = parts.size() / size();
    std::vector<float> sum(bytes / size_of(element)), part(sum.size());
    for (std::size_t first = 0; first < parts.size(); first += bytes) {
      interpreter::decode(element, &parts[first], part.data(), part.size());
      std::ranges::transform(sum, part, sum.begin(), std::plus());
    }
    interpreter::encode(element, sum.data(), own, sum.size());
  }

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
