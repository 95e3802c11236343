#include "octile/compiler/nvptx/butterfly.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

#include "octile/compiler/nvptx/access.h"

namespace octile::nvptx {

using namespace ir;

namespace {

// The elements of i32 tiles that follow from constants and indices alone.
class ConstantTiles {
 public:
  ConstantTiles(const Kernel& kernel, const Facts& facts) : kernel_(kernel), facts_(facts) {}

  // Row by row. Empty for any other value.
  const std::vector<int>& of(ValueId id) {
    if (!known_.contains(id)) known_.emplace(id, compute(id));
    return known_.at(id);
  }

 private:
  std::vector<int> compute(ValueId id) {
    const auto [element, shape] = kernel_.values[id];
    if (element != i32 || !facts_.is_positional(id)) return {};
    std::vector<int> numbers(shape.size(), static_cast<int>(facts_.constant(id).value_or(0)));
    if (facts_.constant(id)) return numbers;
    if (facts_.definition(id).as<Iota>()) {
      std::iota(numbers.begin(), numbers.end(), 0);
      return numbers;
    }
    const auto* op = facts_.definition(id).as<Elementwise>();
    if (op == nullptr) return {};
    std::vector<std::pair<const int*, Shape>> sources;
    for (const ValueId operand : op->operands) {
      if (of(operand).empty()) return {};
      sources.emplace_back(of(operand).data(), kernel_.values[operand].shape);
    }
    std::vector<std::int64_t> operands;
    for (int i = 0; i < shape.size(); ++i) {
      operands.clear();
      for (const auto& [source, own] : sources) {
        operands.push_back(source[i / shape.columns % own.rows * own.columns + i % own.columns]);
      }
      std::optional<std::int64_t> number = fold(op->function, operands);
      if (op->function == Function::broadcast) number = operands[0];
      if (op->function == Function::bit_xor) number = operands[0] ^ operands[1];
      if (!number) return {};
      numbers[i] = static_cast<int>(*number);
    }
    return numbers;
  }

  const Kernel& kernel_;
  const Facts& facts_;
  std::map<ValueId, std::vector<int>> known_;
};

// The bits of a thread's number that move it by some of the bits of `distance`.
int thread_bits_in(const RegisterLayout& layout, Coordinate distance) {
  int mask = 0;
  for (std::size_t bit = 0; bit < layout.thread_bits().size(); ++bit) {
    const auto [row, column] = layout.thread_bits()[bit];
    if ((row & distance.row) != 0 || (column & distance.column) != 0) mask |= 1 << bit;
  }
  return mask;
}

// What the thread `this thread ^ mask` holds.
Elements exchange(Threads& threads, DType type, const Elements& elements, int mask) {
  if (mask == 0) return elements;
  Regs words = to_words(type, elements);
  if (mask < kWarpSize) {
    for (Reg& word : words) word = threads.exchange(i32, word, mask);
  } else {
    const Reg always = threads.emitter().truth(true);
    const int pitch = 4 * kWarpSize * threads.warps(), count = static_cast<int>(words.size());
    const Reg scratch = threads.claim_scratch(count * pitch);
    for (int i = 0; i < count; ++i) {
      store_words({scratch + threads.index() * 4, i * pitch}, 4, {words[i]}, always);
    }
    threads.sync();
    for (int i = 0; i < count; ++i) {
      words[i] = load_words({scratch + (threads.index() ^ mask) * 4, i * pitch}, 4, always)[0];
    }
  }
  return from_words(type, words, static_cast<int>(elements.size()));
}

// `totals` has the sum of each run of `length` along `axis`, at the run's first register. This
// gives the sum of all that comes before each: pairs of runs are summed, and then parted again.
Tile sums_before(Threads& threads, const Tile& totals, int axis, int length) {
  Emitter& e = threads.emitter();
  const RegisterLayout& layout = *totals.layout;
  const Reg zero = totals.type == f32 ? e.real(-0.0) : e.integer(kind_of(totals.type), 0);
  if (length >= layout.shape()[axis]) {
    return make_tile(totals.type, totals.layout, Regs(layout.size(), zero));
  }

  const Coordinate step = axis == 0 ? Coordinate{length, 0} : Coordinate{0, length};
  const Shape pair = layout::run_along(axis, 2 * length);
  const int mask = thread_bits_in(layout, step);
  const Elements partners = exchange(threads, totals.type, totals.elements, mask);
  Tile pairs{totals.type, share(layout.thinned(pair))};
  for (const Coordinate offset : pairs.layout->registers()) {
    const Reg own = totals.elements[layout.find(offset)].reg;
    const int other = layout.find(mask != 0 ? offset : offset + step);
    pairs.elements.push_back({other < 0 ? own : own + partners[other].reg});
  }

  const Tile before_pairs = sums_before(threads, pairs, axis, 2 * length);
  Tile before{totals.type, totals.layout};
  for (const Coordinate offset : layout.registers()) {
    const Coordinate first = offset.start_of(pair);
    const Reg is_second = mask != 0 ? ~equal(threads.index() & mask, 0) : e.truth(offset != first);
    before.elements.push_back({before_pairs.elements[pairs.layout->find(first)].reg +
                               e.select(is_second, partners[layout.find(first)].reg, zero)});
  }
  return before;
}

}  // namespace

std::optional<Coordinate> butterfly_distance(const Kernel& kernel, const Facts& facts,
                                             const Gather& gather) {
  const Shape shape = kernel.values[gather.input].shape;
  if (shape != kernel.values[gather.places].shape || !std::has_single_bit<unsigned>(shape.size())) {
    return {};
  }
  ConstantTiles tiles(kernel, facts);
  const std::vector<int>& places = tiles.of(gather.places);
  if (places.empty() || places[0] < 0 || places[0] >= shape.size()) return {};
  for (int i = 0; i < shape.size(); ++i) {
    if (places[i] != (i ^ places[0])) return {};
  }
  return Coordinate{places[0] / shape.columns, places[0] % shape.columns};
}

Tile butterfly(Threads& threads, const Tile& tile, Coordinate distance) {
  const RegisterLayout& layout = *tile.layout;
  const int mask = thread_bits_in(layout, distance);
  const Coordinate within_thread = distance - layout.thread_offset(mask);
  const Elements partners = exchange(threads, tile.type, tile.elements, mask);
  Tile result{tile.type, tile.layout};
  for (const auto [row, column] : layout.registers()) {
    result.elements.push_back(
        partners[layout.find({row ^ within_thread.row, column ^ within_thread.column})]);
  }
  return result;
}

Tile butterfly_scan(Threads& threads, const Tile& tile, int axis) {
  Tile sums = sums_before(threads, tile, axis, 1);
  for (std::size_t i = 0; i < sums.elements.size(); ++i) {
    sums.elements[i].reg = sums.elements[i].reg + tile.elements[i].reg;
  }
  return sums;
}

}  // namespace octile::nvptx
