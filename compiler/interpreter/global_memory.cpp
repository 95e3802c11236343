#include "octile/compiler/interpreter/global_memory.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <functional>

#include "octile/compiler/interpreter/atomics.h"
#include "octile/compiler/interpreter/number_formats.h"
#include "octile/compiler/interpreter/scalar_math.h"

namespace octile::interpreter {
namespace {

std::int64_t index_at(const Window& index, int row, int column) {
  if (index.element == i32) return *index.at<std::int32_t>(row, column);
  // Far outside any tensor, and far from overflow.
  constexpr std::int64_t kFarthest = std::int64_t{1} << 62;
  return std::clamp(*index.at<std::int64_t>(row, column), -kFarthest, kFarthest);
}

std::int64_t coordinate(const Addressing& addressing, int axis, int row, int column) {
  const Window& index = addressing.indices[axis];
  if (!index.shape.is_scalar()) return index_at(index.broadcast(addressing.shape), row, column);
  const int axes_after = addressing.tensor.rank - 1 - axis;
  return index_at(index, 0, 0) + (axes_after == 0 ? column : 0) + (axes_after == 1 ? row : 0);
}

template <class Lane>
bool counts_up(const Lane* lanes, int count) {
  Lane differences = 0;
  for (int i = 0; i < count; ++i) differences |= scalar::sub<Lane>(lanes[i], i) ^ lanes[0];
  return differences == 0 && lanes[0] <= lanes[count - 1];
}

// Whether the elements of a row of the tile follow each other in the tensor.
bool is_contiguous(const Addressing& addressing, int row) {
  const int last = addressing.tensor.rank - 1;
  for (int axis = 0; axis < last; ++axis) {
    if (addressing.indices[axis].shape.columns > 1) return false;
  }
  const Window& index = addressing.indices[last];
  if (index.shape.is_scalar()) return true;
  if (index.shape.columns < addressing.shape.columns) return false;

  const Window whole = index.broadcast(addressing.shape);
  return index.element == i32 ? counts_up(whole.at<std::int32_t>(row), index.shape.columns)
                              : counts_up(whole.at<std::int64_t>(row), index.shape.columns);
}

void read_elements(DType type, const std::byte* from, std::byte* lanes, int count) {
  if (is_narrow_float(type)) {
    decode(type, from, reinterpret_cast<float*>(lanes), count);
  } else if (is_narrow_integer(type)) {
    with_narrow_integer(type, [&]<class T>(T) {
      std::copy_n(reinterpret_cast<const T*>(from), count, reinterpret_cast<std::int32_t*>(lanes));
    });
  } else if (type == boolean) {
    std::transform(from, from + count, reinterpret_cast<std::int32_t*>(lanes),
                   [](std::byte byte) { return byte != std::byte{0}; });
  } else {
    std::memcpy(lanes, from, count * size_of(type));
  }
}

void write_elements(DType type, const std::byte* lanes, std::byte* to, int count) {
  if (is_narrow_float(type)) {
    pack(type, reinterpret_cast<const float*>(lanes), to, count);
  } else if (is_narrow_integer(type) || type == boolean) {
    with_narrow_integer(type == boolean ? u8 : type, [&]<class T>(T) {
      std::copy_n(reinterpret_cast<const std::int32_t*>(lanes), count, reinterpret_cast<T*>(to));
    });
  } else {
    std::memcpy(to, lanes, count * size_of(type));
  }
}

// Programs may all store one value to one place, as they do to raise a flag.
void write_scalar(DType type, const std::byte* lane, std::byte* to) {
  alignas(std::int64_t) std::array<std::byte, sizeof(std::int64_t)> bytes{};
  write_elements(type, lane, bytes.data(), 1);
  for (int i = 0; i < size_of(type); ++i) {
    std::atomic_ref(to[i]).store(bytes[i], std::memory_order_relaxed);
  }
}

void add_floats(const float* terms, std::span<float> sums) {
  std::transform(sums.begin(), sums.end(), terms, sums.begin(), std::plus{});
}

void zero(const Window& tile) {
  for (int row = 0; row < tile.shape.rows; ++row) {
    std::fill(tile.address(row, 0), tile.address(row, tile.shape.columns), std::byte{0});
  }
}

}  // namespace

std::optional<ir::Combiner> combiner_of(const ir::Operation& operation) {
  if (const auto* atomic = operation.as<ir::Atomic>()) return atomic->combiner;
  const auto* store = operation.as<ir::BulkStore>();
  return store != nullptr && store->add ? std::optional(ir::Combiner::add) : std::nullopt;
}

bool returns_old_value(const ir::Operation& operation) {
  return operation.as<ir::Atomic>() != nullptr && operation.result != ir::kNone;
}

void AdditionLog::record(const float* terms, std::span<float> sums) {
  targets_.push_back(sums);
  terms_.insert(terms_.end(), terms, terms + sums.size());
}

void AdditionLog::apply() {
  const float* terms = terms_.data();
  for (const std::span<float> sums : targets_) {
    add_floats(terms, sums);
    terms += sums.size();
  }
  targets_.clear();
  terms_.clear();
}

void Footprint::trace(const Addressing& addressing) {
  tensor_ = &addressing.tensor;
  runs_.clear();
  touched_ = 0;
  overhang_.reset();
  const auto is_origin = [](const Window& index) { return index.shape.is_scalar(); };
  if (!addressing.mask && std::all_of(addressing.indices.begin(),
                                      addressing.indices.begin() + tensor_->rank, is_origin)) {
    return trace_block(addressing, 0, 0, addressing.shape);
  }
  const auto [rows, columns] = addressing.shape;
  for (int row = 0; row < rows; ++row) {
    const int count = is_contiguous(addressing, row) ? columns : 1;
    for (int column = 0; column < columns; column += count) {
      trace_masked(addressing, row, column, count);
    }
  }
}

void Footprint::trace_masked(const Addressing& addressing, int row, int column, int count) {
  if (!addressing.mask) return trace_block(addressing, row, column, {1, count});
  const Window mask = addressing.mask->broadcast(addressing.shape);
  const auto* lanes = mask.at<std::int32_t>(row, column);
  if (mask.column_step == 0) {
    if (*lanes != 0) trace_block(addressing, row, column, {1, count});
    return;
  }
  const auto* end = lanes + count;
  for (const auto* first = std::find(lanes, end, 1); first != end;) {
    const auto* past = std::find(first, end, 0);
    trace_block(addressing, row, column + (first - lanes), {1, static_cast<int>(past - first)});
    first = std::find(past, end, 1);
  }
}

void Footprint::trace_block(const Addressing& addressing, int row, int column, ir::Shape size) {
  const int rank = tensor_->rank;
  Coordinates corner{};
  std::int64_t offset = 0;
  // The part inside the tensor: its columns, its rows, and 0 to 1 for all earlier axes together.
  std::array<int, 3> begin = {0, 0, 0};
  std::array<int, 3> end = {size.columns, size.rows, 1};
  for (int axis = 0; axis < rank; ++axis) {
    const std::int64_t at = corner[axis] = coordinate(addressing, axis, row, column);
    const int side = std::min(rank - 1 - axis, 2);
    begin[side] = std::clamp<std::int64_t>(-at - (side == 0 ? tensor_->preceding : 0), begin[side],
                                           end[side]);
    end[side] = std::clamp<std::int64_t>(tensor_->extents[axis] - at, begin[side], end[side]);
    offset = scalar::add(offset, side == 0 ? at : scalar::mul(at, tensor_->strides[axis]));
  }

  const int count = end[0] - begin[0];
  const int inside = count * (end[1] - begin[1]) * (end[2] - begin[2]);
  if (inside < size.size() && !overhang_) overhang_ = {corner, size};
  if (inside == 0) return;
  const std::int64_t pitch = rank > 1 ? tensor_->strides[rank - 2] : 0;
  for (int i = begin[1]; i < end[1]; ++i) {
    runs_.emplace_back(row + i, column + begin[0], count, offset + i * pitch + begin[0]);
  }
  touched_ += inside;
}

// A tile's rows are too short and too far apart for the hardware to fetch them ahead.
template <class Visit>
void Footprint::for_each_run(Visit visit) const {
  constexpr int kRunsAhead = 8;
  constexpr int kLineBytes = 64;
  constexpr int kMostBytes = 1024;
  for (std::size_t next = 0; next < runs_.size() + kRunsAhead; ++next) {
    if (next < runs_.size()) {
      const int bytes = std::min(runs_[next].count * size_of(element()), kMostBytes);
      for (int i = 0; i < bytes; i += kLineBytes) __builtin_prefetch(address(runs_[next]) + i);
    }
    if (next >= kRunsAhead) visit(runs_[next - kRunsAhead]);
  }
}

void Footprint::load(const Window& to) const {
  if (touched_ < to.shape.size()) zero(to);
  for_each_run([&](const Run& run) {
    read_elements(element(), address(run), to.address(run.row, run.column), run.count);
  });
}

void Footprint::store(const Window& from) const {
  const bool is_scalar = from.shape.rows == 1 && from.shape.columns == 1;
  for_each_run([&](const Run& run) {
    const std::byte* lanes = from.address(run.row, run.column);
    if (is_scalar) return write_scalar(element(), lanes, address(run));
    write_elements(element(), lanes, address(run), run.count);
  });
}

void Footprint::combine(const Update& update, AdditionLog* log) const {
  const bool adds_floats = update.combiner == ir::Combiner::add && element() == f32 && !update.old;
  if (update.old) zero(*update.old);
  for (const Run& run : runs_) {
    if (adds_floats) {
      const float* terms = update.terms.at<float>(run.row, run.column);
      const std::span sums(reinterpret_cast<float*>(address(run)), run.count);
      log != nullptr ? log->record(terms, sums) : add_floats(terms, sums);
      continue;
    }
    for (int i = 0; i < run.count; ++i) {
      const auto lane = [&](const std::optional<Window>& tile) {
        return tile ? tile->address(run.row, run.column + i) : nullptr;
      };
      update_atomically(update.combiner, element(), address(run) + i * size_of(element()),
                        {lane(update.terms), lane(update.expected), lane(update.old)});
    }
  }
}

}  // namespace octile::interpreter
