#include "octile/compiler/ir/kernel.h"

#include "octile/compiler/support/overloaded.h"

namespace octile::ir {

void walk(const Region& region, const std::function<void(const Operation&)>& visit) {
  for (const Operation& operation : region) {
    visit(operation);
    for (const Region* inner : regions_of(operation)) walk(*inner, visit);
  }
}

std::vector<const Region*> regions_of(const Operation& operation) {
  if (const auto* loop = operation.as<For>()) return {&loop->body};
  if (const auto* loop = operation.as<While>()) return {&loop->body};
  if (const auto* branch = operation.as<If>()) return {&branch->then, &branch->otherwise};
  if (const auto* role = operation.as<Role>()) return {&role->body};
  return {};
}

bool is_loop(const Operation& operation) { return operation.as<For>() || operation.as<While>(); }

const Access* access_of(const Operation& operation) {
  if (const auto* op = operation.as<Load>()) return &op->access;
  if (const auto* op = operation.as<Prefetch>()) return &op->access;
  if (const auto* op = operation.as<Store>()) return &op->access;
  if (const auto* op = operation.as<Atomic>()) return &op->access;
  if (const auto* op = operation.as<AsyncLoad>()) return &op->source;
  if (const auto* op = operation.as<BulkLoad>()) return &op->source;
  if (const auto* op = operation.as<BulkPrefetch>()) return &op->source;
  if (const auto* op = operation.as<BulkStore>()) return &op->destination;
  return nullptr;
}

std::vector<const SharedView*> views_of(const Operation& operation) {
  if (const auto* op = operation.as<SharedLoad>()) return {&op->view};
  if (const auto* op = operation.as<SharedStore>()) return {&op->view};
  if (const auto* op = operation.as<AsyncLoad>()) return {&op->destination};
  if (const auto* op = operation.as<BulkLoad>()) return {&op->destination};
  if (const auto* op = operation.as<BulkPrefetch>()) return {&op->like};
  if (const auto* op = operation.as<BulkStore>()) return {&op->source};
  if (const auto* op = operation.as<Mma>()) {
    std::vector<const SharedView*> views = {std::get_if<SharedView>(&op->a), &op->b,
                                            op->positions ? &*op->positions : nullptr};
    std::erase(views, nullptr);
    return views;
  }
  return {};
}

std::vector<ValueId> operands_of(const Operation& operation) {
  using Ids = std::vector<ValueId>;
  Ids ids = std::visit(Overloaded{
                           [](const Elementwise& op) { return op.operands; },
                           [](const Dot& op) { return Ids{op.a, op.b}; },
                           [](const Gather& op) { return Ids{op.input, op.places}; },
                           [](const Atomic& op) { return Ids{op.value, op.expected}; },
                           [](const While&) { return Ids{}; },
                           [](const Declare& op) { return Ids{op.initial}; },
                           [](const For& op) { return Ids{op.begin, op.end, op.step}; },
                           [](const BulkLoad& op) { return Ids{op.barrier.index}; },
                           [](const Arrive& op) { return Ids{op.barrier.index}; },
                           [](const Wait& op) { return Ids{op.barrier.index, op.parity}; },
                           [](const Mma& op) {
                             const auto* a = std::get_if<ValueId>(&op.a);
                             return Ids{a != nullptr ? *a : kNone, op.accumulate};
                           },
                           [](const auto& op) {
                             if constexpr (requires { op.input; }) return Ids{op.input};
                             if constexpr (requires { op.value; }) return Ids{op.value};
                             if constexpr (requires { op.condition; }) return Ids{op.condition};
                             return Ids{};
                           },
                       },
                       operation.instruction);
  if (const Access* access = access_of(operation)) {
    ids.insert(ids.end(), access->indices.begin(), access->indices.end());
    ids.push_back(access->mask);
  }
  for (const SharedView* view : views_of(operation)) {
    ids.insert(ids.end(), {view->stage, view->row, view->column});
  }
  std::erase(ids, kNone);
  return ids;
}

std::vector<const Role*> roles_of(const Kernel& kernel) {
  std::vector<const Role*> roles;
  for (const Operation& operation : kernel.body) {
    if (const auto* role = operation.as<Role>()) roles.push_back(role);
  }
  return roles;
}

}  // namespace octile::ir
