#include "octile/compiler/nvptx/pointer_access.h"

#include <algorithm>

#include "octile/compiler/nvptx/elementwise.h"
#include "octile/compiler/nvptx/global_memory.h"
#include "octile/compiler/support/arithmetic.h"

namespace octile::nvptx {

using namespace ir;
using layout::run_along;

PointerAccess::PointerAccess(const Threads& threads, Values& values, const Access& access,
                             Reg pointer)
    : threads_(threads),
      values_(values),
      access_(access),
      pointer_(pointer),
      element_(threads.kernel().parameters[access.tensor].element),
      axis_(values.contiguity().memory_axis(access)) {}

Tile PointerAccess::load(const LayoutPointer& layout) {
  Tile tile{element_, layout, Elements(layout->size())};
  for (const auto& [registers, address, is_wanted] : vectors(layout)) {
    const auto count = static_cast<int>(registers.size());
    const Elements loaded =
        from_words(element_, load_words(address, count * size_of(element_), is_wanted), count);
    for (int i = 0; i < count; ++i) tile.elements[registers[i]] = loaded[i];
  }
  return tile;
}

void PointerAccess::store(const Tile& tile) {
  const Reg owns = threads_.owns(*tile.layout);
  for (const auto& [registers, address, is_wanted] : vectors(tile.layout)) {
    store_words(address, static_cast<int>(registers.size()) * size_of(element_),
                to_words(element_, tile.pick(registers)), owns & is_wanted);
  }
}

void PointerAccess::add(const Tile& tile) {
  const Reg owns = threads_.owns(*tile.layout);
  for (const auto& [registers, address, is_wanted] : vectors(tile.layout)) {
    add_vector(element_, address, tile.pick(registers), owns & is_wanted);
  }
}

void PointerAccess::copy_to(const Window& window) {
  const LayoutPointer layout =
      share(RegisterLayout::of_copy({element_, window.shape}, threads_.warps()));
  const std::vector<Vector> all = vectors(layout);
  if (axis_ != 1 || !can_copy_async(threads_, window, static_cast<int>(all[0].registers.size()))) {
    return store_shared(threads_, window, load(layout));
  }
  Emitter& e = threads_.emitter();
  const WindowCursor cursor(window, threads_.position(*layout));
  for (const auto& [registers, address, is_wanted] : all) {
    const Coordinate offset = layout->registers()[registers[0]];
    copy_async(cursor.at(offset), address, e.select(is_wanted, e.word(kCopyBytes), e.word(0)),
               threads_.holds(*layout, offset));
  }
}

void PointerAccess::hoist(Shape shape) {
  const LayoutPointer layout = share(RegisterLayout::of_copy({element_, shape}, threads_.warps()));
  std::vector<ValueId> terms;
  collect_terms(access_.indices[0], terms);
  for (const ValueId term : terms)
    values_.hoist(term, share(layout->thinned(run_of(term, vector_length(shape)))));
}

LayoutPointer PointerAccess::layout_to_store(Shape shape, const LayoutPointer& own) const {
  const int length = vector_length(shape);
  if (own && is_coalesced(axis_ == 0 ? own->transposed() : *own, element_, length)) return own;
  return share(RegisterLayout::blocked_along(axis_, shape, threads_.warps(), length));
}

std::optional<Owners> PointerAccess::owners(const RegisterLayout& layout) const {
  if (layout.shape()[1 - axis_] != 1) return {};
  Owners owners;
  for (const Coordinate step : layout.thread_bits()) {
    if (step == Coordinate{}) return {};
    owners.steps.push_back(step[axis_]);
  }
  // To move the stretch by a multiple of this changes no element's thread.
  const int period = 2 * std::ranges::max(owners.steps);
  std::vector<ValueId> terms;
  collect_terms(access_.indices[0], terms);
  int stretches = 0;
  for (const ValueId term : terms) {
    const AxisInfo& runs = values_.contiguity().along(term, axis_);
    if (!threads_.kernel().values[term].shape.is_scalar()) {
      if (runs.aligned() < period) return {};
      ++stretches;
    } else if (runs.divisor < period) {
      owners.origin.push_back(term);
    }
  }
  return stretches == 1 ? std::optional(owners) : std::nullopt;
}

std::vector<PointerAccess::Vector> PointerAccess::vectors(const LayoutPointer& layout) {
  Emitter& e = threads_.emitter();
  const int size = size_of(element_);
  std::vector<Vector> all;
  for (std::vector<int>& registers :
       (axis_ == 0 ? layout->transposed() : *layout).longest_runs(vector_length(layout->shape()))) {
    const Reg holds = threads_.holds(*layout, layout->registers()[registers[0]]);
    all.push_back({std::move(registers), {pointer_}, holds});
  }

  // What most vectors share is added first, so that it is computed once.
  const std::vector<Type>& types = threads_.kernel().values;
  std::vector<ValueId> terms;
  collect_terms(access_.indices[0], terms);
  std::ranges::sort(terms, {}, [&](ValueId id) {
    return std::tuple(types[id].shape[1 - axis_], types[id].shape[axis_], id);
  });
  for (const ValueId term : terms) {
    // Within a contiguous run, addresses differ by a constant, which the instruction holds.
    const Shape run = run_of(term, static_cast<int>(all[0].registers.size()));
    const Tile starts = values_.in(term, share(layout->thinned(run)));
    for (Vector& vector : all) {
      const Coordinate offset = layout->registers()[vector.registers[0]];
      const Coordinate start = offset.start_of(run);
      Address& address = vector.address;
      address.base =
          address.base + e.convert(element_at(starts, start).reg, Kind::wide, true) * size;
      if (types[term].shape[axis_] > 1) address.offset += (offset - start)[axis_] * size;
    }
  }

  if (access_.mask == kNone) return all;
  const Shape run = run_along(axis_, static_cast<int>(all[0].registers.size()));
  const Tile mask = values_.in(access_.mask, share(layout->thinned(run)));
  for (Vector& vector : all) {
    vector.is_wanted =
        vector.is_wanted & element_at(mask, layout->registers()[vector.registers[0]]).reg;
  }
  return all;
}

Shape PointerAccess::run_of(ValueId term, int vector) const {
  const AxisInfo& runs = values_.contiguity().along(term, axis_);
  const bool is_wide = threads_.kernel().values[term].element == i64;
  return run_along(axis_, std::max(is_wide ? runs.contiguous : runs.aligned(), vector));
}

int PointerAccess::vector_length(Shape shape) const {
  return power_of_two_factor(shape[axis_], values_.contiguity().vector_length(access_, axis_));
}

// Takes apart sums of 64 bits, which wrap as addresses do, wherever that leaves a smaller tile.
void PointerAccess::collect_terms(ValueId id, std::vector<ValueId>& terms) const {
  const std::vector<Type>& types = threads_.kernel().values;
  const auto* op = values_.facts().definition(id).as<Elementwise>();
  const auto is_smaller = [&](ValueId operand) { return types[operand].shape != types[id].shape; };
  const bool splits = op != nullptr && std::ranges::any_of(op->operands, is_smaller) &&
                      (op->function == Function::broadcast ||
                       (op->function == Function::add && types[id].element == i64));
  if (!splits) return terms.push_back(id);
  for (const ValueId operand : op->operands) collect_terms(operand, terms);
}

}  // namespace octile::nvptx
