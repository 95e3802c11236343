#include "octile/ops/tensor_layout.h"

#include <algorithm>
#include <limits>

#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"

namespace octile {
namespace {

ir::TensorView view_with_extents(DType element, std::span<const std::int64_t> extents) {
  require(!extents.empty() && extents.size() <= ir::kMaxRank, "a tensor has 1 to {} axes, not {}",
          ir::kMaxRank, extents.size());
  for (const std::int64_t extent : extents) {
    require(extent >= 0, "a tensor cannot have an extent of {}", extent);
  }
  ir::TensorView view{.element = element, .rank = static_cast<int>(extents.size())};
  std::ranges::copy(extents, view.extents.begin());
  return view;
}

}  // namespace

ir::TensorView padded_layout(DType element, std::span<const std::int64_t> extents) {
  constexpr std::int64_t kMostElements = std::numeric_limits<std::int64_t>::max() / 32;
  ir::TensorView view = view_with_extents(element, extents);
  // TMA and vector accesses need 16 bytes. A row that starts inside a 128-byte line makes each of
  // their copies touch one line more, which costs long rows more than the padding does.
  const int alignment = extents.back() >= 512 / size_of(element) ? 128 : 16;
  std::int64_t stride = 1;
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    view.strides[axis] = stride;
    const std::int64_t extent = std::max<std::int64_t>(extents[axis], 1);
    require(extent <= kMostElements / stride, "a tensor is too large for any memory");
    stride = round_up(stride * extent, alignment / size_of(element));
  }
  return view;
}

std::size_t span_bytes(const ir::TensorView& view) {
  std::int64_t last = 0;
  for (int axis = 0; axis < view.rank; ++axis) {
    if (view.extents[axis] == 0) return 0;
    last += (view.extents[axis] - 1) * view.strides[axis];
  }
  return view.rank == 0 ? 0 : (last + 1) * size_of(view.element);
}

std::int64_t element_count(const ir::TensorView& view) {
  std::int64_t count = view.rank == 0 ? 0 : 1;
  for (int axis = 0; axis < view.rank; ++axis) count *= view.extents[axis];
  return count;
}

std::size_t dense_bytes(const ir::ArgumentValue& argument) {
  const auto* view = std::get_if<ir::TensorView>(&argument);
  return view == nullptr ? 0 : element_count(*view) * size_of(view->element);
}

}  // namespace octile
