#include "tests/support/device_fixture.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <map>
#include <random>

#include "octile/compiler/support/error.h"
#include "octile/runtime/device/open.h"
#include "octile/runtime/memory/pool.h"

namespace octile {

// Each test executable has its own, in chosen_device.cpp.
extern const char* const kDeviceUnderTest;

namespace {

// Fills fresh host memory with NaN, which exposes a kernel that counts on zeros.
class PoisoningPool final : public Allocator {
 public:
  explicit PoisoningPool(Device& device) : pool_(device), on_host_(!device.info().is_gpu()) {}

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    std::shared_ptr<void> memory = pool_.allocate(bytes);
    if (on_host_) std::memset(memory.get(), 0xFF, bytes);
    return memory;
  }

 private:
  Pool pool_;
  bool on_host_;
};

struct TestDevice {
  TestDevice(const std::string& name, const std::string& arch)
      : device(open_device({.device = name, .arch = arch, .quiet = true, .settings = {}})) {}

  std::unique_ptr<Device> device;
  std::unique_ptr<Stream> stream = device->create_stream();
  PoisoningPool pool{*device};
  Context context{*device, *stream, pool};
};

const Context& shared_context(const std::string& name, const std::string& arch) {
  // Never destroyed, since the driver may shut down before static destructors run.
  static auto& devices = *new std::map<std::string, TestDevice>;
  return devices.try_emplace(name + arch, name, arch).first->second.context;
}

}  // namespace

const Context& DeviceTest::context() {
  const char* arch = std::getenv("OCTILE_TEST_ARCH");
  const bool forced = arch != nullptr && std::string_view(kDeviceUnderTest) == "cuda";
  return shared_context(kDeviceUnderTest, forced ? arch : "");
}

void DeviceTest::SetUp() {
  try {
    shared_context(kDeviceUnderTest, "");
  } catch (const InputError& error) {
    GTEST_SKIP() << error.what();
  }
}

bool has_types_for(const Target& target, const ir::Kernel& kernel) {
  return target.has_fp8() || std::ranges::none_of(kernel.values, is_fp8, &ir::Type::element);
}

const Context& cpu_context() { return shared_context("cpu", ""); }

const Context& checked_context(int capability) {
  return shared_context("cpu", Target::gpu(capability).name());
}

std::vector<float> random_floats(std::size_t count, std::uint64_t seed, float deviation) {
  std::mt19937_64 engine(seed);
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (float& value : values) value = normal(engine) * deviation;
  return values;
}

Tensor make_tensor(const Context& context, DType element, const std::vector<std::int64_t>& extents,
                   const std::vector<float>& values) {
  Tensor tensor = context.empty(element, extents);
  context.write(tensor, values);
  return tensor;
}

Tensor random_tensor(const Context& context, DType element,
                     const std::vector<std::int64_t>& extents, std::uint64_t seed,
                     float deviation) {
  Tensor tensor = context.empty(element, extents);
  context.write(tensor, random_floats(tensor.size(), seed, deviation));
  return tensor;
}

double relative_error(const std::vector<float>& actual, const std::vector<double>& expected) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (actual.size() != expected.size()) return kInfinity;
  double difference = 0, norm = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    difference += (actual[i] - expected[i]) * (actual[i] - expected[i]);
    norm += expected[i] * expected[i];
  }
  if (!std::isfinite(difference)) return kInfinity;
  return difference == 0 ? 0 : std::sqrt(difference / norm);
}

double relative_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  return relative_error(actual, std::vector<double>(expected.begin(), expected.end()));
}

}  // namespace octile
