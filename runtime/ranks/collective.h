#pragma once

#include <memory>
#include <span>

#include "octile/runtime/device/device.h"
#include "octile/runtime/ranks/world.h"
#include "octile/runtime/tensor/tensor.h"

namespace octile::ranks {

// An f32 or i32 tensor to combine in place, with whatever lies between its rows.
struct Reduction {
  Tensor tensor;
  Combine how;

  [[nodiscard]] std::size_t count() const { return tensor.span_bytes() / 4; }
};

// A matrix of f32 or bf16, and the part of it that one rank owns. The ranks own equally many rows,
// in their order.
struct Shard {
  Tensor whole, own;

  // Of the part, with the padding of its rows.
  [[nodiscard]] std::size_t count() const { return own.extent(0) * own.stride(0); }
};

// Combines tensors across the ranks' devices. It never waits for a GPU, and can be captured.
class Collective {
 public:
  explicit Collective(int size, int rank = 0) : size_(size), rank_(rank) {}
  virtual ~Collective() = default;

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] int rank() const { return rank_; }
  // Starts once the work now on `stream` is done, and may run beside what follows. The caller
  // keeps the tensors, and leaves them alone, until finish().
  virtual void start(Stream& stream, std::span<const Reduction> reductions) = 0;
  // These start in the same way. The first sets each `own` to its rows of the sum of `whole`. For
  // the second, each `own` lies in its `whole`, and the other ranks fill in the rest.
  virtual void start_reduce_scatter(Stream& stream, std::span<const Shard> shards) = 0;
  virtual void start_all_gather(Stream& stream, std::span<const Shard> shards) = 0;
  // Makes what follows on `stream` wait for all that was started.
  virtual void finish(Stream& stream) = 0;
  // Throws Error if the network has failed. Work that waited for it then ends with wrong values, on
  // any rank, so all ranks must pass this after a wait before they trust its results.
  virtual void check() {}

 private:
  int size_, rank_;
};

// Over NCCL on GPUs, and MPI on CPUs. Null for a process that no launcher started, and for a single
// rank that lacks NCCL. It must outlive any graph that has captured it.
std::unique_ptr<Collective> open_collective(const World& world, Device& device);

}  // namespace octile::ranks
