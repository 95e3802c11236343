#include "octile/ops/epilogue/built_in.h"

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/text.h"
#include "octile/ops/activation.h"
#include "octile/ops/epilogue/rope.h"
#include "octile/ops/linear_cross_entropy.h"
#include "octile/ops/soft_cap.h"

namespace octile::ops::built_in {
namespace {

using namespace ir;
using enum SideOperand::Kind;

// From one column to one, with no need of spare registers.
Step light(StepDeclaration declaration, const Step::Map& map) {
  declaration.keeps_zero = true;
  declaration.registers = 0;
  return built_in_step(std::move(declaration), [map](const Tiles& x, const StepSite& site) {
    return Tiles{map(x[0], site)};
  });
}

Step::Map adding(const char* input) {
  return [=](Value x, const StepSite& site) { return x + site.input(input); };
}

Step::Map writing(const char* output) {
  return [=](Value x, const StepSite& site) {
    site.output(output, x);
    return x;
  };
}

Step times_kept(std::string name, int parts) {
  return built_in_step({.name = std::move(name),
                        .inputs = {{"preactivation", matrix, parts}},
                        .gives = parts,
                        .keeps_zero = true,
                        .instructions = 2 * parts},
                       [parts](const Tiles& x, const StepSite& site) {
                         Tiles products;
                         for (int part = 0; part < parts; ++part) {
                           products.push_back(x[0] * site.input("preactivation", part));
                         }
                         return products;
                       });
}

std::vector<Step> all() {
  std::vector steps = {bias(),          scale(),         soft_cap(),           residual(),
                       keep(),          column_sums(),   times_derivative(1),  times_derivative(2),
                       row_scales(),    column_scales(), softmax_numerators(), addend(),
                       block_diagonal()};
  for (const Activation& plain : {Activation::gelu_tanh(), Activation::gelu(), Activation::silu(),
                                  Activation::relu(), Activation::squared_relu()}) {
    for (const Activation& one : {plain, plain.gated()}) {
      steps.insert(steps.end(), {one.step(), one.keep_derivative_step(), one.gradient_step()});
    }
  }
  return steps;
}

}  // namespace

const Step& bias() {
  static const Step step =
      light({.name = "bias", .inputs = {{"bias", per_column}}, .instructions = 0}, adding("bias"));
  return step;
}

const Step& scale() {
  static const Step step =
      light({.name = "scale", .inputs = {{"scale", scalar}}, .instructions = 1},
            [](Value x, const StepSite& site) { return x * site.input("scale"); });
  return step;
}

const Step& row_scales() {
  static const Step step =
      light({.name = "row_scales", .inputs = {{"row_scales", per_row}}, .instructions = 1},
            [](Value x, const StepSite& site) { return x * site.input("row_scales"); });
  return step;
}

const Step& column_scales() {
  static const Step step =
      light({.name = "column_scales", .inputs = {{"column_scales", per_column}}, .instructions = 1},
            [](Value x, const StepSite& site) { return x * site.input("column_scales"); });
  return step;
}

const Step& soft_cap() {
  static const Step step =
      light({.name = "soft_cap", .inputs = {{"cap", scalar}}, .instructions = 8},
            [](Value x, const StepSite& site) {
              const Value cap = site.input("cap");
              return soft_cap_tanh(x, reciprocal(cap), /*exact=*/true) * cap;
            });
  return step;
}

const Step& residual() {
  static const Step step =
      light({.name = "residual", .inputs = {{"residual"}}, .instructions = 2}, adding("residual"));
  return step;
}

const Step& addend() {
  static const Step step =
      light({.name = "addend", .inputs = {{.name = "addend", .element = bf16}}, .instructions = 2},
            adding("addend"));
  return step;
}

const Step& block_diagonal() {
  static const std::vector<std::pair<std::string, std::string>> kRows = {
      {"begin0", "end0"}, {"begin1", "end1"}, {"begin2", "end2"}};
  const auto declare = [] {
    StepDeclaration declaration{.name = "block_diagonal", .inputs = {{"width", scalar}}};
    for (const auto& [begin, end] : kRows)
      declaration.inputs.insert(declaration.inputs.end(), {{begin, scalar}, {end, scalar}});
    return declaration;
  };
  static const Step step = light(declare(), [](Value x, const StepSite& site) {
    const Value row = cast(f32, site.rows()), column = cast(f32, site.columns());
    const Value width = site.input("width");
    Value first = -width;
    for (float block = 0; const auto& [begin, end] : kRows)
      first = select((row >= site.input(begin)) & (row < site.input(end)), width * block++, first);
    return select((column >= first) & (column < first + width), x, 0.0F);
  });
  return step;
}

const Step& keep() {
  static const Step step =
      light({.name = "keep", .outputs = {{"preactivation"}}, .instructions = 0},
            writing("preactivation"));
  return step;
}

const Step& column_sums() {
  static const Step step =
      light({.name = "column_sums", .outputs = {{"column_sums", per_column}}, .instructions = 3},
            writing("column_sums"));
  return step;
}

const Step& times_derivative(int parts) {
  static const Step plain = times_kept("times_derivative", 1);
  static const Step gated = times_kept("times_gated_derivative", 2);
  return parts == 1 ? plain : gated;
}

Step named(std::string_view name) {
  if (const std::optional<Step> step = rope_named(name)) return *step;
  std::vector<std::string> names;
  for (const Step& step : all()) {
    if (step.declaration().name == name) return step;
    names.push_back(step.declaration().name);
  }
  reject_unknown("step", name, names);
}

}  // namespace octile::ops::built_in
