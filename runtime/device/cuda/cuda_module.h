#pragma once

#include "octile/compiler/nvptx/compile.h"
#include "octile/runtime/device/cuda/driver.h"
#include "octile/runtime/device/footprint.h"

namespace octile::cuda {

// A tensor map cannot describe an empty tensor, so it gets one element of these instead.
struct Placeholders {
  void* zeros = nullptr;  // for inputs
  void* sink = nullptr;   // for the rest
};

class CudaModule final : public Module {
 public:
  // `image` is a cubin of the program, or its PTX.
  CudaModule(std::shared_ptr<const Card> card, const ir::Kernel& kernel,
             const nvptx::Program& program, const std::string& image, Placeholders placeholders);

  // With `overlap`, the kernel may start while the one before it is finishing.
  void launch(StreamHandle stream, const ir::Launch& launch, bool overlap) const;
  [[nodiscard]] Footprint footprint() const;

 private:
  [[nodiscard]] ir::TensorView mapped_tensor(const ir::Launch& launch, ir::ParameterId id) const;

  Owned<ModuleHandle, &Api::cuModuleUnload> module_;
  FunctionHandle function_ = nullptr;
  unsigned threads_, shared_bytes_;
  std::vector<nvptx::TensorMap> tensor_maps_;
  Placeholders placeholders_;
};

}  // namespace octile::cuda
