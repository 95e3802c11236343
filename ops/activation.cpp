#include "octile/ops/activation.h"

#include "octile/compiler/ir/functions.h"

namespace octile::ops {
namespace {

using namespace ir;

constexpr float kLinear = 0.7978845608F;  // sqrt(2 / pi)
constexpr float kCubic = kLinear * 0.044715F;

// The share of x that GELU lets through.
Value gate(Value x) { return tanh(x * (x * x * kCubic + kLinear)) * 0.5F + 0.5F; }

}  // namespace

Value gelu(Value x) { return x * gate(x); }

Value gelu_derivative(Value x) {
  const Value open = gate(x);
  const Value slope = x * (x * x * (6 * kCubic) + 2 * kLinear);
  return (open - open * open) * slope + open;
}

Value sigmoid(Value x) { return reciprocal(exp(-x) + 1.0F); }

Value swiglu(Value gate, Value up) { return gate * sigmoid(gate) * up; }

}  // namespace octile::ops
