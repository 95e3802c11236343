#include "octile/runtime/tensor/tensor.h"

#include <algorithm>

#include "octile/compiler/support/error.h"

namespace octile {
namespace {

void require_axis(const ir::TensorView& view, int axis) {
  require(axis >= 0 && axis < view.rank, "a tensor with {} axes has no axis {}", view.rank, axis);
}

void advance(ir::TensorView& view, std::int64_t elements) {
  view.data = static_cast<std::byte*>(view.data) + elements * size_of(view.element);
}

}  // namespace

Tensor::Tensor(ir::TensorView view, std::shared_ptr<void> owner)
    : view_(view), owner_(std::move(owner)) {}

std::span<const std::int64_t> Tensor::extents() const {
  return std::span(view_.extents).first(view_.rank);
}

std::int64_t Tensor::extent(int axis) const {
  require_axis(view_, axis);
  return view_.extents[axis];
}

std::int64_t Tensor::stride(int axis) const {
  require_axis(view_, axis);
  return view_.strides[axis];
}

std::int64_t Tensor::size() const { return element_count(view_); }

std::size_t Tensor::span_bytes() const { return octile::span_bytes(view_); }

Tensor Tensor::slice(int axis, std::int64_t first, std::int64_t count) const {
  require(first >= 0 && count >= 0 && count <= extent(axis) - first,
          "cannot take {} elements from {} on, of an axis of {}", count, first, extent(axis));
  Tensor part = *this;
  part.view_.extents[axis] = count;
  advance(part.view_, first * stride(axis));
  return part;
}

Tensor Tensor::operator[](std::int64_t index) const {
  require(rank() > 1, "cannot drop a tensor's only axis; slice it instead");
  Tensor part = slice(0, index, 1);
  std::shift_left(part.view_.extents.begin(), part.view_.extents.end(), 1);
  std::shift_left(part.view_.strides.begin(), part.view_.strides.end(), 1);
  --part.view_.rank;
  return part;
}

Tensor Tensor::strided(std::initializer_list<std::int64_t> extents,
                       std::initializer_list<std::int64_t> strides, std::int64_t offset) const {
  ir::TensorView view = padded_layout(element(), extents);
  require(
      strides.size() == extents.size() && std::rbegin(strides)[0] == 1 && std::min(strides) >= 0,
      "a view needs a stride for each axis, none negative and the last of them 1");
  std::ranges::copy(strides, view.strides.begin());
  const std::size_t bytes = octile::span_bytes(view);
  const std::size_t end = offset * size_of(element()) + bytes;
  require(offset >= 0 && (bytes == 0 || end <= span_bytes()),
          "a view from element {} to byte {} leaves its tensor of {} bytes", offset, end,
          span_bytes());
  view.data = data();
  advance(view, offset);
  return {view, owner_};
}

}  // namespace octile
