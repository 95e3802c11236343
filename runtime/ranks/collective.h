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

// Combines tensors across the ranks' devices. It never waits for a GPU, and can be captured.
class Collective {
 public:
  explicit Collective(int size) : size_(size) {}
  virtual ~Collective() = default;

  [[nodiscard]] int size() const { return size_; }
  // Starts once the work now on `stream` is done, and may run beside what follows. The caller
  // keeps the tensors, and leaves them alone, until finish().
  virtual void start(Stream& stream, std::span<const Reduction> reductions) = 0;
  // Makes what follows on `stream` wait for all that was started.
  virtual void finish(Stream& stream) = 0;
  // Throws Error if the network has failed. Work that waited for it then ends with wrong values, on
  // any rank, so all ranks must pass this after a wait before they trust its results.
  virtual void check() {}

 private:
  int size_;
};

// Over NCCL on GPUs, and MPI on CPUs. Null for a process that no launcher started, and for a single
// rank that lacks NCCL. It must outlive any graph that has captured it.
std::unique_ptr<Collective> open_collective(const World& world, Device& device);

}  // namespace octile::ranks
