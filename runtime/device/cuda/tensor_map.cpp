#include "octile/runtime/device/cuda/tensor_map.h"

#include "octile/compiler/support/arithmetic.h"

namespace octile::cuda {
namespace {

// A copy only needs the size, but a reduction adds in this type.
int element_code(DType element) {
  switch (element) {
    case f32: return kMapFloat32;
    case i16:  // only an addition looks at more than the size
    case u16:
    case f16: return kMapFloat16;
    case bf16: return kMapBfloat16;
    case i32: return kMapInt32;
    case u32: return kMapUint32;
    case i64: return kMapUint64;
    default: return kMapUint8;
  }
}

int swizzle_code(int bytes) {
  switch (bytes) {
    case 32: return kMapSwizzle32;
    case 64: return kMapSwizzle64;
    case 128: return kMapSwizzle128;
    default: return kMapSwizzleNone;
  }
}

}  // namespace

TensorMapLayout::TensorMapLayout(const nvptx::TensorMap& map, const ir::TensorView& tensor)
    : data(tensor.data),
      element(element_code(tensor.element)),
      swizzle(swizzle_code(map.swizzle_bytes)),
      rank(tensor.rank),
      box{static_cast<std::uint32_t>(map.box.columns), static_cast<std::uint32_t>(map.box.rows), 1,
          1} {
  const int width = size_of(tensor.element), last = tensor.rank - 1;
  extents[0] = tensor.extents[last];
  // An axis of extent 1 may carry any stride, which the driver would check all the same.
  std::uint64_t packed = round_up(extents[0] * width, 16);
  for (int i = 1; i <= last; ++i) {
    extents[i] = tensor.extents[last - i];
    stride_bytes[i - 1] = extents[i] == 1 ? packed : tensor.strides[last - i] * width;
    packed = stride_bytes[i - 1] * extents[i];
  }
}

Result TensorMapLayout::encode(const Api& api, EncodedTensorMap& encoded) const {
  static constexpr std::array<std::uint32_t, ir::kMaxRank> kEveryElement = {1, 1, 1, 1};
  return api.cuTensorMapEncodeTiled(&encoded, element, rank, data, extents.data(),
                                    stride_bytes.data(), box.data(), kEveryElement.data(),
                                    kMapNotInterleaved, swizzle, kMapPromote128, kMapFillZeros);
}

}  // namespace octile::cuda
