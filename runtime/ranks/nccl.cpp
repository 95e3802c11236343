#include "octile/runtime/ranks/nccl.h"

#include <algorithm>
#include <mutex>

#include "octile/compiler/support/error.h"
#include "octile/compiler/support/notice.h"
#include "octile/runtime/device/cuda/cuda_stream.h"
#include "octile/runtime/device/shared_library.h"
#include "octile/runtime/ranks/nccl_api.h"
#include "octile/runtime/ranks/watchdog.h"

namespace octile::ranks {
namespace {

int type_of(const Tensor& tensor) {
  if (tensor.element() == bf16) return nccl::kBfloat16;
  return tensor.element() == f32 ? nccl::kFloat32 : nccl::kInt32;
}

// Reduces on a stream of its own, which a capture takes in as a branch of the graph.
class NcclCollective final : public Collective {
 public:
  // NCCL works on the current card, which making the stream sets.
  NcclCollective(const SharedLibrary& library, const World& world, Device& device)
      : Collective(world.size(), world.rank()), side_(device.create_stream()) {
    nccl::UniqueId id{};
    world.together([&] {
#define OCTILE_RESOLVE(name, ...) library.resolve(#name, api_.name);
      OCTILE_NCCL_FUNCTIONS(OCTILE_RESOLVE)
      OCTILE_RESOLVE(ncclGetErrorString, )
#undef OCTILE_RESOLVE
      if (world.is_leader()) require_success(api_.ncclGetUniqueId(&id), "starting NCCL");
    });
    std::ranges::copy(world.broadcast({id.bytes.begin(), id.bytes.end()}), id.bytes.begin());

    const nccl::Result joined = api_.ncclCommInitRank(&communicator_, size(), id, world.rank());
    require(joined != nccl::kInvalidUsage,
            "NCCL refused the ranks; each needs a GPU of its own, and NCCL_DEBUG=WARN says more");
    require_success(joined, "connecting the GPUs");
    watchdog_.emplace([this] { return find_failure(); }, [this] { abort(); });
  }

  void start(Stream& stream, std::span<const Reduction> reductions) override {
    start_group(stream, "an all-reduce", reductions, [&](const Reduction& reduction) {
      void* data = reduction.tensor.data();
      return api_.ncclAllReduce(data, data, reduction.count(), type_of(reduction.tensor),
                                reduction.how == Combine::sum ? nccl::kSum : nccl::kMax,
                                communicator_, side_->native_handle());
    });
  }
  void start_reduce_scatter(Stream& stream, std::span<const Shard> shards) override {
    start_group(stream, "a reduce-scatter", shards, [&](const Shard& shard) {
      return api_.ncclReduceScatter(shard.whole.data(), shard.own.data(), shard.count(),
                                    type_of(shard.own), nccl::kSum, communicator_,
                                    side_->native_handle());
    });
  }
  void start_all_gather(Stream& stream, std::span<const Shard> shards) override {
    start_group(stream, "an all-gather", shards, [&](const Shard& shard) {
      return api_.ncclAllGather(shard.own.data(), shard.whole.data(), shard.count(),
                                type_of(shard.own), communicator_, side_->native_handle());
    });
  }
  void finish(Stream& stream) override { cuda::wait_for(stream, *side_); }
  void check() override { watchdog_->check(); }

 private:
  void start_group(Stream& stream, std::string_view action, const auto& items, const auto& launch) {
    const std::scoped_lock lock(in_use_);
    check();
    cuda::wait_for(*side_, stream);
    require_success(api_.ncclGroupStart(), action);
    for (const auto& item : items) require_success(launch(item), action);
    require_success(api_.ncclGroupEnd(), action);
  }

  [[nodiscard]] std::optional<std::string> find_failure() const {
    nccl::Result state = nccl::kSuccess;
    const nccl::Result asked = api_.ncclCommGetAsyncError(communicator_, &state);
    if (asked != nccl::kSuccess) state = asked;
    if (state == nccl::kSuccess) return std::nullopt;
    return fmt::format(
        "NCCL failed: {}; NCCL_DEBUG=WARN says more, and --resume continues from the last "
        "checkpoint",
        api_.ncclGetErrorString(state));
  }

  // Also at a normal end, since ncclCommDestroy would wait for ranks that may have failed.
  void abort() {
    // Once a start() under way has left, any later one stops at its check().
    {
      const std::scoped_lock lock(in_use_);
    }
    api_.ncclCommAbort(communicator_);
  }

  void require_success(nccl::Result result, std::string_view action) const {
    if (result == nccl::kSuccess) return;
    throw Error(fmt::format("{} failed: {}", action, api_.ncclGetErrorString(result)));
  }

  nccl::Api api_;
  std::unique_ptr<Stream> side_;
  nccl::Communicator communicator_ = nullptr;
  std::mutex in_use_;
  std::optional<Watchdog> watchdog_;
};

}  // namespace

std::unique_ptr<Collective> open_nccl(const World& world, Device& device) {
  const std::optional<SharedLibrary> library = SharedLibrary::open({"libnccl.so.2"});
  if (!library && world.size() == 1) {
    print_notice("libnccl.so.2 cannot be loaded, which a second rank would need");
    return nullptr;
  }
  world.together([&] {
    require(library.has_value(),
            "several GPUs need NCCL, but libnccl.so.2 cannot be loaded; add its folder to "
            "LD_LIBRARY_PATH");
  });
  return std::make_unique<NcclCollective>(*library, world, device);
}

}  // namespace octile::ranks
