#include "octile/compiler/ir/builder.h"

#include <utility>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/ir/verifier.h"
#include "octile/compiler/ir/warnings.h"
#include "octile/compiler/support/error.h"

namespace octile::ir {
namespace {

Parameter tensor_parameter(Parameter::Kind kind, std::string name, DType element,
                           Builder::Extents extents, int alignment, Location where) {
  const bool is_short_row =
      extents.size() == 1 && extents[0] >= 0 && extents[0] * size_of(element) < alignment;
  if (is_short_row) alignment = size_of(element);
  return {std::move(name), kind, element, std::move(extents), alignment, where};
}

}  // namespace

Builder::Builder(std::string name, KernelOptions options, Location where)
    : kernel_{.name = std::move(name),
              .where = where,
              .warps = options.warps,
              .cluster = options.cluster,
              .occupancy = options.occupancy,
              .block_scaled_mma = options.block_scaled_mma,
              .stages = options.stages} {}

Builder::Builder(const Kernel& original) : kernel_(original) { kernel_.body.clear(); }

Kernel Builder::finish() {
  verify(kernel());
  warn_of_likely_mistakes(kernel_);
  is_finished_ = true;
  Kernel finished = std::move(kernel_);
  kernel_ = {.name = finished.name, .where = finished.where};
  return finished;
}

void Builder::require_unfinished() const {
  if (!is_finished_) return;
  reject_at(kernel_, kernel_.where, "its Builder is used after finish(), which gave the kernel up");
}

const Kernel& Builder::kernel() const {
  require_unfinished();
  return kernel_;
}

Region& Builder::region() {
  require_unfinished();
  return scope_ != nullptr ? scope_->body : kernel_.body;
}

void Builder::append(Operation operation) { region().push_back(std::move(operation)); }

void Builder::append(Instruction instruction, Location where) {
  region().push_back({std::move(instruction), kNone, where});
}

Value Builder::append(Instruction instruction, Type result, Location where) {
  const Value value = new_value(result);
  region().push_back({std::move(instruction), value.id(), where});
  return value;
}

ValueId Builder::own(Value value, Location where) const {
  if (value.id() == kNone) reject_at(kernel_, where, "a value is used before it is assigned");
  if (&value.builder() != this) reject_at(kernel_, where, "a value belongs to another kernel");
  return value.id();
}

ParameterId Builder::declare(Parameter parameter) {
  require_unfinished();
  kernel_.parameters.push_back(std::move(parameter));
  return static_cast<ParameterId>(kernel_.parameters.size()) - 1;
}

Value Builder::new_value(Type type) {
  kernel_.values.push_back(type);
  return {*this, static_cast<ValueId>(kernel_.values.size()) - 1};
}

Region Builder::capture(const Body& body, bool repeats) {
  Scope scope{.repeats = repeats,
              .first_value = static_cast<ValueId>(kernel_.values.size()),
              .outer = scope_};
  scope_ = &scope;
  try {
    if (body) body();
  } catch (...) {
    scope_ = scope.outer;
    throw;
  }
  scope_ = scope.outer;
  return std::move(scope.body);
}

Global Builder::input(std::string name, DType element, Extents extents, int alignment,
                      Location where) {
  return {*this, declare(tensor_parameter(Parameter::Kind::input, std::move(name), element,
                                          std::move(extents), alignment, where))};
}

Global Builder::output(std::string name, DType element, Extents extents, int alignment,
                       Location where) {
  return {*this, declare(tensor_parameter(Parameter::Kind::output, std::move(name), element,
                                          std::move(extents), alignment, where))};
}

Global Builder::inout(std::string name, DType element, Extents extents, int alignment,
                      Location where) {
  return {*this, declare(tensor_parameter(Parameter::Kind::inout, std::move(name), element,
                                          std::move(extents), alignment, where))};
}

Value Builder::scalar(std::string name, DType element, Location where) {
  const ParameterId id = declare({std::move(name), Parameter::Kind::scalar, element, {}, 0, where});
  return append(ScalarArgument{id}, {element}, where);
}

void Builder::grid(const Operand& x, const Operand& y, const Operand& z) {
  kernel_.grid = {x.resolve(*this, i32).id(), y.resolve(*this, i32).id(),
                  z.resolve(*this, i32).id()};
}

Value Builder::program_id(int axis, Location where) {
  return append(Query{Query::Kind::program_id, axis}, {i32}, where);
}

Value Builder::program_count(int axis, Location where) {
  return append(Query{Query::Kind::program_count, axis}, {i32}, where);
}

Value Builder::cluster_rank(Location where) {
  return append(Query{Query::Kind::cluster_rank}, {i32}, where);
}

Value Builder::full(Type type, const Operand& number) {
  return broadcast({number.resolve(*this, type.element), number.where()}, type.shape);
}

Value Builder::row_indices(int rows, Location where) {
  return append(Iota{}, {i32, {rows, 1}}, where);
}

Value Builder::column_indices(int columns, Location where) {
  return append(Iota{}, {i32, {1, columns}}, where);
}

Variable Builder::variable(const Operand& initial) {
  const Value value = initial.resolve(*this);
  const Variable variable = undefined_variable(value.type(), initial.where());
  std::get<Declare>(region().back().instruction).initial = value.id();
  return variable;
}

Variable Builder::undefined_variable(Type type, Location where) {
  const auto id = static_cast<VariableId>(kernel_.variables.size());
  kernel_.variables.push_back(type);
  append(Declare{id}, where);
  return {*this, id};
}

void Builder::loop(const Operand& begin, const Operand& end, const Operand& step,
                   const std::function<void(Value)>& body) {
  const Value index = new_value({i32});
  For loop{index.id(), begin.resolve(*this, i32).id(), end.resolve(*this, i32).id(),
           step.resolve(*this, i32).id()};
  loop.body = capture([&] { body(index); }, /*repeats=*/true);
  append(std::move(loop), begin.where());
}

void Builder::loop_while(const std::function<Value()>& condition, const Body& body,
                         Location where) {
  const Variable goes_on = variable({condition(), where});
  const auto turn = [&] {
    body();
    goes_on.set({condition(), where});
  };
  append(While{goes_on.id(), capture(turn, /*repeats=*/true)}, where);
}

void Builder::when(const Operand& condition, const Body& then, const Body& otherwise) {
  append(If{condition.resolve(*this).id(), capture(then), capture(otherwise)}, condition.where());
}

void Builder::fence(Location where) { append(Fence{}, where); }

void Builder::print(std::string label, const Operand& value) {
  append(Print{std::move(label), value.resolve(*this).id()}, value.where());
}

void Builder::check(const Operand& condition, std::string message) {
  append(Assert{condition.resolve(*this).id(), std::move(message)}, condition.where());
}

void Builder::role(std::string name, RoleOptions options,
                   const std::function<void(Value copy)>& body, Location where) {
  Region inner = capture([&] { body(append(Query{Query::Kind::role_copy}, {i32}, where)); });
  append(Role{std::move(name), options.warps, options.copies, options.registers, std::move(inner)},
         where);
}

Shared Builder::shared(std::string name, Type tile, int stages, Location where) {
  require_unfinished();
  kernel_.buffers.push_back({std::move(name), tile, stages, where});
  return {*this, static_cast<BufferId>(kernel_.buffers.size()) - 1};
}

Barriers Builder::barriers(std::string name, int count, int arrivals, Location where) {
  require_unfinished();
  kernel_.barriers.push_back({std::move(name), count, arrivals, where});
  return {*this, static_cast<BarrierId>(kernel_.barriers.size()) - 1};
}

void Builder::sync(Location where) { append(Sync{}, where); }

void Builder::fence_async(Location where) { append(FenceAsync{}, where); }

void Builder::arrive(BarrierSlot barrier, int bytes, Location where) {
  append(Arrive{barrier, bytes}, where);
}

void Builder::arrive_in_cluster(BarrierSlot barrier, Location where) {
  append(Arrive{.barrier = barrier, .whole_cluster = true}, where);
}

void Builder::wait(BarrierSlot barrier, const Operand& parity) {
  append(Wait{barrier, parity.resolve(*this, i32).id()}, parity.where());
}

void Builder::async_load(const Global& source, const Index& at, const SharedTile& destination,
                         Location where) {
  append(AsyncLoad{source.access(at), destination.view()}, where);
}

void Builder::async_commit(Location where) { append(AsyncCommit{}, where); }

void Builder::async_wait(int pending, Location where) { append(AsyncWait{pending}, where); }

void Builder::bulk_load(const Global& source, const Index& at, const SharedTile& destination,
                        BarrierSlot barrier, bool multicast, Location where) {
  append(BulkLoad{source.access(at), destination.view(), barrier, multicast}, where);
}

void Builder::bulk_prefetch(const Global& source, const Index& at, const SharedTile& like,
                            Location where) {
  append(BulkPrefetch{source.access(at), like.view()}, where);
}

void Builder::bulk_store(const SharedTile& source, const Global& destination, const Index& at,
                         bool add, Location where) {
  append(BulkStore{source.view(), destination.access(at), add}, where);
}

void Builder::bulk_store_wait(int pending, Location where) {
  append(BulkStoreWait{pending}, where);
}

void Builder::mma(const Variable& accumulator, const SharedTile& a, const SharedTile& b,
                  const Operand& accumulate) {
  append(Mma{accumulator.id(), a.view(), b.view(), accumulate.resolve(*this).id()},
         accumulate.where());
}

void Builder::mma(const Variable& accumulator, Value a, const SharedTile& b,
                  const Operand& accumulate) {
  append(
      Mma{accumulator.id(), own(a, accumulate.where()), b.view(), accumulate.resolve(*this).id()},
      accumulate.where());
}

void Builder::sparse_mma(const Variable& accumulator, const SharedTile& a,
                         const SharedTile& positions, const SharedTile& b,
                         const Operand& accumulate) {
  append(
      Mma{accumulator.id(), a.view(), b.view(), accumulate.resolve(*this).id(), positions.view()},
      accumulate.where());
}

void Builder::mma_wait(int pending, Location where) { append(MmaWait{pending}, where); }

}  // namespace octile::ir
