#include "octile/runtime/device/cuda/cuda_module.h"

#include <algorithm>
#include <bit>

#include "octile/compiler/support/error.h"
#include "octile/runtime/device/cuda/tensor_map.h"

namespace octile::cuda {
namespace {

// Appends a parameter as nvptx::Program lays it out. The driver knows each one's size, and reads
// a narrow one from the low end of its word.
void append_words(std::vector<std::uint64_t>& words, const ir::Parameter& parameter,
                  const ir::ArgumentValue& value) {
  if (const auto* integer = std::get_if<std::int64_t>(&value)) return words.push_back(*integer);
  if (const auto* real = std::get_if<float>(&value)) {
    return words.push_back(std::bit_cast<std::uint32_t>(*real));
  }
  const auto& tensor = std::get<ir::TensorView>(value);
  words.push_back(address_of(tensor.data));
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (parameter.extents[axis] == ir::dynamic) words.push_back(tensor.extents[axis]);
  }
  for (int axis = 0; axis + 1 < tensor.rank; ++axis) words.push_back(tensor.strides[axis]);
}

// Kept from launch to launch, so that a launch allocates nothing.
struct LaunchBuffers {
  std::vector<std::uint64_t> words;
  std::vector<EncodedTensorMap> maps;
  std::vector<void*> pointers;
};

}  // namespace

CudaModule::CudaModule(std::shared_ptr<const Card> card, const ir::Kernel& kernel,
                       const nvptx::Program& program, const std::string& image,
                       Placeholders placeholders)
    : Module(kernel),
      module_(std::move(card)),
      threads_(program.threads),
      shared_bytes_(program.shared_bytes),
      tensor_maps_(program.tensor_maps),
      placeholders_(placeholders) {
  const Driver& driver = module_.driver();
  const std::string action = "loading the kernel " + kernel.name;
  std::array<char, 1024> log{};
  std::array options = {kJitErrorLog, kJitErrorLogBytes};
  std::array<void*, 2> values = {log.data(), reinterpret_cast<void*>(log.size() - 1)};
  const Result loaded = driver.cuModuleLoadDataEx(module_.out(), image.c_str(), options.size(),
                                                  options.data(), values.data());
  driver.check(loaded, log[0] == '\0' ? action : fmt::format("{} ({})", action, log.data()));
  driver.check(driver.cuModuleGetFunction(&function_, module_.get(), kernel.name.c_str()), action);
  driver.check(driver.cuFuncSetAttribute(function_, kMaxDynamicSharedBytes, program.shared_bytes),
               action);
}

Footprint CudaModule::footprint() const {
  const Driver& driver = module_.driver();
  int registers = 0;
  driver.check(driver.cuFuncGetAttribute(&registers, kRegisterCount, function_),
               "asking for a kernel's registers");
  return {registers, static_cast<int>(shared_bytes_)};
}

ir::TensorView CudaModule::mapped_tensor(const ir::Launch& launch, ir::ParameterId id) const {
  ir::TensorView tensor = std::get<ir::TensorView>(launch.arguments[id]);
  if (std::ranges::count(std::span(tensor.extents).first(tensor.rank), 0) == 0) return tensor;
  const bool is_input = signature().parameters()[id].kind == ir::Parameter::Kind::input;
  tensor.data = is_input ? placeholders_.zeros : placeholders_.sink;
  tensor.extents.fill(1);
  return tensor;
}

void CudaModule::launch(StreamHandle stream, const ir::Launch& launch, bool overlap) const {
  const Driver& driver = module_.driver();
  const std::vector<ir::Parameter>& parameters = signature().parameters();
  thread_local LaunchBuffers buffers;
  auto& [words, maps, pointers] = buffers;

  words.clear();
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    append_words(words, parameters[i], launch.arguments[i]);
  }
  maps.resize(tensor_maps_.size());
  for (std::size_t i = 0; i < maps.size(); ++i) {
    const nvptx::TensorMap& map = tensor_maps_[i];
    const Result encoded =
        TensorMapLayout(map, mapped_tensor(launch, map.tensor)).encode(driver, maps[i]);
    if (encoded == kSuccess) continue;
    driver.check(encoded, fmt::format("describing '{}' of the kernel {} to TMA",
                                      parameters[map.tensor].name, signature().name()));
  }
  pointers.clear();
  for (std::uint64_t& word : words) pointers.push_back(&word);
  for (EncodedTensorMap& map : maps) pointers.push_back(&map);

  LaunchAttribute early_start{kProgrammaticSerialization, {1}};
  LaunchConfig config{.block = {threads_, 1, 1},
                      .shared_bytes = shared_bytes_,
                      .stream = stream,
                      .attributes = overlap ? &early_start : nullptr,
                      .attribute_count = overlap ? 1U : 0U};
  std::ranges::copy(launch.grid, config.grid.begin());
  const Result launched = driver.cuLaunchKernelEx(&config, function_, pointers.data(), nullptr);
  if (launched == kSuccess) return;
  driver.check(launched,
               fmt::format("launching the kernel {} on a grid of {} x {} x {}", signature().name(),
                           launch.grid[0], launch.grid[1], launch.grid[2]));
}

}  // namespace octile::cuda

std::optional<octile::Footprint> octile::footprint_of(const Module& module) {
  const auto* on_gpu = dynamic_cast<const cuda::CudaModule*>(&module);
  return on_gpu != nullptr ? std::optional(on_gpu->footprint()) : std::nullopt;
}
