#include "octile/runtime/device/cuda/assembler.h"

#include <memory>

#include "octile/compiler/support/error.h"
#include "octile/compiler/support/notice.h"

namespace octile::cuda {
namespace {

// The assembler goes on when it cannot keep a schedule, and says so only in its log.
void report_performance_loss(const std::string& kernel_name, std::string_view log) {
  const std::size_t start = log.find("Potential Performance Loss");
  if (start == std::string_view::npos) return;
  print_notice(fmt::format("the driver on kernel {}: {}", kernel_name,
                           log.substr(start, log.find('\n', start) - start)));
}

}  // namespace

Assembler::Output::Output(const SharedLibrary& library, const std::string& function) {
  library.resolve((function + "Size").c_str(), get_size);
  library.resolve(function.c_str(), get);
}

std::string Assembler::Output::read(Handle handle) const {
  std::size_t size = 0;
  if (get_size(handle, &size) != 0 || size == 0) return {};
  std::string bytes(size + 1, '\0');  // a log's size may leave out its terminator
  if (get(handle, bytes.data()) != 0) return {};
  bytes.pop_back();
  return bytes;
}

Assembler::Assembler(const SharedLibrary& library)
    : cubin_(library, "nvPTXCompilerGetCompiledProgram"),
      errors_(library, "nvPTXCompilerGetErrorLog"),
      remarks_(library, "nvPTXCompilerGetInfoLog") {
  library.resolve("nvPTXCompilerCreate", create_);
  library.resolve("nvPTXCompilerCompile", compile_);
  library.resolve("nvPTXCompilerDestroy", destroy_);
}

std::optional<Assembler> Assembler::find(const std::string& driver_path) {
  constexpr std::string_view kDriver = "libcuda.so", kAssembler = "libnvidia-ptxjitcompiler.so";
  const std::size_t stem = driver_path.rfind(kDriver);
  if (stem == std::string::npos) return std::nullopt;
  // The file of the same release comes first, since another driver's may be on the loader's path.
  const std::optional<SharedLibrary> library =
      SharedLibrary::open({std::string(driver_path).replace(stem, kDriver.size(), kAssembler),
                           fmt::format("{}.1", kAssembler)});
  if (!library) return std::nullopt;
  try {
    return Assembler(*library);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::string Assembler::assemble(const std::string& kernel_name, const std::string& ptx,
                                const std::string& architecture) const {
  Handle handle = nullptr;
  if (create_(&handle, ptx.size(), ptx.c_str()) != 0) {
    throw Error("the driver's assembler cannot start");
  }
  const std::unique_ptr<Handle, int (*)(Handle*)> destroyer(&handle, destroy_);

  const std::string option = "--gpu-name=" + architecture;
  const char* options = option.c_str();
  if (compile_(handle, 1, &options) != 0) {
    const std::string log = errors_.read(handle);
    throw Error(
        fmt::format("the driver cannot assemble the kernel {}: {}", kernel_name, log.c_str()));
  }
  report_performance_loss(kernel_name, remarks_.read(handle));
  return cubin_.read(handle);
}

}  // namespace octile::cuda
