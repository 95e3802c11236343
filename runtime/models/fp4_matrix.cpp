#include "octile/runtime/models/fp4_matrix.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "octile/compiler/interpreter/number_formats.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/functional/mx.h"

namespace octile::models {
namespace {

using Bytes = std::vector<std::byte>;

constexpr std::array kMagnitudes = {0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
constexpr int kCodeBits = kE2m1.bits(), kSign = kMagnitudes.size();

Bytes two_to_a_byte(const Bytes& codes) {
  Bytes packed(codes.size() / 2);
  for (std::size_t i = 0; i < packed.size(); ++i)
    packed[i] = codes[2 * i] | codes[2 * i + 1] << kCodeBits;
  return packed;
}

DType scale_type(const MxFormat& format) { return format.scale == MxScale::e4m3 ? e4m3 : u8; }

float decode_scale(MxScale type, std::byte scale) {
  constexpr int kBias = 127;
  const auto code = std::to_integer<int>(scale);
  return type == MxScale::e4m3 ? interpreter::decode(e4m3, code) : std::ldexp(1.0F, code - kBias);
}

// From 2^126 on, a scale times the largest element would overflow.
Bytes read_block_scales(const HubTensor& tensor) {
  const auto limit = static_cast<std::byte>(tensor.element == e4m3 ? 0x7F : 0xFD);
  Bytes scales = tensor.read().bytes;
  require(std::ranges::max(scales) < limit,
          "'{}' is damaged: {} holds a scale that is negative, too large or NaN", tensor.folder,
          tensor.name);
  return scales;
}

float read_global_scale(const HubTensor& tensor) {
  tensor.require_wide();
  const std::vector<float> scale = tensor.read().values();
  require(scale.size() == 1 && std::isnormal(scale.front()) && scale.front() > 0,
          "'{}': tensor '{}' must be one positive number", tensor.folder, tensor.name);
  return scale.front();
}

}  // namespace

Fp4Matrix Fp4Matrix::of(const Context& context, const HostTensor& wide, const MxFormat& format) {
  const Tensor x = context.empty(is_fp8(wide.element) ? f32 : wide.element, wide.extents);
  wide.upload(context, x);
  const MxCodes y = encode_mx(context, x, {format});
  const float divisor = y.tensor_scale ? context.read_floats(y.tensor_scale).front() : 1;
  return {format, wide.extents, two_to_a_byte(HostTensor::of(context, y.codes).bytes),
          HostTensor::of(context, y.scales).bytes, std::vector(wide.extents[0], divisor)};
}

float Fp4Matrix::nearest_element(float x) {
  const auto distance = [&](float magnitude) { return std::abs(magnitude - std::abs(x)); };
  return std::copysign(std::ranges::min(kMagnitudes, {}, distance), x);
}

Bytes Fp4Matrix::codes() const {
  Bytes all(2 * packed.size());
  for (std::size_t i = 0; i < packed.size(); ++i) {
    all[2 * i] = packed[i] & std::byte{0xF};
    all[2 * i + 1] = packed[i] >> kCodeBits;
  }
  return all;
}

std::vector<float> Fp4Matrix::elements() const {
  std::vector<float> all(2 * packed.size());
  std::ranges::transform(codes(), all.begin(), [](std::byte byte) {
    const auto code = std::to_integer<int>(byte);
    return code < kSign ? kMagnitudes[code] : -kMagnitudes[code - kSign];
  });
  return all;
}

std::vector<float> Fp4Matrix::element_scales() const {
  std::vector<float> all;
  all.reserve(2 * packed.size());
  for (const std::byte scale : scales) {
    const float divisor = divisors[all.size() / extents[1]];
    all.insert(all.end(), format.block, decode_scale(format.scale, scale) / divisor);
  }
  return all;
}

void Fp4Matrix::set_elements(const std::vector<float>& elements) {
  Bytes all(elements.size());
  std::ranges::transform(elements, all.begin(), [](float x) {
    const auto code = std::ranges::find(kMagnitudes, std::abs(x)) - kMagnitudes.begin();
    return static_cast<std::byte>(std::signbit(x) ? code + kSign : code);
  });
  packed = two_to_a_byte(all);
}

HostTensor Fp4Matrix::widened() const {
  std::vector<float> values = elements();
  std::ranges::transform(values, element_scales(), values.begin(), std::multiplies());
  return HostTensor::of(f32, extents, std::move(values));
}

Fp4Matrix Fp4Matrix::rows(std::int64_t first, std::int64_t count) const {
  const auto part = [&]<class T>(const std::vector<T>& all) {
    const std::int64_t pitch = std::ssize(all) / extents[0];
    return std::vector<T>(all.begin() + first * pitch, all.begin() + (first + count) * pitch);
  };
  return {format, {count, extents[1]}, part(packed), part(scales), part(divisors)};
}

void Fp4Matrix::append(const Fp4Matrix& below) {
  extents[0] += below.extents[0];
  packed.insert(packed.end(), below.packed.begin(), below.packed.end());
  scales.insert(scales.end(), below.scales.begin(), below.scales.end());
  divisors.insert(divisors.end(), below.divisors.begin(), below.divisors.end());
}

Fp4Weight Fp4Weight::holding(Fp4Matrix matrix) {
  auto held = std::make_shared<const Fp4Matrix>(std::move(matrix));
  return {held->format, held->extents, [held] { return held; }};
}

Fp4Weight Fp4Weight::stored(const HubTensor& packed, const HubTensor& scales,
                            const std::optional<HubTensor>& global_scale) {
  require(
      packed.element == u8 && packed.extents.size() == 2 && std::ranges::min(packed.extents) > 0,
      "'{}': tensor '{}' must be a matrix of u8, for one Linear", packed.folder, packed.name);
  const MxFormat format = scales.element == e4m3 ? kNvfp4 : kMxfp4;
  const Extents extents = {packed.extents[0], 2 * packed.extents[1]};
  require(scales.element == scale_type(format) && extents[1] % format.block == 0 &&
              scales.extents == Extents{extents[0], extents[1] / format.block},
          "'{}': tensor '{}' is {} [{}], which are not the scales of a weight of [{}] in nvfp4 or "
          "mxfp4",
          scales.folder, scales.name, scales.type, fmt::join(scales.extents, ", "),
          fmt::join(extents, ", "));
  require(global_scale.has_value() == format.has_tensor_scale(),
          "'{}': tensor '{}' is in {}, which has {} global scale", packed.folder, packed.name,
          format.name, format.has_tensor_scale() ? "a" : "no");
  const float divisor = global_scale ? read_global_scale(*global_scale) : 1;
  return {format, extents, [=] {
            return std::make_shared<Fp4Matrix>(Fp4Matrix{format, extents, packed.read().bytes,
                                                         read_block_scales(scales),
                                                         std::vector(extents[0], divisor)});
          }};
}

Weight Fp4Weight::widened() const {
  return {f32, extents, [read = read] { return read()->widened(); }};
}

Fp4Weight Fp4Weight::rows(std::int64_t first, std::int64_t count) const {
  return {format, {count, extents[1]}, [=, read = read] {
            return std::make_shared<Fp4Matrix>(read()->rows(first, count));
          }};
}

Weights Fp4Weight::tensors() const {
  const auto bytes = [&](DType type, int columns_each, Bytes Fp4Matrix::* part) {
    const Extents shape = {extents[0], extents[1] / columns_each};
    return Weight{type, shape,
                  [=, read = read] { return HostTensor{type, shape, (*read()).*part}; }};
  };
  Weights all = {{kPackedSuffix, bytes(u8, 2, &Fp4Matrix::packed)},
                 {kBlockScaleSuffix, bytes(scale_type(format), format.block, &Fp4Matrix::scales)}};
  if (!format.has_tensor_scale()) return all;
  all[kGlobalScaleSuffix] = {f32, {1}, [read = read] {
                               const auto [least, most] = std::ranges::minmax(read()->divisors);
                               invariant(least == most, "a joined matrix has no one scale");
                               return HostTensor::of(f32, {1}, {least});
                             }};
  return all;
}

}  // namespace octile::models
