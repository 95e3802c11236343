#pragma once

#include <optional>
#include <vector>

#include "octile/compiler/ir/kernel.h"

namespace octile::ir {

// What is known about a verified kernel's values without running it.
class Facts {
 public:
  explicit Facts(const Kernel& kernel);

  // The operation that yields a value; for a loop's index, the loop.
  [[nodiscard]] const Operation& definition(ValueId id) const { return *facts_[id].definition; }
  // An integer or boolean scalar that is always the same.
  [[nodiscard]] std::optional<std::int64_t> constant(ValueId id) const {
    return facts_[id].constant;
  }
  // Whether an integer is always a multiple of `factor`, a power of two.
  [[nodiscard]] bool is_multiple(ValueId id, int factor) const {
    return facts_[id].multiple % factor == 0;
  }
  // Whether each element follows from scalars and its own position alone, so that any thread can
  // compute any of them.
  [[nodiscard]] bool is_positional(ValueId id) const { return facts_[id].positional; }

 private:
  struct Fact {
    const Operation* definition = nullptr;
    std::optional<std::int64_t> constant;
    int multiple = 1;
    bool positional = false;
  };

  void learn(const Kernel& kernel, const Operation& operation);
  void learn_integer(const Elementwise& op, Fact& fact) const;

  std::vector<Fact> facts_;
};

// Integer arithmetic as a launch or the compiler does it. Empty for other functions, and for a
// divisor that is not positive.
std::optional<std::int64_t> fold(Function function, const std::vector<std::int64_t>& operands);

}  // namespace octile::ir
