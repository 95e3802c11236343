#include "octile/compiler/nvptx/peepholes.h"

#include <fmt/core.h>

#include <algorithm>

#include "octile/compiler/nvptx/elementwise.h"

namespace octile::nvptx {

using namespace ir;

namespace {

class Peepholes {
 public:
  Peepholes(Values& values, const Threads& threads, ValueId id, const LayoutPointer& layout)
      : values_(values),
        threads_(threads),
        e_(threads.emitter()),
        id_(id),
        op_(*values.facts().definition(id).as<Elementwise>()),
        type_(threads.kernel().values[id].element),
        layout_(layout) {}

  std::optional<Tile> match() {
    if (op_.function == Function::cast)
      return type_ == u8 || type_ == u16 ? compute_lanes() : compute_pairs();
    if (op_.function == Function::reciprocal) return invert_normal_numbers();
    // The shipped winners were timed without the rest.
    if (!has_pointers(threads_.kernel())) return {};
    switch (op_.function) {
      case Function::less:
      case Function::less_equal: return compare_once_a_run();
      case Function::select: return select_words();
      default: return {};
    }
  }

 private:
  // A mask that is constant in runs takes one predicate for each.
  std::optional<Tile> compare_once_a_run() {
    const Contiguity& runs = values_.contiguity();
    const Shape block = {runs.along(id_, 0).constant, runs.along(id_, 1).constant};
    const LayoutPointer thinned = share(layout_->thinned(block));
    if (thinned->size() == layout_->size() || !values_.facts().is_positional(id_)) return {};
    const Tile starts = values_.in(id_, thinned);
    Tile mask{boolean, layout_};
    for (const Coordinate offset : layout_->registers()) {
      mask.elements.push_back(element_at(starts, offset.start_of(block)));
    }
    return mask;
  }

  // A sum or product of two 16-bit floats rounds to the same number by way of f32 as directly, and
  // the hardware does two at once.
  std::optional<Tile> compute_pairs() {
    if (type_ != f16 && (type_ != bf16 || !threads_.target().has_bf16_mma())) return {};
    const Elementwise* wide =
        made_by(op_.operands[0], {Function::add, Function::sub, Function::mul});
    if (wide == nullptr) return {};
    std::vector<ValueId> narrow;
    for (const ValueId operand : wide->operands) {
      const Elementwise* cast = made_by(operand, {Function::cast});
      if (cast == nullptr || threads_.kernel().values[cast->operands[0]].element != type_)
        return {};
      narrow.push_back(cast->operands[0]);
    }

    const std::int64_t ones = type_ == f16 ? 0x3c00'3c00 : 0x3f80'3f80, signs = 0x8000'8000;
    const Regs a = words_of(narrow[0]), b = words_of(narrow[1]);
    Regs words;
    for (std::size_t i = 0; i < a.size(); ++i) {
      const Reg sign = e_.word(wide->function == Function::sub ? ones | signs : ones);
      words.push_back(e_.compute(fmt::format("fma.rn.{}x2 $0, $1, $2, $3;", name_of(type_)),
                                 Kind::word,
                                 wide->function == Function::mul ? Regs{a[i], b[i], e_.word(signs)}
                                                                 : Regs{b[i], sign, a[i]}));
    }
    return tile_of(words);
  }

  // Bitwise operations that start and end in one unsigned narrow type work on whole words (SWAR).
  std::optional<Tile> compute_lanes() {
    constexpr int kDeepest = 6;
    const std::optional<Lanes> lanes = lanes_of(op_.operands[0], kDeepest);
    return lanes ? std::optional(tile_of(lanes->words)) : std::nullopt;
  }

  // The low bits of each element of an i32 tile, packed as the result's are.
  struct Lanes {
    Regs words;
    bool is_whole;  // all its other bits are zero
  };

  std::optional<Lanes> lanes_of(ValueId id, int depth) {
    const std::int64_t lane = (1 << bits_of(type_)) - 1;
    const auto in_each = [&](std::int64_t bits) {
      return e_.word(0xffff'ffff / lane * (bits & lane));
    };
    if (const std::optional<std::int64_t> number = values_.facts().constant(id))
      return Lanes{Regs(storage_size(type_, layout_->size()), in_each(*number)),
                   (*number & ~lane) == 0};

    using enum Function;
    const Elementwise* op = made_by(id, {cast, bit_and, bit_or, bit_xor, shift_left, shift_right});
    if (op == nullptr || depth == 0) return {};
    if (op->function == cast) {
      if (threads_.kernel().values[op->operands[0]].element != type_) return {};
      return Lanes{words_of(op->operands[0]), true};
    }
    std::optional<Lanes> a = lanes_of(op->operands[0], depth - 1);
    if (!a) return {};
    if (op->function == shift_left || op->function == shift_right) {
      const bool is_left = op->function == shift_left;
      const std::int64_t by = values_.facts().constant(op->operands[1]).value_or(-1);
      if (by < 0 || by >= bits_of(type_) || !(is_left || a->is_whole)) return {};
      for (Reg& word : a->words)
        word = is_left ? word << by & in_each(lane << by) : word >> by & in_each(lane >> by);
      return Lanes{a->words, !is_left};
    }
    const std::optional<Lanes> b = lanes_of(op->operands[1], depth - 1);
    if (!b) return {};
    std::ranges::transform(a->words, b->words, a->words.begin(), [&](Reg x, Reg y) {
      return op->function == bit_and ? x & y : (op->function == bit_or ? x | y : x ^ y);
    });
    return Lanes{a->words,
                 op->function == bit_and ? a->is_whole || b->is_whole : a->is_whole && b->is_whole};
  }

  // Narrow elements stay in their words, if all in a word make the same choice.
  std::optional<Tile> select_words() {
    if (!is_narrow(type_)) return {};
    const Elements conditions = elements_of(op_.operands[0]);
    const std::size_t lanes = 4 / size_of(type_);
    for (std::size_t i = 0; i < conditions.size(); ++i) {
      if (!conditions[i].reg.is(conditions[i - i % lanes].reg)) return {};
    }
    Regs words = words_of(op_.operands[1]);
    const Regs otherwise = words_of(op_.operands[2]);
    for (std::size_t i = 0; i < words.size(); ++i) {
      words[i] = e_.select(conditions[i * lanes].reg, words[i], otherwise[i]);
    }
    return tile_of(words);
  }

  // As in a sigmoid. x + 1 is never subnormal, so the hardware need not scale it. A result that
  // would be subnormal becomes zero, as one of exp2 does.
  std::optional<Tile> invert_normal_numbers() {
    const Elementwise* sum = made_by(op_.operands[0], {Function::add});
    const auto is_one = [&](ValueId id) {
      const auto* constant = values_.facts().definition(id).as<Constant>();
      return constant != nullptr && constant->real == 1;
    };
    if (sum == nullptr || std::ranges::none_of(sum->operands, is_one)) return {};
    Tile tile{f32, layout_, elements_of(op_.operands[0])};
    for (Element& x : tile.elements) {
      x.reg = e_.compute("rcp.approx.ftz.f32 $0, $1;", Kind::real, {x.reg});
    }
    return tile;
  }

  const Elementwise* made_by(ValueId id, std::initializer_list<Function> functions) const {
    const auto* op = values_.facts().definition(id).as<Elementwise>();
    return op != nullptr && std::ranges::count(functions, op->function) > 0 ? op : nullptr;
  }

  // Of an operand, one for each of the result's.
  Elements elements_of(ValueId id) {
    const Tile tile = values_.in(id, layout_);
    Elements elements;
    for (const Coordinate offset : layout_->registers())
      elements.push_back(element_at(tile, offset));
    return elements;
  }
  Regs words_of(ValueId id) { return to_words(type_, elements_of(id)); }
  Tile tile_of(const Regs& words) const {
    return {type_, layout_, from_words(type_, words, layout_->size())};
  }

  Values& values_;
  const Threads& threads_;
  Emitter& e_;
  ValueId id_;
  const Elementwise& op_;
  DType type_;
  const LayoutPointer& layout_;
};

}  // namespace

std::optional<Tile> apply_peephole(Values& values, const Threads& threads, ValueId id,
                                   const LayoutPointer& layout) {
  return Peepholes(values, threads, id, layout).match();
}

}  // namespace octile::nvptx
