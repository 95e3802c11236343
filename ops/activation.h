#pragma once

#include <functional>
#include <memory>
#include <string>

#include "octile/ops/epilogue/step.h"

namespace octile::ops {

// An activation function and its derivative, gated or not. It is cheap to copy.
class Activation {
 public:
  // From an f32 tile to an f32 tile, under the rules for a Step's function.
  using Function = std::function<ir::Value(ir::Value x)>;

  Activation(const std::string& name, Function forward, Function derivative);

  static Activation gelu_tanh();
  static Activation gelu();  // by erf, which it has to about 1e-7
  static Activation silu();
  static Activation relu();
  static Activation squared_relu();

  // forward(gate) * up, of a row that is all its gates and then all its ups.
  [[nodiscard]] Activation gated() const { return {definition_, true}; }
  [[nodiscard]] bool is_gated() const { return is_gated_; }
  // How many columns it turns into one.
  [[nodiscard]] int parts() const { return is_gated_ ? 2 : 1; }
  // Whether the function's derivative is known to stay within about 1, as that of GELU does.
  [[nodiscard]] bool has_bounded_slope() const;
  // "silu", or "gated_silu".
  [[nodiscard]] const std::string& name() const { return step().declaration().name; }
  bool operator==(const Activation& other) const;

  // The function itself, with no gate.
  [[nodiscard]] ir::Value forward(ir::Value x) const;
  [[nodiscard]] ir::Value derivative(ir::Value x) const;

  [[nodiscard]] const Step& step() const;
  // Passes its tiles on, and writes to `preactivation` the derivative with respect to each.
  [[nodiscard]] const Step& keep_derivative_step() const;
  // Turns the result's gradient into the input's, given that input as `preactivation`.
  [[nodiscard]] const Step& gradient_step() const;

 private:
  struct Definition;

  Activation(std::shared_ptr<const Definition> definition, bool is_gated)
      : definition_(std::move(definition)), is_gated_(is_gated) {}

  std::shared_ptr<const Definition> definition_;
  bool is_gated_;
};

}  // namespace octile::ops
