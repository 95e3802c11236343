#include "octile/ops/activation.h"

#include <numbers>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/epilogue/built_in.h"

namespace octile::ops {
namespace {

using namespace ir;

struct Formula {
  std::string name;
  Activation::Function forward, derivative;
  int instructions = 12;
  int derivative_instructions = 8;  // beyond what it shares with `forward`
  bool has_bounded_slope = true;
  bool is_built_in = true;  // all of which are zero at zero
};

// What an activation brings to an epilogue.
struct Form {
  Step activate, keep_derivative, gradient;
};

Step make_step(const Formula& f, StepDeclaration declaration, Step::Function function) {
  declaration.keeps_zero = f.is_built_in;
  return f.is_built_in ? built_in_step(std::move(declaration), std::move(function))
                       : Step(std::move(declaration), std::move(function));
}

Form form_of(const Formula& f, bool gated) {
  const std::string name = gated ? "gated_" + f.name : f.name;
  const int parts = gated ? 2 : 1;
  const SideOperand kept = {"preactivation", SideOperand::Kind::matrix, parts};

  const auto activate = [f, gated](const Tiles& x, const StepSite&) {
    const Value y = f.forward(x[0]);
    return Tiles{gated ? y * x[1] : y};
  };
  const auto keep_derivative = [f, gated](const Tiles& x, const StepSite& site) {
    const Value slope = f.derivative(x[0]);
    site.output("preactivation", gated ? slope * x[1] : slope);
    if (gated) site.output("preactivation", f.forward(x[0]), 1);
    return x;
  };
  const auto gradient = [f, gated](const Tiles& d_y, const StepSite& site) {
    const Value x = site.input("preactivation");
    if (!gated) return Tiles{d_y[0] * f.derivative(x)};
    const Value through_up = d_y[0] * site.input("preactivation", 1);
    return Tiles{through_up * f.derivative(x), d_y[0] * f.forward(x)};
  };

  const int gating = gated ? 1 : 0;
  return {make_step(f, {.name = name, .takes = parts, .instructions = f.instructions + gating},
                    activate),
          make_step(f,
                    {.name = "keep_" + name + "_derivative",
                     .outputs = {kept},
                     .takes = parts,
                     .gives = parts,
                     .instructions = f.derivative_instructions + gating,
                     .registers = 0},
                    keep_derivative),
          make_step(f,
                    {.name = name + "_gradient",
                     .inputs = {kept},
                     .gives = parts,
                     .instructions = f.instructions + f.derivative_instructions - 1 + 4 * gating},
                    gradient)};
}

constexpr float kLinear = 0.7978845608F;  // sqrt(2 / pi)
constexpr float kCubic = kLinear * 0.044715F;

Value normal_cdf_by_tanh(Value x) { return tanh(x * (x * x * kCubic + kLinear)) * 0.5F + 0.5F; }

Value gelu_tanh_derivative(Value x) {
  const Value cdf = normal_cdf_by_tanh(x);
  const Value slope = x * (x * x * (6 * kCubic) + 2 * kLinear);
  return (cdf - cdf * cdf) * slope + cdf;
}

Value gaussian(Value x) { return exp2(x * x * (-0.5F * std::numbers::log2e_v<float>)); }

// By Abramowitz and Stegun's formula 7.1.26, whose error in erf is at most 1.5e-7.
Value normal_cdf(Value x) {
  const Value t = reciprocal(abs(x) * (0.3275911F / std::numbers::sqrt2_v<float>)+1.0F);
  Value series = t * (0.5F * 1.061405429F);
  for (const float coefficient : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
    series = (series + 0.5F * coefficient) * t;
  }
  const Value tail = series * gaussian(x);
  return select(x < 0.0F, tail, 1.0F - tail);
}

Value gelu_derivative(Value x) {
  const Value cdf = normal_cdf(x);
  return x * (0.5F * kLinear) * gaussian(x) + cdf;
}

Value sigmoid(Value x) { return reciprocal(exp(-x) + 1.0F); }

Value silu_derivative(Value x) {
  const Value open = sigmoid(x);
  const Value silu = x * open;
  return open + silu * (1.0F - open);
}

Value positive_part(Value x) { return maximum(x, 0.0F); }

Formula formula_of(const std::string& name, Activation::Function forward,
                   Activation::Function derivative) {
  require(forward && derivative, "the activation '{}' needs a function and its derivative", name);
  return {.name = name,
          .forward = std::move(forward),
          .derivative = std::move(derivative),
          .has_bounded_slope = false,
          .is_built_in = false};
}

}  // namespace

struct Activation::Definition {
  static std::shared_ptr<const Definition> of(const Formula& formula) {
    return std::make_shared<Definition>(
        Definition{formula, form_of(formula, false), form_of(formula, true)});
  }
  [[nodiscard]] const Form& form(bool is_gated) const { return is_gated ? gated : plain; }

  Formula formula;
  Form plain, gated;
};

Activation::Activation(const std::string& name, Function forward, Function derivative)
    : Activation(Definition::of(formula_of(name, std::move(forward), std::move(derivative))),
                 false) {}

Activation Activation::gelu_tanh() {
  static const auto definition = Definition::of(
      {"gelu_tanh", [](Value x) { return x * normal_cdf_by_tanh(x); }, gelu_tanh_derivative, 8, 5});
  return {definition, false};
}

Activation Activation::gelu() {
  static const auto definition =
      Definition::of({"gelu", [](Value x) { return x * normal_cdf(x); }, gelu_derivative, 18, 3});
  return {definition, false};
}

Activation Activation::silu() {
  static const auto definition =
      Definition::of({"silu", [](Value x) { return x * sigmoid(x); }, silu_derivative, 8, 3});
  return {definition, false};
}

Activation Activation::relu() {
  static const auto definition = Definition::of(
      {"relu", positive_part, [](Value x) { return select(x > 0.0F, 1.0F, 0.0F); }, 1, 3});
  return {definition, false};
}

Activation Activation::squared_relu() {
  static const auto definition =
      Definition::of({"squared_relu", [](Value x) { return positive_part(x) * x; },
                      [](Value x) { return positive_part(x) * 2.0F; }, 2, 2, false});
  return {definition, false};
}

bool Activation::operator==(const Activation& other) const {
  return step() == other.step() && gradient_step() == other.gradient_step();
}

bool Activation::has_bounded_slope() const { return definition_->formula.has_bounded_slope; }

Value Activation::forward(Value x) const { return definition_->formula.forward(x); }

Value Activation::derivative(Value x) const { return definition_->formula.derivative(x); }

const Step& Activation::step() const { return definition_->form(is_gated_).activate; }

const Step& Activation::keep_derivative_step() const {
  return definition_->form(is_gated_).keep_derivative;
}

const Step& Activation::gradient_step() const { return definition_->form(is_gated_).gradient; }

}  // namespace octile::ops
