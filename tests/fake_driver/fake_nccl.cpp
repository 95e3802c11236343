// A stand-in for libnccl.so.2 that sums nothing. The network is down while the file that
// FAKE_DRIVER_STALL names exists, which also stalls the fake driver. The last rank learns of it,
// and its abort removes the file, unless FAKE_NCCL_STUCK is set.
#include <unistd.h>

#include <cstdlib>

#include "octile/runtime/ranks/nccl_api.h"

using namespace octile::nccl;

namespace {

constexpr Result kRemoteError = 6;

bool is_last_rank = false;

bool sees_failure() {
  const char* stall = std::getenv("FAKE_DRIVER_STALL");
  return is_last_rank && stall != nullptr && access(stall, F_OK) == 0;
}

}  // namespace

extern "C" {

// Declared first, so that a definition that disagrees with nccl_api.h does not compile.
#define OCTILE_DECLARE(name, ...) Result name(__VA_ARGS__);
OCTILE_NCCL_FUNCTIONS(OCTILE_DECLARE)

const char* ncclGetErrorString(Result) {
  return "remote process exited or there was a network error";
}
Result ncclGetUniqueId(UniqueId*) { return kSuccess; }
Result ncclCommInitRank(Communicator*, int size, UniqueId, int rank) {
  is_last_rank = rank == size - 1;
  return kSuccess;
}
Result ncclCommGetAsyncError(Communicator, Result* state) {
  *state = sees_failure() ? kRemoteError : kSuccess;
  return kSuccess;
}
Result ncclCommAbort(Communicator) {
  if (sees_failure() && std::getenv("FAKE_NCCL_STUCK") == nullptr)
    unlink(std::getenv("FAKE_DRIVER_STALL"));
  return kSuccess;
}
Result ncclAllReduce(const void*, void*, std::size_t, int, int, Communicator, void*) {
  return kSuccess;
}
Result ncclReduceScatter(const void*, void*, std::size_t, int, int, Communicator, void*) {
  return kSuccess;
}
Result ncclAllGather(const void*, void*, std::size_t, int, Communicator, void*) { return kSuccess; }
Result ncclGroupStart() { return kSuccess; }
Result ncclGroupEnd() { return kSuccess; }

}  // extern "C"
