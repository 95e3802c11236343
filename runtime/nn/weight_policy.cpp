#include "octile/runtime/nn/weight_policy.h"

#include "octile/compiler/support/error.h"

namespace octile {
namespace {

[[noreturn]] void reject_training() { reject("a layer that is for inference alone cannot train"); }

}  // namespace

const Quantizer& LinearWeight::input_quantizer() const { reject_training(); }

const Quantizer& LinearWeight::gradient_quantizer() const { reject_training(); }

void LinearWeight::backpropagate(const Context&, const QuantizedTensor&, const QuantizedTensor&,
                                 const Epilogue&, const Destination&, const Tensor&) const {
  reject_training();
}

}  // namespace octile
