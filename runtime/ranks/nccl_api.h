#pragma once

#include <array>
#include <cstddef>

// The part of NCCL that Octile uses, declared here so that building does not need it. A test
// compares all of it with nccl.h.
namespace octile::nccl {

using Result = int;
using Communicator = struct OpaqueCommunicator*;

struct UniqueId {
  std::array<char, 128> bytes;
};

#define OCTILE_NCCL_CONSTANTS(X)        \
  X(kSuccess, 0, ncclSuccess)           \
  X(kInvalidUsage, 5, ncclInvalidUsage) \
  X(kSum, 0, ncclSum)                   \
  X(kMax, 2, ncclMax)                   \
  X(kInt32, 2, ncclInt32)               \
  X(kFloat32, 7, ncclFloat32)           \
  X(kBfloat16, 9, ncclBfloat16)

#define OCTILE_DEFINE(name, value, original) inline constexpr int name = value;
OCTILE_NCCL_CONSTANTS(OCTILE_DEFINE)
#undef OCTILE_DEFINE

// Each of these returns a Result.
#define OCTILE_NCCL_FUNCTIONS(X)                                                       \
  X(ncclGetUniqueId, UniqueId*)                                                        \
  X(ncclCommInitRank, Communicator*, int, UniqueId, int)                               \
  X(ncclCommGetAsyncError, Communicator, Result*)                                      \
  X(ncclCommAbort, Communicator)                                                       \
  X(ncclAllReduce, const void*, void*, std::size_t, int, int, Communicator, void*)     \
  X(ncclReduceScatter, const void*, void*, std::size_t, int, int, Communicator, void*) \
  X(ncclAllGather, const void*, void*, std::size_t, int, Communicator, void*)          \
  X(ncclGroupStart, )                                                                  \
  X(ncclGroupEnd, )

struct Api {
#define OCTILE_DECLARE(name, ...) Result (*name)(__VA_ARGS__) = nullptr;
  OCTILE_NCCL_FUNCTIONS(OCTILE_DECLARE)
#undef OCTILE_DECLARE
  const char* (*ncclGetErrorString)(Result) = nullptr;
};

}  // namespace octile::nccl
