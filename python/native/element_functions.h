#pragma once

#include <bit>
#include <string_view>
#include <utility>

#include "python/native/arguments.h"

// Masks, score functions and epilogues that octile.jit has written as tile IR.
namespace octile::python {

// Python owns one of these for each, and passes its address.
template <class Function>
struct Held final : Object {
  explicit Held(Function made) : function(std::move(made)) {}
  Function function;
};

// Null if the argument is 0.
template <class Function>
const Function* held(const Arguments& arguments, std::string_view name) {
  const auto* object = std::bit_cast<const Object*>(arguments.integer(name));
  return object == nullptr ? nullptr : &dynamic_cast<const Held<Function>&>(*object).function;
}

}  // namespace octile::python
