#include "octile/runtime/device/cpu_device.h"

#include <malloc.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <optional>
#include <utility>

#include "octile/compiler/interpreter/interpreter.h"
#include "octile/compiler/interpreter/matmul.h"
#include "octile/compiler/schedule/dot_loops.h"
#include "octile/compiler/support/arithmetic.h"
#include "octile/runtime/device/host_memory.h"

namespace octile {
namespace {

using Task = std::function<void()>;

class CpuModule : public Module {
 public:
  using Module::Module;
  virtual void run(const ir::Launch& launch) const = 0;
};

class FastModule final : public CpuModule {
 public:
  explicit FastModule(const ir::Kernel& kernel) : CpuModule(kernel), kernel_(kernel) {}
  void run(const ir::Launch& launch) const override { kernel_.run(launch); }

 private:
  interpreter::FastKernel kernel_;
};

class CheckedModule final : public CpuModule {
 public:
  explicit CheckedModule(const ir::Kernel& kernel) : CpuModule(kernel), kernel_(kernel) {}
  void run(const ir::Launch& launch) const override { interpreter::run_checked(kernel_, launch); }

 private:
  ir::Kernel kernel_;
};

class CpuEvent final : public Event {
 public:
  [[nodiscard]] double milliseconds_since(const Event& earlier) const override {
    const auto elapsed = when_ - static_cast<const CpuEvent&>(earlier).when_;
    return std::chrono::duration<double, std::milli>(elapsed).count();
  }

 private:
  std::chrono::steady_clock::time_point when_ = std::chrono::steady_clock::now();
};

// Runs each piece of work at once, unless it is being captured.
class CpuStream final : public Stream {
 public:
  void launch(const Module& module, const ir::Launch& launch) override {
    if (launch.is_empty()) return;
    submit([&module, launch] { static_cast<const CpuModule&>(module).run(launch); });
  }
  void zero(void* device, std::size_t bytes) override {
    submit([=] { std::memset(device, 0, bytes); });
  }
  void copy(void* to_device, const void* from_device, std::size_t bytes) override {
    submit([=] { std::memmove(to_device, from_device, bytes); });
  }

  void upload(void* device, const void* host, std::size_t bytes) override {
    require_not_capturing("upload");
    copy(device, host, bytes);
  }
  void download(void* host, const void* device, std::size_t bytes) override {
    require_not_capturing("download");
    copy(host, device, bytes);
  }
  void synchronize() override { require_not_capturing("synchronise"); }
  std::unique_ptr<Event> mark() override {
    require_not_capturing("measure time");
    return std::make_unique<CpuEvent>();
  }

  std::unique_ptr<Graph> capture(const Task& work) override {
    require_not_capturing("start a capture");
    captured_.emplace();
    try {
      work();
    } catch (...) {
      captured_.reset();
      throw;
    }
    return std::make_unique<TaskList>(*this, *std::exchange(captured_, std::nullopt));
  }
  [[nodiscard]] bool is_capturing() const override { return captured_.has_value(); }

  void submit(Task task) { captured_ ? captured_->push_back(std::move(task)) : task(); }

 private:
  class TaskList final : public Graph {
   public:
    TaskList(CpuStream& stream, std::vector<Task> tasks)
        : stream_(&stream), tasks_(std::move(tasks)) {}
    void replay() override {
      stream_->require_not_capturing("replay a graph");
      for (const Task& task : tasks_) task();
    }

   private:
    CpuStream* stream_;
    std::vector<Task> tasks_;
  };

  std::optional<std::vector<Task>> captured_;
};

class CpuDevice final : public Device {
 public:
  CpuDevice(DeviceInfo info, autotune::Settings settings)
      : Device(std::move(info), std::move(settings)) {}

  [[nodiscard]] std::size_t available_bytes() const override {
    return budget_ - std::min(budget_, allocated_.load());
  }
  std::unique_ptr<Stream> create_stream() override { return std::make_unique<CpuStream>(); }

 private:
  void* try_allocate(std::size_t bytes) override {
    constexpr std::size_t kAlignment = 256;
    const std::scoped_lock lock(allocating_);
    if (bytes > available_bytes()) return nullptr;
    void* memory = std::aligned_alloc(kAlignment, round_up(bytes, kAlignment));
    allocated_ += malloc_usable_size(memory);
    return memory;
  }
  void release(void* memory) override {
    allocated_ -= malloc_usable_size(memory);
    std::free(memory);
  }
  std::shared_ptr<const Module> compile(const ir::Kernel& kernel, const std::string&) override {
    if (target().is_cpu()) return std::make_shared<FastModule>(kernel);
    return std::make_shared<CheckedModule>(
        schedule::pipeline_dot_loops(kernel, target()).value_or(kernel));
  }

  // Linux grants more than it has and kills the process that touches it, so we keep count.
  std::size_t budget_ = host_memory().available;
  std::atomic<std::size_t> allocated_ = 0;
  std::mutex allocating_;  // or two threads could both be granted the last of the budget
};

}  // namespace

std::unique_ptr<Device> make_cpu_device(const Target& target, std::string path,
                                        autotune::Settings settings) {
  interpreter::set_short_accumulator(
      autotune::environment_switch("OCTILE_SHORT_ACCUMULATOR", false));
  DeviceInfo info{.name = "CPU",
                  .target = target,
                  .path = std::move(path),
                  .memory_bytes = host_memory().total};
  return std::make_unique<CpuDevice>(std::move(info), std::move(settings));
}

void submit_to_cpu(Stream& stream, Task task) {
  dynamic_cast<CpuStream&>(stream).submit(std::move(task));
}

}  // namespace octile
