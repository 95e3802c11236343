#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace octile {

// What an architecture can do beyond Turing. The table in target.cpp says which has what.
enum class Feature : std::uint8_t {
  async_copy,             // cp.async
  bf16_mma,               // with m16n8k16, and conversions that pack two values
  sparse_mma,             // 2:4 products
  fp8_mma,                // products and conversions of FP8
  native_fp8_mma,         // without it, the assembler makes those products of FP16 ones
  block_scaled_mma,       // products that apply MX or NVFP4 scales themselves
  wgmma,                  // a warpgroup's asynchronous products
  tma,                    // bulk copies, and the barriers that count their bytes
  clusters,               // of programs, with multicast
  register_reallocation,  // setmaxnreg
  stmatrix,
  dependent_launch,  // a kernel may start while the one before it ends
  bf16_atomics,
};

// What a kernel is built for.
struct Target {
  int capability = 0;       // 90 for sm_90a; 0 for the CPU interpreter
  int multiprocessors = 1;  // how many programs a persistent kernel starts
  int shared_bytes = 0;     // the most that one program may use

  static Target cpu();
  // The path for a compute capability, with the resources of its smallest data-centre card.
  // Capabilities with no path of their own get the nearest older one.
  static Target gpu(int capability);
  // "cpu", or a name such as "sm_89" or "sm_90a". The "a" may be left out.
  static Target parse(std::string_view name);

  [[nodiscard]] std::string name() const;
  [[nodiscard]] bool is_cpu() const { return capability == 0; }
  // The CPU has none.
  [[nodiscard]] bool has(Feature feature) const;
  // 84 for PTX 8.4.
  [[nodiscard]] int ptx_version() const;
  // Whether its PTX runs on this compute capability alone, as sm_90a's does.
  [[nodiscard]] bool is_architecture_specific() const;
  // Whether a card of that compute capability runs its PTX.
  [[nodiscard]] bool runs_on(int card) const;

  [[nodiscard]] bool has_async_copy() const { return has(Feature::async_copy); }
  [[nodiscard]] bool has_bf16_mma() const { return has(Feature::bf16_mma); }
  // Whether FP8 kernels can run: on tensor cores, or emulated on the CPU.
  [[nodiscard]] bool has_fp8() const { return is_cpu() || has(Feature::fp8_mma); }
  // Whether they run, but are no faster than BF16 ones. Give the compute capability of a `card`
  // that runs an older target's PTX.
  [[nodiscard]] bool emulates_fp8(int card = 0) const;
  // A kernel should ask for the features that it needs instead.
  [[nodiscard]] bool is_hopper() const { return capability == 90; }

  bool operator==(const Target&) const = default;
};

}  // namespace octile
