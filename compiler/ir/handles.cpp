// The members of builder.h's handles.
#include <algorithm>
#include <utility>

#include "octile/compiler/ir/builder.h"
#include "octile/compiler/ir/functions.h"
#include "octile/compiler/ir/type_rules.h"
#include "octile/compiler/ir/verifier.h"
#include "octile/compiler/support/error.h"

namespace octile::ir {
namespace {

// A scalar that is stored through tile indices goes to each of them.
Value spread_over(const Access& access, Value value, Location where) {
  Shape shape = value.shape();
  if (!shape.is_scalar()) return value;
  std::vector<ValueId> selectors = access.indices;
  if (access.mask != kNone) selectors.push_back(access.mask);
  for (const ValueId id : selectors) {
    const Shape other = Value(value.builder(), id).shape();
    shape = {std::max(shape.rows, other.rows), std::max(shape.columns, other.columns)};
  }
  return broadcast({value, where}, shape);
}

Value tile_for(const Global& tensor, const Access& access, const Operand& value) {
  return spread_over(access, value.resolve(tensor.builder(), tensor.element()), value.where());
}

}  // namespace

Builder& Value::builder() const {
  require(builder_ != nullptr, "a value is used before it is assigned");
  return *builder_;
}

Type Value::type() const { return builder().kernel().values.at(id_); }

Operand::Operand(const Variable& variable, Location where)
    : value_(variable.get(where)), where_(where) {}

Value Operand::resolve(Builder& builder, std::optional<DType> type) const {
  if (value_) return {builder, builder.own(*value_, where_)};
  const DType element = type.value_or(literal_type_);
  // No constant is narrow, so a narrow number is the cast of a wide one.
  if (is_narrow_float(element)) return cast(element, {resolve(builder, f32), where_});
  if (element == f32) return builder.append(Constant{.real = literal_.real}, {f32}, where_);
  if (literal_type_ == f32 || !holds(element, literal_.integer)) {
    reject_at(builder.kernel(), where_,
              fmt::format("the number {} is no {}; cast the other operand", literal_.real,
                          name_of(element)));
  }
  if (is_narrow(element)) return cast(element, {resolve(builder, i32), where_});
  return builder.append(Constant{.integer = literal_.integer}, {element}, where_);
}

Type Variable::type() const { return builder_->kernel().variables.at(id_); }

Value Variable::get(Location where) const { return builder_->append(Read{id_}, type(), where); }

void Variable::set(const Operand& value) const {
  const Value fitted =
      broadcast({value.resolve(*builder_, type().element), value.where()}, type().shape);
  builder_->append(Write{id_, fitted.id()}, value.where());
}

DType Global::element() const { return builder_->kernel().parameters.at(id_).element; }

std::string Global::name() const { return builder_->kernel().parameters.at(id_).name; }

Access Global::access(const Index& at) const {
  Access access{.tensor = id_,
                .mask = mask_ ? mask_->id() : kNone,
                .in_bounds = in_bounds_,
                .is_invariant = is_invariant_,
                .evict_first = evict_first_};
  access.in_bounds |= builder_->kernel().parameters.at(id_).is_pointer();
  for (const Operand& index : at) access.indices.push_back(index.resolve(*builder_, i32).id());
  return access;
}

Value Global::load(const Index& at, Shape shape, Location where) const {
  return builder_->append(Load{access(at)}, {element(), shape}, where);
}

void Global::prefetch(const Index& at, Shape shape, Location where) const {
  builder_->append(Prefetch{access(at), shape}, where);
}

void Global::store(const Index& at, const Operand& value) const {
  const Access place = access(at);
  const Value tile = tile_for(*this, place, value);
  builder_->append(Store{place, tile.id()}, value.where());
}

void Global::atomic(Combiner combiner, const Index& at, const Operand& value) const {
  const Access place = access(at);
  const Value tile = tile_for(*this, place, value);
  builder_->append(Atomic{combiner, place, tile.id()}, value.where());
}

Value Global::fetch(Combiner combiner, const Index& at, const Operand& value) const {
  const Access place = access(at);
  const Value tile = tile_for(*this, place, value);
  return builder_->append(Atomic{combiner, place, tile.id()}, tile.type(), value.where());
}

Value Global::fetch_add(const Index& at, const Operand& value) const {
  return fetch(Combiner::add, at, value);
}

Value Global::compare_exchange(const Index& at, const Operand& expected,
                               const Operand& value) const {
  const Access place = access(at);
  const Value tile = tile_for(*this, place, value);
  const Value old =
      broadcast({expected.resolve(*builder_, element()), value.where()}, tile.shape());
  return builder_->append(Atomic{Combiner::exchange, place, tile.id(), old.id()}, tile.type(),
                          value.where());
}

Global Global::masked(Value mask) const {
  Global narrower = *this;
  narrower.mask_ = mask_ ? *mask_ & mask : Operand(mask).resolve(*builder_);
  return narrower;
}

Global Global::in_bounds() const {
  Global trusted = *this;
  trusted.in_bounds_ = true;
  return trusted;
}

Global Global::invariant() const {
  Global settled = *this;
  settled.is_invariant_ = true;
  return settled;
}

Global Global::evict_first() const {
  Global streamed = *this;
  streamed.evict_first_ = true;
  return streamed;
}

Value Global::extent(int axis, Location where) const {
  return builder_->append(Extent{id_, axis}, {i32}, where);
}

DType SharedTile::element() const {
  return builder_->kernel().buffers.at(view_.buffer).tile.element;
}

SharedTile SharedTile::narrowed(int axis, const Operand& first, int count) const {
  if (count < 1 || count > shape()[axis]) {
    reject_at(builder_->kernel(), first.where(),
              fmt::format("a {} view has no room for {} {}", to_string(shape()), count,
                          axis == 0 ? "rows" : "columns"));
  }
  const int stored_axis = view_.transposed ? 1 - axis : axis;
  SharedView view = view_;
  ValueId& origin = stored_axis == 0 ? view.row : view.column;
  origin = (first + Value(*builder_, origin)).id();
  view.stored[stored_axis] = count;
  return {*builder_, view};
}

SharedTile SharedTile::rows(const Operand& first, int count) const {
  return narrowed(0, first, count);
}

SharedTile SharedTile::columns(const Operand& first, int count) const {
  return narrowed(1, first, count);
}

SharedTile SharedTile::transposed() const {
  SharedView view = view_;
  view.transposed = !view.transposed;
  return {*builder_, view};
}

Value SharedTile::load(Location where) const {
  return builder_->append(SharedLoad{view_}, {element(), shape()}, where);
}

void SharedTile::store(const Operand& value) const {
  const Value fitted = broadcast({value.resolve(*builder_, element()), value.where()}, shape());
  builder_->append(SharedStore{view_, fitted.id()}, value.where());
}

SharedTile Shared::operator[](const Operand& stage) const {
  const ValueId zero = builder_->constant({0, stage.where()}).id();
  const Shape shape = builder_->kernel().buffers.at(id_).tile.shape;
  return {*builder_, {id_, stage.resolve(*builder_, i32).id(), zero, zero, shape}};
}

BarrierSlot Barriers::operator[](const Operand& index) const {
  return {id_, index.resolve(*builder_, i32).id()};
}

}  // namespace octile::ir
