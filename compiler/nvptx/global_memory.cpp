#include "octile/compiler/nvptx/global_memory.h"

#include <fmt/core.h>

#include <algorithm>

#include "octile/compiler/nvptx/elementwise.h"

namespace octile::nvptx {
namespace {

using Run = std::vector<int>;

// Addresses and bounds tests for the registers of an access. It repeats itself freely, since LLVM
// merges the repeats.
class Addressing {
 public:
  Addressing(const Threads& threads, const TileAccess& access)
      : threads_(threads),
        e_(threads.emitter()),
        access_(access),
        layout_(*access.layout),
        last_(access.tensor.parameter->rank() - 1),
        size_(size_of(access.tensor.parameter->element)),
        position_(threads.position(layout_)) {}

  [[nodiscard]] std::vector<Run> vectors() const {
    const bool gathers_columns =
        !is_origin(last_) ||
        std::ranges::any_of(access_.indices, [](const Tile& i) { return i.shape().columns > 1; });
    const int aligned = std::min(access_.tensor.parameter->alignment, 16) / size_;
    return layout_.longest_runs(gathers_columns ? 1 : std::min(aligned, access_.column_multiple));
  }

  [[nodiscard]] int bytes(const Run& run) const { return static_cast<int>(run.size()) * size_; }

  [[nodiscard]] Address address(int reg) const {
    const Coordinate offset = layout_.registers()[reg];
    Address address{access_.tensor.address};
    // What every register shares is added first, so that it is computed once.
    for (int axis = 0; axis <= last_; ++axis) {
      if (is_origin(axis)) address.base = address.base + scaled(axis, index(axis, {}));
    }
    for (int axis = 0; axis <= last_; ++axis) {
      if (!is_origin(axis)) {
        address.base = address.base + scaled(axis, index(axis, offset));
      } else if (axis == last_ - 1) {
        address.base = address.base + scaled(axis, e_.word(offset.row));
      } else if (axis == last_) {
        address.offset = offset.column * size_;
      }
    }
    return address;
  }

  // The tests that hold for a whole vector if they hold for its first element.
  [[nodiscard]] Reg starts_inside(int reg) const {
    const Coordinate offset = layout_.registers()[reg];
    Reg inside = threads_.holds(layout_, offset);
    for (int axis = 0; axis <= last_; ++axis) inside = inside & within_extent(axis, offset);
    return masks_columns() ? inside : inside & mask(offset);
  }

  // The remaining tests, for element `i` of a vector that starts inside.
  [[nodiscard]] Reg continues_inside(const Run& run, int i) const {
    const Coordinate offset = layout_.registers()[run[i]];
    const auto length = static_cast<int>(run.size());
    const std::optional<std::int64_t> extent = access_.tensor.extents[last_].constant();
    Reg inside = masks_columns() ? mask(offset) : e_.truth(true);
    if (i == 0) return inside;
    if (layout_.shape().columns % length != 0) inside = inside & threads_.holds(layout_, offset, 1);
    if (!extent || *extent % length != 0) inside = inside & within_extent(last_, offset);
    return inside;
  }

  [[nodiscard]] Reg is_inside(int reg) const {
    return starts_inside(reg) & continues_inside({reg}, 0);
  }

  // How many elements of the row remain from this register on.
  [[nodiscard]] Reg remaining(int reg) const {
    return access_.tensor.extents[last_] - index(last_, layout_.registers()[reg]);
  }

 private:
  bool is_origin(int axis) const { return access_.indices[axis].shape().is_scalar(); }
  bool masks_columns() const { return access_.mask && access_.mask->shape().columns > 1; }
  Reg mask(Coordinate offset) const {
    return access_.mask ? element_at(*access_.mask, offset).reg : e_.truth(true);
  }

  Reg index(int axis, Coordinate offset) const {
    const Reg given = element_at(access_.indices[axis], offset).reg;
    const int tile_axis = axis - (last_ - 1);
    if (!is_origin(axis) || tile_axis < 0) return given;
    return given + e_.convert(position_[tile_axis], given.kind(), false) + offset[tile_axis];
  }

  Reg scaled(int axis, Reg index) const {
    const Reg wide = e_.convert(index, Kind::wide, true);
    return axis == last_ ? wide * size_ : wide * (access_.tensor.strides[axis] * size_);
  }

  Reg within_extent(int axis, Coordinate offset) const {
    const Reg extent = access_.tensor.extents[axis];
    const int tile_axis = axis - (last_ - 1);
    const int span = tile_axis < 0 ? 1 : layout_.shape()[tile_axis];
    const auto origin =
        is_origin(axis) ? access_.indices[axis].elements[0].reg.constant() : std::nullopt;
    const bool always = origin && *origin >= 0 && *origin <= extent.constant().value_or(0) - span;
    if (access_.in_bounds || always) return e_.truth(true);
    const Reg at = index(axis, offset);
    return below(at, e_.convert(extent, at.kind(), false));
  }

  const Threads& threads_;
  Emitter& e_;
  const TileAccess& access_;
  const RegisterLayout& layout_;
  int last_, size_;
  Position position_;
};

// Zeroes the elements of a vector that lie past the end of their row or are masked.
void clear_outside(const Addressing& addressing, const Run& run, int size, Regs& words) {
  Emitter& e = words[0].emitter();
  for (std::size_t word = 0; word < words.size(); ++word) {
    if (size >= 4) {
      const Reg inside = addressing.continues_inside(run, static_cast<int>(word * 4 / size));
      words[word] = e.select(inside, words[word], e.word(0));
      continue;
    }
    Reg kept = e.word(-1);
    const std::size_t lanes = 4 / size;
    for (std::size_t lane = 0; lane < lanes && word * lanes + lane < run.size(); ++lane) {
      const std::int64_t bits = ((std::int64_t{1} << 8 * size) - 1) << 8 * size * lane;
      const Reg inside = addressing.continues_inside(run, static_cast<int>(word * lanes + lane));
      kept = kept & e.select(inside, e.word(-1), e.word(~bits));
    }
    words[word] = words[word] & kept;
  }
}

}  // namespace

bool is_coalesced(const RegisterLayout& layout, DType type, int vector) {
  constexpr int kSectorBytes = 32;
  constexpr std::size_t kFewStores = 4;
  const std::vector<Run> runs = layout.longest_runs(vector);
  const int columns = layout.warp_run(static_cast<int>(runs[0].size()));
  return runs.size() <= kFewStores || columns >= layout.shape().columns ||
         columns * size_of(type) >= kSectorBytes;
}

// A vector that starts inside its row is read whole: alignment keeps it within the row's padding.
Tile load_global(const Threads& threads, const TileAccess& access) {
  const Addressing addressing(threads, access);
  Tile tile{access.tensor.parameter->element, access.layout, Elements(access.layout->size())};
  for (const Run& run : addressing.vectors()) {
    Reg enabled = addressing.starts_inside(run[0]);
    if (access.in_bounds) {
      // Then only the mask keeps the access within the tensor.
      Reg is_wanted = threads.emitter().truth(false);
      for (int i = 0; i < run.size(); ++i)
        is_wanted = is_wanted | addressing.continues_inside(run, i);
      enabled = enabled & is_wanted;
    }
    Regs words = load_words(addressing.address(run[0]), addressing.bytes(run), enabled);
    clear_outside(addressing, run, size_of(tile.type), words);
    const Elements loaded = from_words(tile.type, words, static_cast<int>(run.size()));
    for (std::size_t i = 0; i < run.size(); ++i) tile.elements[run[i]] = loaded[i];
  }
  return tile;
}

void prefetch_global(const Threads& threads, const TileAccess& access) {
  const Addressing addressing(threads, access);
  for (const Run& run : addressing.vectors()) {
    const Address address = addressing.address(run[0]);
    execute_if(threads.owns(*access.layout) & addressing.starts_inside(run[0]),
               fmt::format("prefetch.global.L2 [$0+{}];", address.offset), {address.base});
  }
}

// Whole vectors first. Those that an edge or a mask cuts go element by element, in a cold branch.
void store_global(const Threads& threads, const TileAccess& access, const Tile& tile) {
  Emitter& e = threads.emitter();
  const Addressing addressing(threads, access);
  const Reg owns = threads.owns(*access.layout);
  std::vector<std::pair<Run, Reg>> cut;
  Reg any_cut = e.truth(false);
  for (const Run& run : addressing.vectors()) {
    const Reg starts = owns & addressing.starts_inside(run[0]);
    Reg is_whole = e.truth(true);
    for (int i = 0; i < run.size(); ++i) is_whole = is_whole & addressing.continues_inside(run, i);
    store_words(addressing.address(run[0]), addressing.bytes(run),
                to_words(tile.type, tile.pick(run)), starts & is_whole);
    if (run.size() == 1 || is_whole.constant() == 1) continue;
    cut.emplace_back(run, starts & ~is_whole);
    any_cut = any_cut | cut.back().second;
  }
  if (cut.empty()) return;
  e.when(any_cut, [&] {
    for (const auto& [run, is_cut] : cut) {
      for (int i = 0; i < run.size(); ++i) {
        store_words(addressing.address(run[i]), size_of(tile.type),
                    to_words(tile.type, {&tile.elements[run[i]], 1}),
                    is_cut & addressing.continues_inside(run, i));
      }
    }
  });
  // The warp must be whole again for the aligned instructions that may follow.
  e.execute("bar.warp.sync -1;");
}

Regs update_global(const Threads& threads, const TileAccess& access, const AtomicForm& form,
                   const Tile& tile, const std::optional<Tile>& expected) {
  const Addressing addressing(threads, access);
  const Reg owns = threads.owns(*access.layout);
  const auto operand = [](const Tile& from, int i) {
    return to_storage(from.type, {from.elements[i]})[0];
  };
  Regs old;
  for (int i = 0; i < access.layout->size(); ++i) {
    const Address address = addressing.address(i);
    Regs operands = {operand(tile, i)};
    if (expected) operands.insert(operands.begin(), operand(*expected, i));
    old.push_back(issue_atomic(form, address, operands, owns & addressing.is_inside(i)));
  }
  return old;
}

bool can_copy_async(const Threads& threads, const Window& window, int vector) {
  const int size = size_of(window.type());
  return threads.target().has_async_copy() && vector * size == kCopyBytes &&
         (window.shape.columns * size | window.layout.pitch()) % kCopyBytes == 0;
}

void copy_to_shared(const Threads& threads, const TileAccess& access, const Window& window) {
  Emitter& e = threads.emitter();
  const Addressing addressing(threads, access);
  const std::vector<Run> runs = addressing.vectors();
  const int size = size_of(window.type());
  const bool is_irregular = (access.mask && access.mask->shape().columns > 1) ||
                            access.tensor.parameter->is_pointer() ||
                            access.indices.back().type != i32;
  if (is_irregular || !can_copy_async(threads, window, static_cast<int>(runs[0].size()))) {
    return store_shared(threads, window, load_global(threads, access));
  }
  const WindowCursor cursor(window, threads.position(*access.layout));
  for (const Run& run : runs) {
    const Coordinate offset = access.layout->registers()[run[0]];
    const Address to = cursor.at(offset);
    const Address from = addressing.address(run[0]);
    const Reg inside = apply(Binary::min, addressing.remaining(run[0]), kCopyBytes / size) * size;
    const Reg holds = threads.holds(*access.layout, offset);
    copy_async(to, from, e.select(addressing.starts_inside(run[0]), inside, e.word(0)), holds);
  }
}

}  // namespace octile::nvptx
