#pragma once

#include <memory>

#include "octile/runtime/memory/pool.h"
#include "octile/runtime/tensor/context.h"

namespace octile {

// Owns the parts of a Context: a device, a stream on it and a pool. It must outlive its tensors.
//
// Threads may share a Device, tensors that they only read, and a const InferenceGpt. Each needs a
// Runtime of its own, and so its own stream and pool, and its own layers that train. Streams do not
// wait for each other: synchronise the one that wrote a tensor before another reads it, and those
// that read it before it is dropped.
class Runtime {
 public:
  explicit Runtime(std::unique_ptr<Device> device) : Runtime(*device) {
    owned_ = std::move(device);
  }
  // On a device that outlives it, such as another thread's.
  explicit Runtime(Device& device)
      : stream_(device.create_stream()), pool_(device), context_(device, *stream_, pool_) {}
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;

  [[nodiscard]] const Context& context() const { return context_; }
  [[nodiscard]] Device& device() const { return context_.device(); }
  [[nodiscard]] Stream& stream() const { return *stream_; }
  [[nodiscard]] Pool& pool() { return pool_; }

 private:
  std::unique_ptr<Device> owned_;
  std::unique_ptr<Stream> stream_;
  Pool pool_;
  Context context_;
};

}  // namespace octile
