#pragma once

#include <memory>

#include "octile/runtime/tensor/context.h"
#include "octile/runtime/tensor/pool.h"

namespace octile {

// Owns the parts of a Context: a device, a stream on it and a pool. It must outlive its tensors.
class Runtime {
 public:
  explicit Runtime(std::unique_ptr<Device> device)
      : device_(std::move(device)),
        stream_(device_->create_stream()),
        pool_(*device_),
        context_(*device_, *stream_, pool_) {}
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;

  [[nodiscard]] const Context& context() const { return context_; }
  [[nodiscard]] Device& device() const { return *device_; }
  [[nodiscard]] Stream& stream() const { return *stream_; }
  [[nodiscard]] Pool& pool() { return pool_; }

 private:
  std::unique_ptr<Device> device_;
  std::unique_ptr<Stream> stream_;
  Pool pool_;
  Context context_;
};

}  // namespace octile
