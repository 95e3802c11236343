#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>

#include "octile/ops/tensor_layout.h"

namespace octile {

// A counted reference to device memory, with up to four axes, the last of them contiguous.
class Tensor {
 public:
  Tensor() = default;  // undefined
  // `owner` keeps the memory alive, and may be null when the caller does.
  Tensor(ir::TensorView view, std::shared_ptr<void> owner);

  explicit operator bool() const { return view_.rank != 0; }
  [[nodiscard]] const ir::TensorView& view() const { return view_; }
  [[nodiscard]] void* data() const { return view_.data; }
  [[nodiscard]] DType element() const { return view_.element; }
  [[nodiscard]] int rank() const { return view_.rank; }
  [[nodiscard]] std::span<const std::int64_t> extents() const;
  [[nodiscard]] std::int64_t extent(int axis) const;
  [[nodiscard]] std::int64_t stride(int axis) const;
  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] std::size_t span_bytes() const;

  // Views of the same memory.
  [[nodiscard]] Tensor slice(int axis, std::int64_t first, std::int64_t count) const;
  [[nodiscard]] Tensor operator[](std::int64_t index) const;  // drops axis 0
  // `offset` counts elements. The view must stay inside this tensor's span.
  [[nodiscard]] Tensor strided(std::initializer_list<std::int64_t> extents,
                               std::initializer_list<std::int64_t> strides,
                               std::int64_t offset = 0) const;

 private:
  ir::TensorView view_;
  std::shared_ptr<void> owner_;
};

}  // namespace octile
