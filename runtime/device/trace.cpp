#include "octile/runtime/device/trace.h"

#include <fmt/core.h>

#include <cstdlib>

#include "octile/runtime/device/shared_library.h"

namespace octile {
namespace {

struct Nvtx {
  Nvtx() {
    if (std::getenv("NVTX_INJECTION64_PATH") == nullptr) return;  // a profiler sets this
    const auto library = SharedLibrary::open({"libnvtx3interop.so.1", "libnvToolsExt.so.1",
                                              "/usr/local/cuda/lib64/libnvtx3interop.so.1",
                                              "/usr/local/cuda/lib64/libnvToolsExt.so.1"});
    if (!library) return;
    library->resolve("nvtxRangePushA", push);
    library->resolve("nvtxRangePop", pop);
  }

  int (*push)(const char*) = nullptr;
  int (*pop)() = nullptr;
};

const Nvtx& nvtx() {
  static const Nvtx functions;
  return functions;
}

}  // namespace

TraceRange::TraceRange(std::string_view name, int index) {
  if (nvtx().push == nullptr) return;
  nvtx().push((index < 0 ? std::string(name) : fmt::format("{}.{}", name, index)).c_str());
  pop_ = nvtx().pop;
}

TraceRange::~TraceRange() {
  if (pop_ != nullptr) pop_();
}

}  // namespace octile
