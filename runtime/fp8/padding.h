#pragma once

#include <functional>
#include <vector>

namespace octile {

// While one lives, it tells the monitoring of FP8 tensors which rows of this thread's activations
// and gradients are padding. A layer that rearranges rows makes another inside it.
class PaddingScope {
 public:
  using Mask = std::vector<bool>;  // true for padding; empty if there is none
  // Maps the enclosing scope's mask to this one's. Only a monitored step calls it, so it may wait
  // for the device.
  using Map = std::function<Mask(const Mask& outer)>;

  explicit PaddingScope(Map map);
  PaddingScope(const PaddingScope&) = delete;
  PaddingScope& operator=(const PaddingScope&) = delete;
  ~PaddingScope();

  // Of the innermost scope.
  [[nodiscard]] static Mask mask();

 private:
  static Mask mask_of(const PaddingScope* scope);

  Map map_;
  const PaddingScope* outer_;
};

}  // namespace octile
