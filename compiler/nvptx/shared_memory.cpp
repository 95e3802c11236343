#include "octile/compiler/nvptx/shared_memory.h"

#include <fmt/core.h>

#include <bit>

#include "octile/compiler/nvptx/byte_fragments.h"
#include "octile/compiler/support/arithmetic.h"

namespace octile::nvptx {
namespace {

// The row of 16 bytes whose address each lane supplies.
Position fragment_position(const Threads& threads, const Window& window, int warp_rows) {
  const Reg lane = threads.lane();
  const Reg top = threads.warp() * warp_rows;
  const int half = layout::widest_vector(window.type());
  if (window.is_transposed) return {top + (lane & 8), (lane & 7) + (lane >> 4) * half};
  return {top + (lane & 15), (lane >> 4) * half};
}

bool is_fragments(const Window& window, const RegisterLayout& layout) {
  const ir::Shape shape = layout.shape();
  return size_of(window.type()) == 2 && FragmentMover::suits(window) &&
         shape.rows % (16 * layout.warps()) == 0 && shape.columns % 16 == 0 &&
         layout == RegisterLayout::accumulator(shape, layout.warps());
}

// In the accumulator's layout, eight registers in a row make one block.
constexpr int kBlockRegisters = 8;

std::vector<std::vector<int>> vector_runs(const Window& window, const RegisterLayout& layout) {
  const int size = size_of(window.type());
  const int aligned =
      power_of_two_factor(window.layout.pitch() | layout.shape().columns * size, 16);
  return layout.longest_runs(aligned / size);
}

void store_matrices(const Address& address, std::string_view variant, std::span<const Reg> words) {
  address.base.emitter().execute(
      fmt::format("stmatrix.sync.aligned.m8n8.x4{}.shared.b16 [$0+{}], {{$1, $2, $3, $4}};",
                  variant, address.offset),
      {address.base, words[0], words[1], words[2], words[3]});
}

// `window` is transposed, so each lane addresses a column, and the warp's 16 rows of it.
void store_bytes_transposed(const Threads& threads, const Window& window, const Tile& tile) {
  const WindowCursor cursor(window, {threads.warp() * 16, threads.lane()});
  const Regs words = pair_rows(threads, tile);
  for (std::size_t i = 0; i < words.size(); i += 4) {
    store_matrices(cursor.at(tile.layout->registers()[4 * i]), ".trans",
                   std::span(words).subspan(i));
  }
}

void store_fragments(const Threads& threads, const Window& window, const Tile& tile) {
  const FragmentMover mover(threads, window, 16);
  const Regs words = to_words(tile.type, tile.elements);
  for (std::size_t i = 0; i < words.size(); i += 4) {
    mover.store(tile.layout->registers()[2 * i], std::span(words).subspan(i));
  }
}

// Returns false if stmatrix does not suit this tile, in this orientation.
bool store_as_matrices(const Threads& threads, const Window& window, const Tile& tile) {
  if (!threads.target().has(Feature::stmatrix) || window.layout.pitch() % 16 != 0) return false;
  if (is_fragments(window, *tile.layout)) {
    store_fragments(threads, window, tile);
    return true;
  }
  // Along their rows, bytes go as quickly in pairs as they would after a shuffle.
  if (!window.is_transposed || !is_byte_fragments(tile)) return false;
  store_bytes_transposed(threads, window, tile);
  return true;
}

}  // namespace

WindowCursor::WindowCursor(const Window& window, Position position) : window_(window) {
  const SharedLayout& layout = window.layout;
  const auto [row, column] = window.is_transposed ? position.transposed() : position;
  const Reg byte = column * size_of(window.type()) + window.inset;
  if (layout.swizzle_bytes() == 0) {
    address_ = window.base + (row * layout.pitch() + byte);
    return;
  }
  const Reg panel = byte >> std::countr_zero(static_cast<unsigned>(layout.pitch()));
  const Reg linear =
      panel * layout.panel_bytes() + row * layout.pitch() + (byte & (layout.pitch() - 1));
  address_ = window.base + (linear ^ (linear >> 3 & layout.swizzle_mask()));
}

// The swizzle is linear over exclusive or, so the offset's share of it is a constant.
Address WindowCursor::at(Coordinate offset) const {
  const int bytes = window_.layout.offset(window_.is_transposed ? offset.transposed() : offset);
  const int flipped = bytes & window_.layout.swizzle_mask();
  return {address_ ^ flipped, bytes - flipped};
}

FragmentMover::FragmentMover(const Threads& threads, const Window& window, int warp_rows)
    : cursor_(window, fragment_position(threads, window, warp_rows)),
      variant_(window.is_transposed ? ".trans" : "") {}

bool FragmentMover::suits(const Window& window) {
  return window.layout.pitch() % 16 == 0 && (!window.is_transposed || size_of(window.type()) == 2);
}

Regs FragmentMover::load(Coordinate block) const {
  const Address address = cursor_.at(block);
  return address.base.emitter().execute(
      fmt::format("ldmatrix.sync.aligned.m8n8.x4{}.shared.b16 {{$0, $1, $2, $3}}, [$4+{}];",
                  variant_, address.offset),
      {address.base}, std::vector(4, Kind::word));
}

void FragmentMover::store(Coordinate block, std::span<const Reg> words) const {
  store_matrices(cursor_.at(block), variant_, words);
}

void store_shared(const Threads& threads, const Window& window, const Tile& tile) {
  if (store_as_matrices(threads, window, tile) ||
      store_as_matrices(threads, window.transposed(), tile.transposed())) {
    return;
  }
  if (window.is_transposed) return store_shared(threads, window.transposed(), tile.transposed());

  const RegisterLayout& layout = *tile.layout;
  const WindowCursor cursor(window, threads.position(layout));
  const Reg owns = threads.owns(layout);
  for (const std::vector<int>& run : vector_runs(window, layout)) {
    const Coordinate offset = layout.registers()[run[0]];
    store_words(cursor.at(offset), static_cast<int>(run.size()) * size_of(tile.type),
                to_words(tile.type, tile.pick(run)), owns & threads.holds(layout, offset));
  }
}

Tile load_shared(const Threads& threads, const Window& window, const LayoutPointer& layout) {
  Tile tile{window.type(), layout};
  if (is_fragments(window, *layout)) {
    const FragmentMover mover(threads, window, 16);
    for (int first = 0; first < layout->size(); first += kBlockRegisters) {
      const Elements block =
          from_words(tile.type, mover.load(layout->registers()[first]), kBlockRegisters);
      tile.elements.insert(tile.elements.end(), block.begin(), block.end());
    }
    return tile;
  }
  if (window.is_transposed) {
    tile.elements = load_shared(threads, window.transposed(), share(layout->transposed())).elements;
    return tile;
  }

  tile.elements.resize(layout->size());
  const WindowCursor cursor(window, threads.position(*layout));
  for (const std::vector<int>& run : vector_runs(window, *layout)) {
    const Coordinate offset = layout->registers()[run[0]];
    const auto count = static_cast<int>(run.size());
    const Regs words =
        load_words(cursor.at(offset), count * size_of(tile.type), threads.holds(*layout, offset));
    const Elements loaded = from_words(tile.type, words, count);
    for (int i = 0; i < count; ++i) tile.elements[run[i]] = loaded[i];
  }
  return tile;
}

}  // namespace octile::nvptx
