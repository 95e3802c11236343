#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "octile/runtime/tensor/context.h"

// What passes between Python and a native function. python/octile/_native.py is the other
// end of the encoding: each value is a Tag and then its words.
namespace octile::python {

using Words = std::span<const std::int64_t>;

enum class Tag : std::uint8_t {
  none,
  integer,   // its value
  real,      // the bits of a double
  tensor,    // address, DType, rank, extents, strides; a result has its Place for an address
  integers,  // a count, and their values
  tensors,   // a count, and as many values that are tensors or none
  object,    // its address; only a result is one
};

// Whatever outlasts a call.
struct Object {
  virtual ~Object() = default;
};

// Tensors among them do not own their memory. One that is none is undefined.
class Arguments {
 public:
  using Value = std::variant<Tensor, std::int64_t, float, Words, std::vector<Tensor>, Object*>;

  // `names` are separated by spaces.
  Arguments(std::string_view names, Words words);

  void add(std::string_view name, Value value) { values_.emplace_back(name, std::move(value)); }

  [[nodiscard]] const Tensor& tensor(std::string_view name) const { return get<Tensor>(name); }
  [[nodiscard]] const std::vector<Tensor>& tensors(std::string_view name) const {
    return get<std::vector<Tensor>>(name);
  }
  [[nodiscard]] std::int64_t integer(std::string_view name) const {
    return get<std::int64_t>(name);
  }
  [[nodiscard]] int size(std::string_view name) const;
  [[nodiscard]] bool flag(std::string_view name) const { return integer(name) != 0; }
  [[nodiscard]] float real(std::string_view name) const { return get<float>(name); }
  [[nodiscard]] Words integers(std::string_view name) const { return get<Words>(name); }
  template <class Kind>
  [[nodiscard]] Kind& object(std::string_view name) const {
    return dynamic_cast<Kind&>(*get<Object*>(name));
  }

  // The rows of `x`, or of attention's `q`, and otherwise 0.
  [[nodiscard]] std::int64_t tokens() const;

  // The tensors and numbers, as Context::run takes them.
  [[nodiscard]] std::vector<Named> named() const;

 private:
  static Value decode(Words& words);
  [[nodiscard]] const Value& at(std::string_view name) const;
  template <class Type>
  [[nodiscard]] const Type& get(std::string_view name) const {
    return std::get<Type>(at(name));
  }

  std::vector<std::pair<std::string_view, Value>> values_;
};

// A function's results.
struct Reply {
  Reply& add(const Tensor& tensor) {
    tensors.push_back(tensor);
    return *this;
  }

  std::vector<Tensor> tensors;
  // A forward pass for training gives itself, for the function "backward" to take as `forward`.
  std::unique_ptr<Object> pass;
};

using Function = void (*)(const Context& context, const Arguments& arguments, Reply& reply);
using Functions = std::vector<std::pair<std::string_view, Function>>;

Functions kernel_functions();
Functions layer_functions();
Functions op_functions();
Functions permutation_functions();

}  // namespace octile::python
