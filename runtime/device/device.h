#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "octile/autotune/counters.h"
#include "octile/autotune/settings.h"
#include "octile/compiler/ir/kernel.h"
#include "octile/compiler/ir/target.h"
#include "octile/runtime/device/stream.h"

namespace octile {

namespace autotune {
class Cache;
}

struct DeviceInfo {
  std::string name;    // "NVIDIA H100 80GB HBM3", "CPU"
  Target target;       // what kernels are built for
  std::string path;    // how they run and why, in one line
  int capability = 0;  // the card's own, which may be newer than the target's; 0 without one
  std::string driver;  // empty without a card
  std::size_t memory_bytes = 0;
  std::size_t l2_bytes = 0;
  bool can_launch = true;  // false when only compiling ahead

  [[nodiscard]] bool is_gpu() const { return capability != 0; }
  [[nodiscard]] bool emulates_fp8() const { return target.emulates_fp8(capability); }
};

// A GPU or the CPU, behind one interface. Thread-safe. It must outlive its streams and tensors.
class Device {
 public:
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device();

  [[nodiscard]] const DeviceInfo& info() const { return info_; }
  [[nodiscard]] const Target& target() const { return info_.target; }
  [[nodiscard]] std::string name() const { return info_.name; }

  // Aligned to 256 bytes. Throws InputError, with the sizes, when memory runs out.
  void* allocate(std::size_t bytes);
  void free(void* memory);
  [[nodiscard]] virtual std::size_t available_bytes() const = 0;
  // The most that was allocated at once, since the last reset.
  [[nodiscard]] std::size_t peak_bytes() const;
  void reset_peak();

  // Compiles the kernel, or finds it in memory or on disk.
  std::shared_ptr<const Module> load(const ir::Kernel& kernel);
  virtual std::unique_ptr<Stream> create_stream() = 0;

  // The routine chosen for each problem so far, by autotune::lookup_key.
  [[nodiscard]] std::shared_ptr<const Routine> find_routine(const std::string& key) const;
  void keep_routine(const std::string& key, std::shared_ptr<const Routine> routine);
  // Makes every problem choose again, as after tuning.
  void forget_routines();

  [[nodiscard]] const autotune::Settings& settings() const { return settings_; }
  [[nodiscard]] autotune::Cache& cache() const;
  [[nodiscard]] autotune::Counters& counters() const;

 protected:
  Device(DeviceInfo info, autotune::Settings settings);

 private:
  // Null when memory runs out.
  virtual void* try_allocate(std::size_t bytes) = 0;
  virtual void release(void* memory) = 0;
  // `digest` is that of the kernel's printed IR.
  virtual std::shared_ptr<const Module> compile(const ir::Kernel& kernel,
                                                const std::string& digest) = 0;

  struct State;
  DeviceInfo info_;
  autotune::Settings settings_;
  std::unique_ptr<State> state_;
};

}  // namespace octile
