#include "octile/runtime/device/cuda/driver.h"

#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"
#include "octile/runtime/device/out_of_memory.h"
#include "octile/runtime/device/shared_library.h"

namespace octile::cuda {
namespace {

constexpr int kOldestVersion = 12040;  // the first that reads PTX ISA 8.4

std::string cuda_release(int version) {
  return fmt::format("CUDA {}.{}", version / 1000, version % 1000 / 10);
}

// Linux names the file after the driver's release, which the API does not report.
std::string describe_version(std::string_view path, int version) {
  const std::string_view file_name = path.substr(path.rfind('/') + 1);
  constexpr std::string_view kStem = "libcuda.so.";
  if (!file_name.starts_with(kStem) || file_name == "libcuda.so.1") return cuda_release(version);
  return fmt::format("{} ({})", file_name.substr(kStem.size()), cuda_release(version));
}

}  // namespace

Driver::Driver(const std::string& library) {
  const std::optional<SharedLibrary> opened = SharedLibrary::open({library});
  require(opened.has_value(), "no NVIDIA driver was found ({} cannot be loaded)", library);

  // An old driver lacks some of the functions, so its age is asked first.
  int number = 0;
  opened->resolve("cuDriverGetVersion", cuDriverGetVersion);
  require(cuDriverGetVersion(&number) == kSuccess, "{} is not a working NVIDIA driver", library);
  path = opened->path();
  version = describe_version(path, number);
  require(number >= kOldestVersion,
          "the NVIDIA driver, {}, is too old: Octile needs release 550 ({}) or later", version,
          cuda_release(kOldestVersion));

#define OCTILE_RESOLVE(name, suffix, ...) opened->resolve(#name #suffix, name);
  OCTILE_CUDA_FUNCTIONS(OCTILE_RESOLVE)
#undef OCTILE_RESOLVE

  const Result started = cuInit(0);
  if (started != kSuccess) reject("the NVIDIA driver cannot start: {}", explain(started));
}

int Driver::count_cards() const {
  int count = 0;
  check(cuDeviceGetCount(&count), "counting the GPUs");
  return count;
}

std::string Driver::explain(Result result) const {
  const char *name = nullptr, *meaning = nullptr;
  if (cuGetErrorName(result, &name) != kSuccess || cuGetErrorString(result, &meaning) != kSuccess) {
    return fmt::format("error {}", result);
  }
  return fmt::format("{} ({})", meaning, name);
}

void Driver::check(Result result, std::string_view action) const {
  if (result == kSuccess) return;
  const std::string message = fmt::format("{} failed: {}", action, explain(result));
  if (result != kOutOfMemory) throw Error(message);
  // The driver does not say how much it wanted for itself, and with no context not what is free.
  std::size_t available = 0, total = 0;
  if (cuMemGetInfo(&available, &total) != kSuccess) throw OutOfMemory(message);
  throw OutOfMemory(fmt::format("{}; the driver needs more than the {} that is free", message,
                                format_bytes(available)));
}

Card::Card(const std::string& library, int index) : driver_(library) {
  const int count = driver_.count_cards();
  require(index < count, "there is no GPU cuda:{}; the driver sees {}", index, count);
  driver_.check(driver_.cuDeviceGet(&id_, index), "finding the GPU");
  driver_.check(driver_.cuDevicePrimaryCtxRetain(&context_, id_), "opening the GPU");
}

Card::~Card() { driver_.cuDevicePrimaryCtxRelease(id_); }

const Driver& Card::enter() const {
  driver_.cuCtxSetCurrent(context_);  // if this fails, so does the call that follows
  return driver_;
}

std::string Card::name() const {
  std::array<char, 256> name{};
  driver_.check(driver_.cuDeviceGetName(name.data(), name.size() - 1, id_), "naming the GPU");
  return name.data();
}

int Card::attribute(int which) const {
  int value = 0;
  driver_.check(driver_.cuDeviceGetAttribute(&value, which, id_), "querying the GPU");
  return value;
}

bool Card::has_unified_memory() const {
  const auto has = [&](int which) {
    int value = 0;
    return driver_.cuDeviceGetAttribute(&value, which, id_) == kSuccess && value != 0;
  };
  return has(kIntegrated) || has(kUsesHostPageTables);
}

int Card::capability() const {
  return attribute(kCapabilityMajor) * 10 + attribute(kCapabilityMinor);
}

}  // namespace octile::cuda
