#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include "octile/compiler/ir/launch.h"

namespace octile {

class Routine;

// A kernel that is ready to launch. It lives as long as its device.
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

// A point in a stream's work.
class Event {
 public:
  virtual ~Event() = default;
  // Waits until the device has reached this point.
  [[nodiscard]] virtual double milliseconds_since(const Event& earlier) const = 0;
};

// A queue of work, run in order. It serves one thread at a time, as do its graphs.
class Stream {
 public:
  virtual ~Stream() = default;

  // Launches the routine's kernels. Dry runs and profiles step in here, where the op is known.
  virtual void run(const Routine& routine, std::span<const ir::Argument> arguments);
  virtual void launch(const Module& module, const ir::Launch& launch) = 0;
  virtual void zero(void* device, std::size_t bytes) = 0;
  virtual void copy(void* to_device, const void* from_device, std::size_t bytes) = 0;

  // Internal. On Hopper a kernel may start before earlier ones have ended, but the next will not.
  virtual void end_overlap();

  // `host` may be reused on return. None of these four may be captured.
  virtual void upload(void* device, const void* host, std::size_t bytes) = 0;
  virtual void download(void* host, const void* device, std::size_t bytes) = 0;
  virtual void synchronize() = 0;
  virtual std::unique_ptr<Event> mark() = 0;

  // Records what `work` puts on this stream, without running it.
  virtual std::unique_ptr<Graph> capture(const std::function<void()>& work) = 0;
  [[nodiscard]] virtual bool is_capturing() const = 0;
  // Runs `work` and returns the milliseconds that the device spent on it.
  double time(const std::function<void()>& work);

  // The CUstream, for other libraries. Null on the CPU.
  [[nodiscard]] virtual void* native_handle() const { return nullptr; }

 protected:
  void require_not_capturing(std::string_view action) const;
};

}  // namespace octile
