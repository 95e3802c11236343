#pragma once

#include <concepts>
#include <string>
#include <string_view>

#include "octile/compiler/ir/kernel.h"

namespace octile::ops {

// Says which function a problem's field holds, such as an epilogue or a mask. It is one pointer, so
// comparing it and making a lookup key of it cost nothing.
class FunctionId {
 public:
  // No function. Its text is "none".
  FunctionId() = default;
  // One of Octile's own, whose text says all there is to know about it: "soft_cap(30)".
  static FunctionId built_in(std::string_view text);
  // A user's, with a kernel that does nothing but call it. Its text is the name and a digest of
  // that kernel, "softsign#07d1c3a95be2", so functions share an id only if they emit the same IR.
  static FunctionId traced(std::string_view name, const ir::Kernel& trace);
  // This function and then `next`: "bias+gelu_tanh".
  [[nodiscard]] FunctionId then(FunctionId next) const;

  [[nodiscard]] std::string_view text() const;
  // Whether another process could make the function again from its text.
  [[nodiscard]] bool is_built_in() const;
  explicit operator bool() const { return entry_ != nullptr; }
  bool operator==(const FunctionId&) const = default;

 private:
  struct Entry;
  static FunctionId intern(Entry entry);

  const Entry* entry_ = nullptr;
};

// A problem's field that holds functions. If its op is in the registry, it also has
// `static T parse(std::string_view text)`, which makes a built-in one from the text of its id.
template <class T>
concept FunctionField = requires(const T& field) {
  { field.id() } -> std::same_as<FunctionId>;
};

}  // namespace octile::ops
