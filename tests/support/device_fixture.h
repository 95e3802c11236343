#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "octile/runtime/tensor/context.h"

// Devices and data for tests. None of these devices reads or writes a cache on disk.
namespace octile {

// Runs on the CPU in octile_tests. In octile_gpu_tests it runs on the GPU, on the older path that
// OCTILE_TEST_ARCH names if that is set, and is skipped where there is no GPU.
class DeviceTest : public ::testing::Test {
 protected:
  void SetUp() override;

  static const Context& context();
  static const Target& target() { return context().target(); }
  static bool on_gpu() { return context().device().info().is_gpu(); }
  static bool allows_lean() { return !on_gpu() || target().has_bf16_mma(); }
};

// False for FP8 on a GPU path that has none.
bool has_types_for(const Target& target, const ir::Kernel& kernel);

// The fast interpreter.
const Context& cpu_context();
// The checking interpreter, posing as a card of that compute capability with four multiprocessors.
const Context& checked_context(int capability);

// Normally distributed, and the same on every run.
std::vector<float> random_floats(std::size_t count, std::uint64_t seed, float deviation = 1);
// `values` are rounded to `element`; Context::read_floats gives the rounded ones.
Tensor make_tensor(const Context& context, DType element, const std::vector<std::int64_t>& extents,
                   const std::vector<float>& values);
Tensor random_tensor(const Context& context, DType element,
                     const std::vector<std::int64_t>& extents, std::uint64_t seed,
                     float deviation = 1);

// |actual - expected| / |expected| in the 2-norm. Infinite if a value is not finite or the sizes
// differ, so that it fails any bound.
double relative_error(const std::vector<float>& actual, const std::vector<double>& expected);
double relative_error(const std::vector<float>& actual, const std::vector<float>& expected);

}  // namespace octile
