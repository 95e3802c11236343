#include "octile/compiler/interpreter/number_formats.h"

#include "octile/compiler/interpreter/float_formats.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "octile/compiler/interpreter/number_formats.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace octile::interpreter::HWY_NAMESPACE {

void decode_all(DType type, const void* from, float* to, std::size_t count) {
  with_format(type, [=]<class Format>(Format) HWY_ATTR {
    const auto* codes = static_cast<const Format::Code*>(from);
    for (std::size_t i = 0; i < count; ++i) to[i] = Format::decode(codes[i]);
  });
}

void encode_all(DType type, const float* from, void* to, std::size_t count) {
  with_format(type, [=]<class Format>(Format) HWY_ATTR {
    std::transform(from, from + count, static_cast<Format::Code*>(to),
                   [](float value) { return Format::pack(Format::round(value)); });
  });
}

void pack_all(DType type, const float* from, void* to, std::size_t count) {
  with_format(type, [=]<class Format>(Format) HWY_ATTR {
    std::transform(from, from + count, static_cast<Format::Code*>(to), Format::pack);
  });
}

}  // namespace octile::interpreter::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace octile::interpreter {

HWY_EXPORT(decode_all);
HWY_EXPORT(encode_all);
HWY_EXPORT(pack_all);

float decode(DType type, std::uint32_t code) {
  return with_format(
      type, [=]<class Format>(Format) { return Format::decode(static_cast<Format::Code>(code)); });
}

std::uint32_t encode(DType type, float value) {
  return with_format(type, [=]<class Format>(Format) -> std::uint32_t {
    return Format::pack(Format::round(value));
  });
}

float round_to(DType type, float value) {
  return with_format(type, [=]<class Format>(Format) { return Format::round(value); });
}

void decode(DType type, const void* from, float* to, std::size_t count) {
  HWY_DYNAMIC_DISPATCH(decode_all)(type, from, to, count);
}

void encode(DType type, const float* from, void* to, std::size_t count) {
  HWY_DYNAMIC_DISPATCH(encode_all)(type, from, to, count);
}

void pack(DType type, const float* from, void* to, std::size_t count) {
  HWY_DYNAMIC_DISPATCH(pack_all)(type, from, to, count);
}

}  // namespace octile::interpreter
#endif
