#include "octile/compiler/nvptx/values.h"

#include <algorithm>

#include "octile/compiler/nvptx/collectives.h"
#include "octile/compiler/nvptx/elementwise.h"
#include "octile/compiler/nvptx/peepholes.h"

namespace octile::nvptx {

using namespace ir;

namespace {

// The axis along which an iota counts.
int iota_axis(Shape shape) { return shape.rows > 1 ? 0 : 1; }

}  // namespace

Values::Values(const Kernel& kernel, const Facts& facts, const Contiguity& contiguity,
               Threads& threads)
    : kernel_(kernel),
      facts_(facts),
      contiguity_(contiguity),
      threads_(threads),
      scalar_layout_(share(RegisterLayout::scalar(threads.warps()))),
      copies_(kernel.values.size()) {}

void Values::define(ValueId id, Tile tile) {
  copies_[id].push_back(std::move(tile));
  history_.push_back(id);
}

void Values::define(ValueId id, Reg scalar) {
  define(id, Tile{kernel_.values[id].element, scalar_layout_, {{scalar}}});
}

LayoutPointer Values::blocked(const Type& type) const {
  return share(
      RegisterLayout::blocked(type.shape, threads_.warps(), layout::widest_vector(type.element)));
}

Tile Values::in(ValueId id, const LayoutPointer& layout) {
  const Shape shape = kernel_.values[id].shape;
  if (shape.is_scalar()) return copies_[id].front();
  const LayoutPointer wanted = shape == layout->shape() ? layout : share(layout->collapsed(shape));
  for (const Tile& copy : copies_[id]) {
    if (copy.layout == wanted || *copy.layout == *wanted) return copy;
  }
  define(id, facts_.is_positional(id) ? compute_positional(id, wanted)
                                      : relayout(threads_, copies_[id].front(), wanted));
  return copies_[id].back();
}

Tile Values::anywhere(ValueId id) {
  return facts_.is_positional(id) ? in(id, blocked(kernel_.values[id])) : copies_[id].front();
}

Tile Values::evaluate(ValueId id, const LayoutPointer& layout) {
  const Elementwise& op = *facts_.definition(id).as<Elementwise>();
  if (!kernel_.values[id].shape.is_scalar()) {
    if (std::optional<Tile> tile = apply_peephole(*this, threads_, id, layout))
      return std::move(*tile);
  }
  if (std::optional<Tile> comparison = compare_with_iota(op, layout)) return std::move(*comparison);
  std::vector<Tile> operands;
  operands.reserve(op.operands.size());
  for (const ValueId operand : op.operands) operands.push_back(in(operand, layout));
  return lower_elementwise(op.function, operands, kernel_.values[id].element, layout,
                           threads_.target());
}

// A mask moves the thread's position to the other side, so that each element compares against a
// constant and needs no register for its index. The clamp keeps that subtraction from wrapping.
std::optional<Tile> Values::compare_with_iota(const Elementwise& op, const LayoutPointer& layout) {
  if (op.function != Function::less && op.function != Function::less_equal) return {};
  for (const int side : {0, 1}) {
    const Shape shape = kernel_.values[op.operands[side]].shape;
    const int axis = iota_axis(shape);
    const bool other_is_narrow = kernel_.values[op.operands[1 - side]].shape[axis] == 1;
    if (!facts_.definition(op.operands[side]).as<Iota>() || shape.is_scalar() || !other_is_narrow) {
      continue;
    }
    Emitter& e = threads_.emitter();
    const Tile other = in(op.operands[1 - side], layout);
    const Reg position = threads_.position(*layout)[axis];
    const Binary test = op.function == Function::less ? Binary::less : Binary::less_equal;
    Tile result{boolean, layout};
    for (const Coordinate offset : layout->registers()) {
      const Reg bound = apply(Binary::max, element_at(other, offset).reg, -1) - position;
      const Reg index = e.word(offset[axis]);
      result.elements.push_back(
          {side == 0 ? apply(test, index, bound) : apply(test, bound, index)});
    }
    return result;
  }
  return {};
}

Tile Values::compute_positional(ValueId id, const LayoutPointer& layout) {
  const Operation& operation = facts_.definition(id);
  if (operation.as<Elementwise>()) return evaluate(id, layout);
  if (const auto* op = operation.as<Transpose>()) {
    const Tile input = in(op->input, share(layout->transposed()));
    return {input.type, layout, input.elements};
  }
  const int axis = iota_axis(layout->shape());
  const Reg position = threads_.position(*layout)[axis];
  Tile iota{i32, layout};
  for (const Coordinate offset : layout->registers())
    iota.elements.push_back({position + offset[axis]});
  return iota;
}

bool Values::is_available(ValueId id, Visited& visited) const {
  if (!copies_[id].empty() || !visited.insert(id).second) return true;
  return facts_.is_positional(id) && !kernel_.values[id].shape.is_scalar() &&
         std::ranges::all_of(operands_of(facts_.definition(id)),
                             [&](ValueId operand) { return is_available(operand, visited); });
}

bool Values::is_costly(ValueId id, Visited& visited) const {
  if (kernel_.values[id].shape.is_scalar() || !visited.insert(id).second) return false;
  const auto* op = facts_.definition(id).as<Elementwise>();
  return !facts_.is_positional(id) ||
         (op != nullptr && (op->function == Function::div || op->function == Function::rem)) ||
         std::ranges::any_of(operands_of(facts_.definition(id)),
                             [&](ValueId operand) { return is_costly(operand, visited); });
}

void Values::hoist(ValueId id, const LayoutPointer& layout) {
  Visited visited;
  hoist(id, layout, visited);
}

void Values::hoist(ValueId id, const LayoutPointer& layout, Visited& visited) {
  if (Visited cheap; !visited.insert(id).second || !is_costly(id, cheap)) return;
  const Operation& definition = facts_.definition(id);
  if (Visited available; is_available(id, available)) {
    in(id, layout);
  } else if (const auto* op = definition.as<Transpose>()) {
    hoist(op->input, share(layout->transposed()), visited);
  } else if (definition.as<Elementwise>()) {
    for (const ValueId operand : operands_of(definition)) hoist(operand, layout, visited);
  }
}

void Values::in_scope(const Emitter::Body& body) {
  const std::size_t known = history_.size();
  body();
  for (; history_.size() > known; history_.pop_back()) copies_[history_.back()].pop_back();
}

}  // namespace octile::nvptx
