#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "octile/compiler/ir/kernel.h"
#include "octile/compiler/ir/launch.h"
#include "octile/compiler/ir/target.h"

// A GPU or the CPU, behind one interface.
namespace octile {

// A kernel that is ready to launch.
class Module {
 public:
  explicit Module(const ir::Kernel& kernel) : signature_(kernel) {}
  virtual ~Module() = default;

  [[nodiscard]] const ir::Signature& signature() const { return signature_; }

 private:
  ir::Signature signature_;
};

// Recorded work that replays with one call. On the CPU, a list of the launches.
class Graph {
 public:
  virtual ~Graph() = default;
  // Runs on the stream that captured it.
  virtual void replay() = 0;
};

// A queue of work, run in order.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual void launch(const Module& module, const ir::Launch& launch) = 0;
  virtual void zero(void* device, std::size_t bytes) = 0;
  virtual void copy(void* to_device, const void* from_device, std::size_t bytes) = 0;
  // `host` may be reused on return. Neither call may be captured.
  virtual void upload(void* device, const void* host, std::size_t bytes) = 0;
  virtual void download(void* host, const void* device, std::size_t bytes) = 0;
  virtual void synchronize() = 0;

  // Records what `work` puts on this stream, without running it.
  virtual std::unique_ptr<Graph> capture(const std::function<void()>& work) = 0;
  [[nodiscard]] virtual bool is_capturing() const = 0;
  // Runs `work` and returns the milliseconds that the device spent on it.
  virtual double time(const std::function<void()>& work) = 0;
};

class Device {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual const Target& target() const = 0;
  [[nodiscard]] virtual std::string name() const = 0;

  // Aligned to 256 bytes. Throws InputError, with the sizes, when memory runs out.
  virtual void* allocate(std::size_t bytes) = 0;
  virtual void free(void* memory) = 0;
  [[nodiscard]] virtual std::size_t available_bytes() const = 0;
  // The most that was allocated at once.
  [[nodiscard]] virtual std::size_t peak_bytes() const = 0;

  // Compiles the kernel, or finds it in the cache. Thread-safe.
  virtual std::shared_ptr<const Module> load(const ir::Kernel& kernel) = 0;
  virtual std::unique_ptr<Stream> create_stream() = 0;
};

}  // namespace octile
