#include "octile/runtime/fp8/padding.h"

#include <utility>

namespace octile {
namespace {

thread_local const PaddingScope* innermost = nullptr;

}  // namespace

PaddingScope::PaddingScope(Map map)
    : map_(std::move(map)), outer_(std::exchange(innermost, this)) {}

PaddingScope::~PaddingScope() { innermost = outer_; }

PaddingScope::Mask PaddingScope::mask() { return mask_of(innermost); }

PaddingScope::Mask PaddingScope::mask_of(const PaddingScope* scope) {
  return scope == nullptr ? Mask() : scope->map_(mask_of(scope->outer_));
}

}  // namespace octile
