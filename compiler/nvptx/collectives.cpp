#include "octile/compiler/nvptx/collectives.h"

#include <algorithm>

#include "octile/compiler/layout/assignment.h"
#include "octile/compiler/nvptx/byte_fragments.h"
#include "octile/compiler/nvptx/elementwise.h"
#include "octile/compiler/nvptx/shared_memory.h"
#include "octile/compiler/support/arithmetic.h"

namespace octile::nvptx {

using ir::Combiner;
using ir::Shape;
using layout::kLaneBits;

namespace {

// Puts a tile in scratch memory for all threads to read.
Window publish(Threads& threads, const Tile& tile) {
  const Shape shape = tile.shape();
  const SharedLayout layout = SharedLayout::padded({tile.type, shape});
  const Window window{layout, threads.claim_scratch(layout.bytes()), shape};
  store_shared(threads, window, tile);
  threads.sync();
  return window;
}

Reg load_element(DType type, const Address& address, Reg enabled) {
  return from_words(type, load_words(address, size_of(type), enabled), 1)[0].reg;
}

void store_element(DType type, const Address& address, Reg value, Reg enabled) {
  const Element element{value};
  store_words(address, size_of(type), to_words(type, {&element, 1}), enabled);
}

class Reduction {
 public:
  Reduction(Threads& threads, Combiner combiner, const Tile& tile, Shape result)
      : threads_(threads),
        e_(threads.emitter()),
        combiner_(combiner),
        type_(tile.type),
        source_(*tile.layout),
        kept_(share(source_.collapsed(result))) {
    std::vector<Regs> terms(kept_->size());
    for (int i = 0; i < source_.size(); ++i) {
      const Coordinate offset = source_.registers()[i];
      Reg counts = e_.truth(true);
      for (const int axis : {0, 1}) {
        if (is_reduced(axis)) counts = counts & threads.holds(source_, offset, axis);
      }
      const Coordinate place = {is_reduced(0) ? 0 : offset.row, is_reduced(1) ? 0 : offset.column};
      terms[kept_->find(place)].push_back(
          e_.select(counts, tile.elements[i].reg, identity(e_, combiner, type_)));
    }
    for (const Regs& each : terms) partials_.push_back(fold(each));
  }

  // Leaves the result in every lane that took part.
  Tile within_warps() {
    for (const int bit : reduced_bits(0, kLaneBits)) butterfly(bit);
    return make_tile(type_, kept_, partials_);
  }

  // Each warp writes its partial results to scratch, and each thread combines those that it needs.
  Tile across_warps(const LayoutPointer& result) {
    const int axis = kept_->shape().rows == 1 ? 1 : 0;
    std::vector<int> offsets;
    for (const Coordinate offset : kept_->registers()) offsets.push_back(offset[axis]);
    Reg position = threads_.position(*kept_)[axis];
    int copy_bits = 0;
    for (const int bit : reduced_bits(0, kLaneBits)) {
      if (halve(bit, offsets, position)) continue;
      butterfly(bit);
      copy_bits |= 1 << bit;
    }
    const Reg writes = threads_.owns(source_) & equal(threads_.lane() & copy_bits, 0);

    Reg group = e_.word(0);
    int groups = 1;
    for (const int bit : reduced_bits(kLaneBits, static_cast<int>(source_.thread_bits().size()))) {
      group = group + (threads_.index() >> bit & 1) * groups;
      groups *= 2;
    }
    const int size = size_of(type_);
    const int count = kept_->shape()[axis];
    const Reg scratch = threads_.claim_scratch(groups * count * size);
    for (std::size_t i = 0; i < partials_.size(); ++i) {
      store_element(type_,
                    {scratch + (position * groups + group) * size, offsets[i] * groups * size},
                    partials_[i], writes & below(position + offsets[i], count));
    }
    threads_.sync();

    const Reg base = scratch + threads_.position(*result)[axis] * (groups * size);
    const int vector = std::min(groups, layout::widest_vector(type_));
    Regs totals;
    for (const Coordinate offset : result->registers()) {
      Regs terms;
      for (int first = 0; first < groups; first += vector) {
        const Regs words = load_words({base, (offset[axis] * groups + first) * size}, vector * size,
                                      threads_.holds(*result, offset));
        for (const Element& term : from_words(type_, words, vector)) terms.push_back(term.reg);
      }
      totals.push_back(fold(terms));
    }
    return make_tile(type_, result, totals);
  }

 private:
  bool is_reduced(int axis) const { return kept_->shape()[axis] == 1; }

  std::vector<int> reduced_bits(int first, int end) const {
    std::vector<int> bits;
    for (int bit = first; bit < end; ++bit) {
      const Coordinate step = source_.thread_bits()[bit];
      if ((is_reduced(0) && step.row != 0) || (is_reduced(1) && step.column != 0)) {
        bits.push_back(bit);
      }
    }
    return bits;
  }

  // A few chains side by side hide each one's latency, and keep few registers live.
  Reg fold(const Regs& terms) const {
    constexpr std::size_t kChains = 4;
    Regs chains(terms.begin(), terms.begin() + std::min(kChains, terms.size()));
    for (std::size_t i = kChains; i < terms.size(); ++i) {
      chains[i % kChains] = combine(combiner_, type_, chains[i % kChains], terms[i]);
    }
    for (std::size_t size = chains.size(); size > 1; size = ceil_div(size, 2)) {
      for (std::size_t i = 0; i < size / 2; ++i) {
        chains[i] = combine(combiner_, type_, chains[i], chains[size - 1 - i]);
      }
    }
    return chains[0];
  }

  // Both lanes must end with the same bits, so neither may fuse the sum with its own product.
  void butterfly(int bit) {
    const bool may_fuse = combiner_ == Combiner::add && type_ == f32;
    for (Reg& partial : partials_) {
      const Reg other = threads_.exchange(type_, partial, 1 << bit);
      partial = may_fuse ? e_.compute("add.rn.f32 $0, $1, $2;", Kind::real, {partial, other})
                         : combine(combiner_, type_, partial, other);
    }
  }

  // Two lanes each finish half of their partials, for half of a butterfly's shuffles.
  bool halve(int bit, std::vector<int>& offsets, Reg& position) {
    const std::size_t half = offsets.size() / 2;
    if (offsets.size() % 2 != 0) return false;
    const int distance = offsets[half] - offsets[0];
    for (std::size_t i = 0; i < half; ++i) {
      if (offsets[half + i] - offsets[i] != distance) return false;
    }
    const Reg takes_lower = equal(threads_.lane() & (1 << bit), 0);
    for (std::size_t i = 0; i < half; ++i) {
      const Reg kept = e_.select(takes_lower, partials_[i], partials_[half + i]);
      const Reg given = e_.select(takes_lower, partials_[half + i], partials_[i]);
      partials_[i] = combine(combiner_, type_, kept, threads_.exchange(type_, given, 1 << bit));
    }
    position = e_.select(takes_lower, position, position + distance);
    partials_.resize(half);
    offsets.resize(half);
    return true;
  }

  Threads& threads_;
  Emitter& e_;
  Combiner combiner_;
  DType type_;
  const RegisterLayout& source_;
  LayoutPointer kept_;
  Regs partials_;
};

}  // namespace

Tile relayout(Threads& threads, const Tile& tile, const LayoutPointer& layout, Coordinate origin) {
  if (tile.layout == layout) return tile;
  if (const auto sources = tile.layout->renaming(*layout, origin)) {
    return {tile.type, layout, tile.pick(*sources)};
  }
  if (is_byte_fragments(tile) &&
      *layout == RegisterLayout::byte_operand(tile.shape(), threads.warps())) {
    return to_byte_operand(threads, tile);
  }
  Window window = publish(threads, tile);
  window.base = window.base + window.linear_offset(origin);
  window.shape = layout->shape();
  if (origin.column % layout::widest_vector(tile.type) == 0) {
    return load_shared(threads, window, layout);
  }
  // An odd first column allows no vectors.
  const WindowCursor cursor(window, threads.position(*layout));
  Tile moved{tile.type, layout};
  for (const Coordinate offset : layout->registers()) {
    moved.elements.push_back(
        {load_element(tile.type, cursor.at(offset), threads.holds(*layout, offset))});
  }
  return moved;
}

Tile reduce(Threads& threads, Combiner combiner, const Tile& tile, const LayoutPointer& result) {
  Reduction reduction(threads, combiner, tile, result->shape());
  if (layout::crosses_warps(*tile.layout, result->shape())) return reduction.across_warps(result);
  return relayout(threads, reduction.within_warps(), result);
}

// Each round adds the sum that ends `distance` earlier, and so doubles what a sum covers.
Tile scan(Threads& threads, const Tile& tile, int axis) {
  const RegisterLayout& layout = *tile.layout;
  const Position position = threads.position(layout);
  Tile sums = tile;
  for (int distance = 1; distance < tile.shape()[axis]; distance *= 2) {
    const WindowCursor cursor(publish(threads, sums), position);
    const Coordinate back = axis == 0 ? Coordinate{distance, 0} : Coordinate{0, distance};
    for (int i = 0; i < layout.size(); ++i) {
      const Coordinate offset = layout.registers()[i];
      const Reg has_earlier =
          threads.holds(layout, offset) & ~below(position[axis] + offset[axis], distance);
      Reg& sum = sums.elements[i].reg;
      sum = sum + load_element(tile.type, {cursor.at(offset - back).sum()}, has_earlier);
    }
  }
  return sums;
}

Tile gather(Threads& threads, const Tile& tile, const Tile& places, int run) {
  const Window window = publish(threads, tile);
  const int columns = tile.shape().columns;
  const int longest = power_of_two_factor(columns | places.shape().columns,
                                          std::min(run, layout::widest_vector(tile.type)));
  Tile picked{tile.type, places.layout, Elements(places.layout->size())};
  for (const std::vector<int>& vector : places.layout->longest_runs(longest)) {
    const Reg place = places.elements[vector[0]].reg;
    const auto count = static_cast<int>(vector.size());
    const WindowCursor cursor(window, {apply(Binary::unsigned_div, place, columns),
                                       apply(Binary::unsigned_rem, place, columns)});
    const Regs words =
        load_words(cursor.at({}), count * size_of(tile.type), below(place, tile.shape().size()));
    const Elements loaded = from_words(tile.type, words, count);
    for (int i = 0; i < count; ++i) picked.elements[vector[i]] = loaded[i];
  }
  return picked;
}

Tile reshape(Threads& threads, const Tile& tile, const LayoutPointer& layout, int run) {
  const Position position = threads.position(*layout);
  const int columns = layout->shape().columns;
  Regs places;
  for (const Coordinate offset : layout->registers()) {
    places.push_back(position.row * columns + position.column +
                     (offset.row * columns + offset.column));
  }
  return gather(threads, tile, make_tile(i32, layout, places), run);
}

Reg spread_from_first(Threads& threads, DType type, Reg value) {
  const Address scratch{threads.claim_scratch(size_of(type))};
  store_element(type, scratch, value, equal(threads.index(), 0));
  threads.sync();
  return load_element(type, scratch, threads.emitter().truth(true));
}

}  // namespace octile::nvptx
