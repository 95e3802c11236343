#pragma once

#include "octile/runtime/nn/linear.h"

namespace octile {

// The second half of an MLP: linear(gelu(h)), where h is the output of another Linear. GELU runs in
// the epilogue of that one's product, and its gradient in the epilogue of this one's.
class GeluLinear {
 public:
  struct Saved {
    Tensor preactivation;   // or, unless memory is lean, GELU's derivative there
    QuantizedTensor input;  // not with lean memory
  };
  // Launches the first Linear's product.
  using First = std::function<void(const Epilogue&, const Destination&)>;

  GeluLinear(const Scope& scope, int groups, int inputs, int outputs);
  [[nodiscard]] GeluLinear on_groups(const Tensor& group_ends) const;

  [[nodiscard]] Forward<Saved> forward(const Context& context, Mode mode, std::int64_t tokens,
                                       const First& first, const Tensor& residual = {}) const;
  // Returns the gradient of h, as `first` takes it.
  [[nodiscard]] QuantizedTensor backward(const Context& context, Saved saved, const Tensor& d_y,
                                         const Linear& first) const;

 private:
  Linear linear_;
  DType activation_;
  bool lean_;
};

}  // namespace octile
