#pragma once

#include <cstdint>
#include <vector>

#include "octile/runtime/device/cuda/api.h"

// A stand-in for libcuda.so.1 whose memory is the host's, and which notes launches instead of
// running them. Like the real one, it learns a kernel's parameters from its PTX.
//
// With FAKE_DRIVER_FAULT=N, a launch of N threads a block faults, and every later wait fails.
// With FAKE_DRIVER_STALL=PATH, a wait lasts for as long as that file exists.
namespace octile {

struct FakeLaunch {
  cuda::LaunchConfig config;
  bool overlaps = false;
  std::vector<std::uint64_t> words;  // the parameters but for the tensor maps
  int tensor_maps = 0;
};

struct FakeDriver {
  int version = 13000;
  int cards = 1;
  int capability = 90, multiprocessors = 114, shared_bytes = 227 << 10;
  int unified_attribute = 0;  // the one that says that its memory is unified, if any does
  std::size_t taken_bytes = 0;
  // An upload then reads its source at the next wait, as one from pinned memory may.
  bool uploads_late = false;
  int waits = 0;
  std::vector<FakeLaunch> launches;
  int live_objects = 0;  // of every kind that must be destroyed
};

FakeDriver& fake_driver();

}  // namespace octile
