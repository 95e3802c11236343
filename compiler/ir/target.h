#pragma once

#include <string>
#include <string_view>

namespace octile {

// What a kernel is built for.
struct Target {
  int capability = 0;       // 90 for sm_90a; 0 for the CPU interpreter
  int multiprocessors = 1;  // how many programs a persistent kernel starts
  int shared_bytes = 0;     // the most that one program may use

  static Target cpu();
  // The path for a compute capability, with the resources of its smallest data-centre card.
  // Capabilities with no path of their own get the nearest older one.
  static Target gpu(int capability);
  // "cpu", "sm_75", "sm_80", "sm_86", "sm_89", "sm_90" or "sm_90a".
  static Target parse(std::string_view name);

  [[nodiscard]] std::string name() const;
  [[nodiscard]] bool is_cpu() const { return capability == 0; }
  // wgmma, TMA, clusters and register reallocation.
  [[nodiscard]] bool is_hopper() const { return capability == 90; }
  [[nodiscard]] bool has_async_copy() const { return capability >= 80; }
  [[nodiscard]] bool has_bf16_mma() const { return capability >= 80; }
  // Whether FP8 kernels can run: on tensor cores, or emulated on the CPU.
  [[nodiscard]] bool has_fp8() const { return is_cpu() || capability >= 89; }

  bool operator==(const Target&) const = default;
};

}  // namespace octile
