#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// The part of the CUDA Driver API that Octile uses, declared here so that building needs no
// toolkit. A test compares all of it with cuda.h.
namespace octile::cuda {

using Result = int;
using DeviceId = int;
using Address = std::uint64_t;
using ContextHandle = struct OpaqueContext*;
using StreamHandle = struct OpaqueStream*;
using EventHandle = struct OpaqueEvent*;
using ModuleHandle = struct OpaqueModule*;
using FunctionHandle = struct OpaqueFunction*;
using GraphHandle = struct OpaqueGraph*;
using ExecutableHandle = struct OpaqueExecutable*;

// clang-format off
#define OCTILE_CUDA_CONSTANTS(X)                                                          \
  X(kSuccess,                   0,       CUDA_SUCCESS)                                    \
  X(kOutOfMemory,               2,       CUDA_ERROR_OUT_OF_MEMORY)                        \
  X(kMultiprocessorCount,       16,      CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)        \
  X(kIntegrated,                18,      CU_DEVICE_ATTRIBUTE_INTEGRATED)                  \
  X(kL2Bytes,                   38,      CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)               \
  X(kCapabilityMajor,           75,      CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)    \
  X(kCapabilityMinor,           76,      CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)    \
  X(kSharedBytesOptIn,          97,      CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) \
  X(kUsesHostPageTables,        100,     CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES) \
  X(kRegisterCount,             4,       CU_FUNC_ATTRIBUTE_NUM_REGS)                      \
  X(kMaxDynamicSharedBytes,     8,       CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) \
  X(kStreamNonBlocking,         1,       CU_STREAM_NON_BLOCKING)                          \
  X(kCaptureRelaxed,            2,       CU_STREAM_CAPTURE_MODE_RELAXED)                  \
  X(kProgrammaticSerialization, 6,       CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) \
  X(kJitErrorLog,               5,       CU_JIT_ERROR_LOG_BUFFER)                         \
  X(kJitErrorLogBytes,          6,       CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)              \
  X(kMapUint8,                  0,       CU_TENSOR_MAP_DATA_TYPE_UINT8)                   \
  X(kMapUint32,                 2,       CU_TENSOR_MAP_DATA_TYPE_UINT32)                  \
  X(kMapInt32,                  3,       CU_TENSOR_MAP_DATA_TYPE_INT32)                   \
  X(kMapUint64,                 4,       CU_TENSOR_MAP_DATA_TYPE_UINT64)                  \
  X(kMapFloat16,                6,       CU_TENSOR_MAP_DATA_TYPE_FLOAT16)                 \
  X(kMapFloat32,                7,       CU_TENSOR_MAP_DATA_TYPE_FLOAT32)                 \
  X(kMapBfloat16,               9,       CU_TENSOR_MAP_DATA_TYPE_BFLOAT16)                \
  X(kMapNotInterleaved,         0,       CU_TENSOR_MAP_INTERLEAVE_NONE)                   \
  X(kMapSwizzleNone,            0,       CU_TENSOR_MAP_SWIZZLE_NONE)                      \
  X(kMapSwizzle32,              1,       CU_TENSOR_MAP_SWIZZLE_32B)                       \
  X(kMapSwizzle64,              2,       CU_TENSOR_MAP_SWIZZLE_64B)                       \
  X(kMapSwizzle128,             3,       CU_TENSOR_MAP_SWIZZLE_128B)                      \
  X(kMapPromote128,             2,       CU_TENSOR_MAP_L2_PROMOTION_L2_128B)              \
  X(kMapFillZeros,              0,       CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
// clang-format on

#define OCTILE_DEFINE(name, value, original) inline constexpr int name = value;
OCTILE_CUDA_CONSTANTS(OCTILE_DEFINE)
#undef OCTILE_DEFINE

struct alignas(128) EncodedTensorMap {
  std::array<std::uint64_t, 16> opaque;
};

struct LaunchAttribute {
  int id;
  alignas(8) std::array<int, 16> value;
};

struct LaunchConfig {
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
  StreamHandle stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

// Each function's name, the suffix of the version that we bind, and its parameters.
#define OCTILE_CUDA_FUNCTIONS(X)                                                                  \
  X(cuInit, , unsigned)                                                                           \
  X(cuDriverGetVersion, , int*)                                                                   \
  X(cuGetErrorName, , Result, const char**)                                                       \
  X(cuGetErrorString, , Result, const char**)                                                     \
  X(cuDeviceGetCount, , int*)                                                                     \
  X(cuDeviceGet, , DeviceId*, int)                                                                \
  X(cuDeviceGetName, , char*, int, DeviceId)                                                      \
  X(cuDeviceGetAttribute, , int*, int, DeviceId)                                                  \
  X(cuDevicePrimaryCtxRetain, , ContextHandle*, DeviceId)                                         \
  X(cuDevicePrimaryCtxRelease, _v2, DeviceId)                                                     \
  X(cuCtxSetCurrent, , ContextHandle)                                                             \
  X(cuMemAlloc, _v2, Address*, std::size_t)                                                       \
  X(cuMemFree, _v2, Address)                                                                      \
  X(cuMemGetInfo, _v2, std::size_t*, std::size_t*)                                                \
  X(cuMemsetD8Async, , Address, unsigned char, std::size_t, StreamHandle)                         \
  X(cuMemcpyDtoDAsync, _v2, Address, Address, std::size_t, StreamHandle)                          \
  X(cuMemcpyHtoDAsync, _v2, Address, const void*, std::size_t, StreamHandle)                      \
  X(cuMemcpyDtoHAsync, _v2, void*, Address, std::size_t, StreamHandle)                            \
  X(cuStreamCreate, , StreamHandle*, unsigned)                                                    \
  X(cuStreamDestroy, _v2, StreamHandle)                                                           \
  X(cuStreamSynchronize, , StreamHandle)                                                          \
  X(cuStreamWaitEvent, , StreamHandle, EventHandle, unsigned)                                     \
  X(cuStreamBeginCapture, _v2, StreamHandle, int)                                                 \
  X(cuStreamEndCapture, , StreamHandle, GraphHandle*)                                             \
  X(cuGraphInstantiateWithFlags, , ExecutableHandle*, GraphHandle, std::uint64_t)                 \
  X(cuGraphLaunch, , ExecutableHandle, StreamHandle)                                              \
  X(cuGraphDestroy, , GraphHandle)                                                                \
  X(cuGraphExecDestroy, , ExecutableHandle)                                                       \
  X(cuEventCreate, , EventHandle*, unsigned)                                                      \
  X(cuEventRecord, , EventHandle, StreamHandle)                                                   \
  X(cuEventSynchronize, , EventHandle)                                                            \
  X(cuEventElapsedTime, , float*, EventHandle, EventHandle)                                       \
  X(cuEventDestroy, _v2, EventHandle)                                                             \
  X(cuModuleLoadDataEx, , ModuleHandle*, const void*, unsigned, int*, void**)                     \
  X(cuModuleUnload, , ModuleHandle)                                                               \
  X(cuModuleGetFunction, , FunctionHandle*, ModuleHandle, const char*)                            \
  X(cuFuncGetAttribute, , int*, int, FunctionHandle)                                              \
  X(cuFuncSetAttribute, , FunctionHandle, int, int)                                               \
  X(cuLaunchKernelEx, , const LaunchConfig*, FunctionHandle, void**, void**)                      \
  X(cuTensorMapEncodeTiled, , EncodedTensorMap*, int, std::uint32_t, void*, const std::uint64_t*, \
    const std::uint64_t*, const std::uint32_t*, const std::uint32_t*, int, int, int, int)

struct Api {
#define OCTILE_DECLARE(name, version, ...) Result (*name)(__VA_ARGS__) = nullptr;
  OCTILE_CUDA_FUNCTIONS(OCTILE_DECLARE)
#undef OCTILE_DECLARE
};

}  // namespace octile::cuda
