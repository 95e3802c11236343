#include "octile/compiler/nvptx/tile.h"

#include <fmt/core.h>

#include "octile/compiler/support/arithmetic.h"

namespace octile::nvptx {
namespace {

int lanes_per_word(DType type) { return 4 / size_of(type); }

// Joins two runs of `bytes` bytes, given where in its word each starts.
Reg join(Reg low, int low_byte, Reg high, int high_byte, int bytes) {
  int selector = 0;
  for (int i = 0; i < bytes; ++i) {
    selector |= (low_byte + i) << (4 * i) | (4 + high_byte + i) << (4 * (bytes + i));
  }
  return pick_bytes(low, high, low.emitter().word(selector));
}

// Gathers up to a word's worth of lanes. The result's `lane` is the byte at which they start.
Element gather(std::span<const Element> lanes, int size) {
  const Element& first = lanes.front();
  bool is_in_place = true;
  for (std::size_t i = 1; i < lanes.size(); ++i) {
    is_in_place &= lanes[i].reg.is(first.reg) && lanes[i].lane == first.lane + i;
  }
  if (is_in_place) return {first.reg, first.lane * size};
  const std::size_t half = lanes.size() > 2 ? 2 : 1;
  const Element low = gather(lanes.first(half), size);
  const Element high = gather(lanes.subspan(half), size);
  return {join(low.reg, low.lane, high.reg, high.lane, static_cast<int>(half) * size)};
}

}  // namespace

Tile Tile::transposed() const { return {type, share(layout->transposed()), elements}; }

Elements Tile::pick(std::span<const int> registers) const {
  Elements picked;
  picked.reserve(registers.size());
  for (const int index : registers) picked.push_back(elements[index]);
  return picked;
}

Kind kind_of(DType type) {
  switch (type) {
    case boolean: return Kind::predicate;
    case i64: return Kind::wide;
    case f32: return Kind::real;
    default: return Kind::word;
  }
}

Tile make_tile(DType type, LayoutPointer layout, const Regs& registers) {
  Tile tile{type, std::move(layout)};
  for (const Reg& reg : registers) tile.elements.push_back({reg});
  return tile;
}

Regs registers_of(const Tile& tile) {
  Regs registers;
  registers.reserve(tile.elements.size());
  for (const Element& element : tile.elements) registers.push_back(element.reg);
  return registers;
}

Reg pick_bytes(Reg low, Reg high, Reg selector) {
  return low.emitter().compute("prmt.b32 $0, $1, $2, $3;", Kind::word, {low, high, selector});
}

Regs to_words(DType type, std::span<const Element> elements) {
  Emitter& e = elements.front().reg.emitter();
  Regs words;
  if (type == boolean) {
    Elements bytes;
    for (const Element& element : elements)
      bytes.push_back({e.convert(element.reg, Kind::word, false)});
    return to_words(e4m3, bytes);
  }
  if (is_narrow(type)) {
    const std::size_t lanes = lanes_per_word(type);
    for (std::size_t first = 0; first < elements.size(); first += lanes) {
      const Element word =
          gather(elements.subspan(first, std::min(lanes, elements.size() - first)), size_of(type));
      words.push_back(word.reg >> 8 * word.lane);
    }
    return words;
  }
  for (const Element& element : elements) {
    if (type != i64) {
      words.push_back(e.bitcast(element.reg, Kind::word));
      continue;
    }
    words.push_back(e.convert(element.reg, Kind::word, false));
    words.push_back(e.convert(element.reg >> 32, Kind::word, false));
  }
  return words;
}

Elements from_words(DType type, const Regs& words, int count) {
  Emitter& e = words.front().emitter();
  const auto widened = [&](int index) { return e.convert(words[index], Kind::wide, false); };
  Elements elements;
  for (int i = 0; i < count; ++i) {
    if (type == i64) {
      elements.push_back({widened(2 * i) | widened(2 * i + 1) << 32});
    } else if (type == boolean) {
      elements.push_back({~equal(words[i / 4] >> 8 * (i % 4) & 0xff, 0)});
    } else {
      const int lanes = lanes_per_word(type);
      elements.push_back({e.bitcast(words[i / lanes], kind_of(type)), i % lanes});
    }
  }
  return elements;
}

Regs to_storage(DType type, const Elements& elements) {
  return is_narrow(type) ? to_words(type, elements) : registers_of({type, nullptr, elements});
}

Elements from_storage(DType type, const Regs& storage, int count) {
  return is_narrow(type) ? from_words(type, storage, count)
                         : make_tile(type, nullptr, storage).elements;
}

int storage_size(DType type, int count) {
  return is_narrow(type) ? ceil_div(count, lanes_per_word(type)) : count;
}

}  // namespace octile::nvptx
