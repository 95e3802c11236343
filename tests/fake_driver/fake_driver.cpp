#include "tests/fake_driver/fake_driver.h"

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <mutex>
#include <string>

namespace octile {

FakeDriver& fake_driver() {
  static FakeDriver driver;
  return driver;
}

}  // namespace octile

using namespace octile;
using namespace octile::cuda;

namespace {

constexpr Result kInvalidValue = 1, kNoDevice = 100, kInvalidContext = 201, kIllegalAddress = 700;
constexpr std::size_t kMemoryBytes = std::size_t{8} << 30;
constexpr int kTensorMapBytes = 128;

thread_local bool has_context = false;
std::atomic<Result> sticky_error = kSuccess;
std::mutex records_mutex;  // guards what fake_driver() has counted and noted
std::vector<std::function<void()>> late_uploads;

// Stands for every kind of object. Only a module has contents.
struct Object {
  std::vector<int> parameter_bytes;
  int shared_limit = 48 << 10;
};

Result count(int change) {
  const std::scoped_lock lock(records_mutex);
  fake_driver().live_objects += change;
  return kSuccess;
}

template <class Handle>
Result create(Handle* handle, Object object = {}) {
  if (!has_context) return kInvalidContext;
  *handle = reinterpret_cast<Handle>(new Object(std::move(object)));
  return count(1);
}

Result destroy(void* handle) {
  delete static_cast<Object*>(handle);
  return count(-1);
}

template <class T>
Result give(T* to, std::type_identity_t<T> value) {
  *to = value;
  return kSuccess;
}

Result copy(void* to, const void* from, std::size_t bytes) {
  std::memmove(to, from, bytes);
  return kSuccess;
}

// FAKE_DRIVER_FULL names what finds the memory taken: "context", "memory" or "modules".
bool is_full_for(std::string_view what) {
  const char* full = std::getenv("FAKE_DRIVER_FULL");
  return full != nullptr && full == what;
}

Result wait_for_work() {
  const char* stall = std::getenv("FAKE_DRIVER_STALL");
  while (stall != nullptr && access(stall, F_OK) == 0) usleep(1000);
  const std::scoped_lock lock(records_mutex);
  ++fake_driver().waits;
  for (const auto& upload : late_uploads) upload();
  late_uploads.clear();
  return sticky_error;
}

void* host(Address address) { return reinterpret_cast<void*>(address); }

std::vector<int> parameter_bytes(std::string_view ptx) {
  ptx.remove_prefix(ptx.find(".entry"));
  ptx = ptx.substr(0, ptx.find(')'));
  std::vector<int> sizes;
  for (std::size_t at = 0; (at = ptx.find(".param ", at + 1)) != std::string_view::npos;) {
    const std::string_view line = ptx.substr(at, ptx.find('\n', at) - at);
    const bool is_wide = line.substr(0, std::strlen(".param .u64")).ends_with("64");
    sizes.push_back(line.find('[') != std::string_view::npos ? kTensorMapBytes : (is_wide ? 8 : 4));
  }
  return sizes;
}

}  // namespace

extern "C" {

// Declared first, so that a definition that disagrees with api.h does not compile.
#define OCTILE_DECLARE(name, version, ...) Result name##version(__VA_ARGS__);
OCTILE_CUDA_FUNCTIONS(OCTILE_DECLARE)

Result cuInit(unsigned) { return fake_driver().cards == 0 ? kNoDevice : kSuccess; }
Result cuDriverGetVersion(int* version) { return give(version, fake_driver().version); }
Result cuGetErrorName(Result, const char** name) { return give(name, "CUDA_ERROR"); }
Result cuGetErrorString(Result result, const char** text) {
  return give(text, result == kNoDevice ? "no CUDA-capable device is detected" : "misuse");
}

Result cuDeviceGetCount(int* cards) { return give(cards, fake_driver().cards); }
Result cuDeviceGet(DeviceId* id, int index) { return give(id, index); }
Result cuDeviceGetName(char* name, int, DeviceId) {
  return copy(name, "Fake GPU", sizeof "Fake GPU");
}
Result cuDeviceGetAttribute(int* value, int which, DeviceId) {
  switch (which) {
    case kMultiprocessorCount: return give(value, fake_driver().multiprocessors);
    case kL2Bytes: return give(value, 1 << 20);
    case kCapabilityMajor: return give(value, fake_driver().capability / 10);
    case kCapabilityMinor: return give(value, fake_driver().capability % 10);
    case kSharedBytesOptIn: return give(value, fake_driver().shared_bytes);
    case kIntegrated:
    case kUsesHostPageTables: return give(value, which == fake_driver().unified_attribute ? 1 : 0);
    default: return kInvalidValue;
  }
}
Result cuDevicePrimaryCtxRetain(ContextHandle*, DeviceId) {
  return is_full_for("context") ? kOutOfMemory : count(1);
}
Result cuDevicePrimaryCtxRelease_v2(DeviceId) { return count(-1); }
Result cuCtxSetCurrent(ContextHandle) { return give(&has_context, true); }

Result cuMemAlloc_v2(Address* address, std::size_t bytes) {
  if (!has_context) return kInvalidContext;
  if (bytes > (is_full_for("memory") ? 1024 : kMemoryBytes)) return kOutOfMemory;
  *address = reinterpret_cast<Address>(std::calloc(bytes, 1));
  return count(1);
}
Result cuMemFree_v2(Address address) {
  std::free(host(address));
  return count(-1);
}
Result cuMemGetInfo_v2(std::size_t* available, std::size_t* total) {
  *available = kMemoryBytes - fake_driver().taken_bytes;
  return give(total, kMemoryBytes);
}
Result cuMemsetD8Async(Address to, unsigned char value, std::size_t bytes, StreamHandle) {
  std::memset(host(to), value, bytes);
  return kSuccess;
}
Result cuMemcpyDtoDAsync_v2(Address to, Address from, std::size_t bytes, StreamHandle) {
  return copy(host(to), host(from), bytes);
}
Result cuMemcpyHtoDAsync_v2(Address to, const void* from, std::size_t bytes, StreamHandle) {
  if (!fake_driver().uploads_late) return copy(host(to), from, bytes);
  late_uploads.emplace_back([=] { copy(host(to), from, bytes); });
  return kSuccess;
}
Result cuMemcpyDtoHAsync_v2(void* to, Address from, std::size_t bytes, StreamHandle) {
  return copy(to, host(from), bytes);
}

Result cuStreamCreate(StreamHandle* stream, unsigned) { return create(stream); }
Result cuStreamDestroy_v2(StreamHandle stream) { return destroy(stream); }
Result cuStreamSynchronize(StreamHandle) { return wait_for_work(); }
Result cuStreamWaitEvent(StreamHandle, EventHandle, unsigned) { return kSuccess; }
Result cuStreamBeginCapture_v2(StreamHandle, int) { return kSuccess; }
Result cuStreamEndCapture(StreamHandle, GraphHandle* graph) { return create(graph); }
Result cuGraphInstantiateWithFlags(ExecutableHandle* executable, GraphHandle, std::uint64_t) {
  return create(executable);
}
Result cuGraphLaunch(ExecutableHandle, StreamHandle) { return kSuccess; }
Result cuGraphDestroy(GraphHandle graph) { return destroy(graph); }
Result cuGraphExecDestroy(ExecutableHandle executable) { return destroy(executable); }

Result cuEventCreate(EventHandle* event, unsigned) { return create(event); }
Result cuEventRecord(EventHandle, StreamHandle) { return kSuccess; }
Result cuEventSynchronize(EventHandle) { return kSuccess; }
Result cuEventElapsedTime(float* milliseconds, EventHandle, EventHandle) {
  return give(milliseconds, 1);
}
Result cuEventDestroy_v2(EventHandle event) { return destroy(event); }

Result cuModuleLoadDataEx(ModuleHandle* module, const void* image, unsigned, int*, void**) {
  if (is_full_for("modules")) return kOutOfMemory;
  return create(module, {parameter_bytes(static_cast<const char*>(image))});
}
Result cuModuleUnload(ModuleHandle module) { return destroy(module); }
Result cuModuleGetFunction(FunctionHandle* function, ModuleHandle module, const char*) {
  return give(function, reinterpret_cast<FunctionHandle>(module));
}
Result cuFuncGetAttribute(int* value, int which, FunctionHandle) {
  return which == kRegisterCount ? give(value, 40) : kInvalidValue;
}
Result cuFuncSetAttribute(FunctionHandle function, int which, int value) {
  if (which != kMaxDynamicSharedBytes || value > fake_driver().shared_bytes) return kInvalidValue;
  return give(&reinterpret_cast<Object*>(function)->shared_limit, value);
}

Result cuLaunchKernelEx(const LaunchConfig* config, FunctionHandle function, void** parameters,
                        void**) {
  if (!has_context) return kInvalidContext;
  const auto& kernel = *reinterpret_cast<const Object*>(function);
  if (config->shared_bytes > kernel.shared_limit) return kInvalidValue;
  const char* fault = std::getenv("FAKE_DRIVER_FAULT");
  if (fault != nullptr && fault == std::to_string(config->block[0])) sticky_error = kIllegalAddress;
  FakeLaunch launch{*config, config->attribute_count == 1 &&
                                 config->attributes->id == kProgrammaticSerialization};
  for (const int bytes : kernel.parameter_bytes) {
    const void* parameter = *parameters++;
    if (bytes == kTensorMapBytes) {
      if (static_cast<const EncodedTensorMap*>(parameter)->opaque[0] != kTensorMapBytes)
        return kInvalidValue;
      ++launch.tensor_maps;
    } else {
      std::memcpy(&launch.words.emplace_back(), parameter, bytes);
    }
  }
  const std::scoped_lock lock(records_mutex);
  fake_driver().launches.push_back(std::move(launch));
  return kSuccess;
}

// Enforces the rules that cuda.h states.
Result cuTensorMapEncodeTiled(EncodedTensorMap* map, int element, std::uint32_t rank, void* data,
                              const std::uint64_t* extents, const std::uint64_t* strides,
                              const std::uint32_t* box, const std::uint32_t*, int, int swizzle, int,
                              int) {
  const bool is_half = element == kMapFloat16 || element == kMapBfloat16;
  const unsigned row_bytes = box[0] * (element == kMapUint8 ? 1 : (is_half ? 2 : 4));
  bool valid = reinterpret_cast<Address>(map) % 64 == 0 &&
               reinterpret_cast<Address>(data) % 16 == 0 && row_bytes % 16 == 0 &&
               (swizzle == kMapSwizzleNone || row_bytes <= 16U << swizzle);
  for (std::uint32_t axis = 0; axis < rank; ++axis) {
    valid = valid && extents[axis] > 0 && box[axis] > 0 && box[axis] <= 256 &&
            (axis == 0 || strides[axis - 1] % 16 == 0);
  }
  return valid ? give(map->opaque.data(), kTensorMapBytes) : kInvalidValue;
}

}  // extern "C"
