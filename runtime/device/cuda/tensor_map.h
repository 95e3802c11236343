#pragma once

#include "octile/compiler/ir/launch.h"
#include "octile/compiler/nvptx/compile.h"
#include "octile/runtime/device/cuda/api.h"

namespace octile::cuda {

// What cuTensorMapEncodeTiled takes. Its axes run from the innermost outwards.
struct TensorMapLayout {
  // `tensor` is not empty.
  TensorMapLayout(const nvptx::TensorMap& map, const ir::TensorView& tensor);

  Result encode(const Api& api, EncodedTensorMap& encoded) const;

  void* data;
  int element, swizzle;
  std::uint32_t rank;
  std::array<std::uint64_t, ir::kMaxRank> extents{};
  std::array<std::uint64_t, ir::kMaxRank - 1> stride_bytes{};  // of all axes but the innermost
  std::array<std::uint32_t, ir::kMaxRank> box;
};

}  // namespace octile::cuda
