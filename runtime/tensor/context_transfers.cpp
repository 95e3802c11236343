// The members of Context that move tensors between the host and the device.
#include <cstring>

#include "octile/compiler/interpreter/number_formats.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/tensor/context.h"

namespace octile {
namespace {

void require_host_size(const Tensor& tensor, std::size_t bytes) {
  require(bytes == dense_bytes(tensor.view()), "the tensor holds {} bytes, but the host's side {}",
          dense_bytes(tensor.view()), bytes);
}

bool is_dense(const Tensor& tensor) {
  std::int64_t stride = 1;
  for (int axis = tensor.rank() - 1; axis >= 0; --axis) {
    if (tensor.extent(axis) > 1 && tensor.stride(axis) != stride) return false;
    stride *= tensor.extent(axis);
  }
  return true;
}

// Whether a transfer for each index of axis 0, at microseconds each, beats one of the whole span.
bool has_wide_gaps(const Tensor& tensor) {
  constexpr std::size_t kBytesPerTransfer = 32 << 10;
  return tensor.span_bytes() > dense_bytes(tensor.view()) + tensor.extent(0) * kBytesPerTransfer;
}

// Calls visit(offset in the span, offset in the dense form, bytes) for each row.
void for_each_row(const Tensor& tensor, const auto& visit) {
  const int last = tensor.rank() - 1, width = size_of(tensor.element());
  const std::size_t row_bytes = tensor.extent(last) * width;
  for (std::int64_t row = 0; row < tensor.size() / tensor.extent(last); ++row) {
    std::int64_t offset = 0;
    for (std::int64_t axis = last - 1, rest = row; axis >= 0; rest /= tensor.extent(axis--)) {
      offset += rest % tensor.extent(axis) * tensor.stride(axis);
    }
    visit(offset * width, row * row_bytes, row_bytes);
  }
}

}  // namespace

void Context::upload(const Tensor& to, std::span<const std::byte> from) const {
  require_host_size(to, from.size());
  if (from.empty()) return;
  if (is_dense(to)) return stream_->upload(to.data(), from.data(), from.size());
  if (has_wide_gaps(to)) {
    const std::size_t part = from.size() / to.extent(0);
    for (std::int64_t i = 0; i < to.extent(0); ++i) upload(to[i], from.subspan(i * part, part));
    return;
  }
  // What lies between the rows may belong to another view.
  std::vector<std::byte> span(to.span_bytes());
  stream_->download(span.data(), to.data(), span.size());
  for_each_row(to, [&](std::size_t in_span, std::size_t in_dense, std::size_t bytes) {
    std::memcpy(&span[in_span], &from[in_dense], bytes);
  });
  stream_->upload(to.data(), span.data(), span.size());
}

void Context::download(std::span<std::byte> to, const Tensor& from) const {
  require_host_size(from, to.size());
  if (to.empty()) return;
  if (is_dense(from)) return stream_->download(to.data(), from.data(), to.size());
  if (has_wide_gaps(from)) {
    const std::size_t part = to.size() / from.extent(0);
    for (std::int64_t i = 0; i < from.extent(0); ++i) download(to.subspan(i * part, part), from[i]);
    return;
  }
  std::vector<std::byte> span(from.span_bytes());
  stream_->download(span.data(), from.data(), span.size());
  for_each_row(from, [&](std::size_t in_span, std::size_t in_dense, std::size_t bytes) {
    std::memcpy(&to[in_dense], &span[in_span], bytes);
  });
}

void Context::write(const Tensor& to, const std::vector<float>& values) const {
  require(is_float(to.element()), "cannot write floats to a tensor of {}", name_of(to.element()));
  std::vector<std::byte> bytes(values.size() * size_of(to.element()));
  interpreter::encode(to.element(), values.data(), bytes.data(), values.size());
  upload(to, bytes);
}

void Context::write(const Tensor& to, const std::vector<std::int32_t>& values) const {
  require(to.element() == i32, "cannot write i32 values to a tensor of {}", name_of(to.element()));
  upload(to, std::as_bytes(std::span(values)));
}

std::vector<float> Context::read_floats(const Tensor& from) const {
  require(is_float(from.element()), "cannot read a tensor of {} as floats",
          name_of(from.element()));
  std::vector<std::byte> bytes(dense_bytes(from.view()));
  download(bytes, from);
  std::vector<float> values(from.size());
  interpreter::decode(from.element(), bytes.data(), values.data(), values.size());
  return values;
}

std::vector<std::int32_t> Context::read_integers(const Tensor& from) const {
  require(from.element() == i32, "cannot read a tensor of {} as i32", name_of(from.element()));
  std::vector<std::int32_t> values(from.size());
  download(std::as_writable_bytes(std::span(values)), from);
  return values;
}

}  // namespace octile
