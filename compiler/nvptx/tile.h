#pragma once

#include <span>

#include "octile/compiler/layout/register_layout.h"
#include "octile/compiler/nvptx/emitter.h"

// A tile as one thread holds it.
namespace octile::nvptx {

using layout::Coordinate;
using layout::LayoutPointer;
using layout::RegisterLayout;

// A register, or for a narrow type one lane of a word. The word's other lanes may hold anything.
struct Element {
  Reg reg;
  int lane = 0;
};

using Elements = std::vector<Element>;

struct Tile {
  DType type;
  LayoutPointer layout;
  Elements elements;  // by register number

  [[nodiscard]] ir::Shape shape() const { return layout->shape(); }
  [[nodiscard]] Tile transposed() const;
  [[nodiscard]] Elements pick(std::span<const int> registers) const;
};

Kind kind_of(DType type);
Tile make_tile(DType type, LayoutPointer layout, const Regs& registers);
Regs registers_of(const Tile& tile);

// Elements as they lie in memory, a boolean as a byte: whole words, or part of one.
Regs to_words(DType type, std::span<const Element> elements);
Elements from_words(DType type, const Regs& words, int count);

// The registers that keep elements in a variable: words for narrow types, else their own.
Regs to_storage(DType type, const Elements& elements);
Elements from_storage(DType type, const Regs& storage, int count);
int storage_size(DType type, int count);

// Each hexadecimal digit of `selector`, lowest first, picks one of the two words' eight bytes.
Reg pick_bytes(Reg low, Reg high, Reg selector);

}  // namespace octile::nvptx
