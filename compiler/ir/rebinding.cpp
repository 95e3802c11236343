// Assignments to handles. C++ makes each once, as the kernel is built, wherever it stands.
#include <algorithm>
#include <atomic>

#include "octile/compiler/ir/builder.h"
#include "octile/compiler/ir/verifier.h"

namespace octile::ir {
namespace {

// The last operation of `body` that reads `id`.
const Operation* last_reader(const Region& body, ValueId id) {
  const Operation* reader = nullptr;
  walk(body, [&](const Operation& operation) {
    if (std::ranges::count(operands_of(operation), id) != 0) reader = &operation;
  });
  return reader;
}

bool declares(const Region& body, VariableId id) {
  return std::ranges::any_of(body, [&](const Operation& operation) {
    const auto* declare = operation.as<Declare>();
    return declare != nullptr && declare->variable == id;
  });
}

}  // namespace

std::uint64_t Birth::next() {
  static std::atomic<std::uint64_t> count;
  return count.fetch_add(1, std::memory_order_relaxed);
}

// The handle's old builder may be gone, so only the new one is asked.
Value& Value::operator=(const Value& other) {
  if (this == &other) return *this;
  if (builder_ != nullptr && builder_ == other.builder_ && id_ != other.id_) {
    builder_->check_rebinding(birth_, id_);
  }
  builder_ = other.builder_;
  id_ = other.id_;
  return *this;
}

Variable& Variable::operator=(const Variable& other) {
  if (this == &other) return *this;
  if (builder_ == other.builder_ && id_ != other.id_) {
    // A handle whose variable has ended, as with the role before this one, is free to take another.
    bool is_live = declares(builder_->kernel_.body, id_);
    for (const auto* scope = builder_->scope_; scope != nullptr; scope = scope->outer) {
      is_live |= declares(scope->body, id_);
    }
    if (is_live) builder_->check_rebinding(birth_);
  }
  builder_ = other.builder_;
  id_ = other.id_;
  return *this;
}

void Builder::check_rebinding(const Birth& handle, ValueId old) const {
  const Operation* reader = nullptr;
  for (const Scope* scope = scope_; scope != nullptr && handle < scope->birth;
       scope = scope->outer) {
    if (reader == nullptr) reader = last_reader(scope->body, old);
    if (reader == nullptr || !scope->repeats || old >= scope->first_value) continue;
    return warn_at(kernel_, reader->where,
                   "a Value that this reads is assigned later in the loop, but every turn sees its "
                   "first value; carry it in a Variable");
  }
}

void Builder::check_rebinding(const Birth& handle) const {
  if (scope_ == nullptr || scope_->birth < handle) return;
  warn_at(kernel_, scope_->body.empty() ? kernel_.where : scope_->body.back().where,
          "after this line, `=` on a Variable renames it and copies nothing; use set()");
}

}  // namespace octile::ir
