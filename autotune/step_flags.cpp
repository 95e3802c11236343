#include "octile/autotune/step_flags.h"

#include <fmt/format.h>

#include <algorithm>

#include "octile/compiler/support/text.h"

namespace octile::autotune {
namespace {

// A set of flags.
using Flags = unsigned;
constexpr Flags kBias = 1, kKeep = 2, kGelu = 4, kSwiglu = 8, kGeluGradient = 16, kResidual = 32,
                kColumnSums = 64, kAsDerivative = 128;

struct FlagField {
  std::string_view name;
  Flags flag;
  std::string_view follows;  // the field before it in a problem's name
};

struct Spelling {
  std::string_view op;
  std::string_view list;  // the field that holds the steps
  std::vector<FlagField> fields;
};

const Spelling* spelling_of(std::string_view op) {
  static const std::vector<Spelling> all = {
      {"gemm",
       "epilogue",
       {{"bias", kBias, "activation"},
        {"keep_preactivation", kKeep, "bias"},
        {"gelu", kGelu, "keep_preactivation"},
        {"gelu_gradient", kGeluGradient, "gelu"},
        {"residual", kResidual, "gelu_gradient"},
        {"column_sums", kColumnSums, "residual"},
        {"as_derivative", kAsDerivative, "b_row_scales"}}},
      {"cast",
       "epilogue",
       {{"column_sums", kColumnSums, "transposed_copy"},
        {"gelu", kGelu, "dequantize"},
        {"swiglu", kSwiglu, "plain_copy"}}},
      {"token_operand", "activation", {{"swiglu", kSwiglu, "rms"}}}};
  const auto found = std::ranges::find(all, op, &Spelling::op);
  return found == all.end() ? nullptr : &*found;
}

std::vector<std::string_view> steps_of(Flags flags) {
  const auto has = [&](Flags flag) { return (flags & flag) != 0; };
  std::vector<std::string_view> steps;
  if (has(kBias)) steps.emplace_back("bias");
  if (has(kKeep)) steps.emplace_back(has(kAsDerivative) ? "keep_gelu_tanh_derivative" : "keep");
  if (has(kGelu)) steps.emplace_back("gelu_tanh");
  if (has(kSwiglu)) steps.emplace_back("gated_silu");
  if (has(kGeluGradient)) {
    steps.emplace_back(has(kAsDerivative) ? "times_derivative" : "gelu_tanh_gradient");
  }
  if (has(kResidual)) steps.emplace_back("residual");
  if (has(kColumnSums)) steps.emplace_back("column_sums");
  return steps;
}

// The fewest of the op's flags that stand for these steps, or none.
Flags flags_for(const Spelling& spelling, ops::FunctionId steps) {
  Flags known = 0;
  for (const FlagField& field : spelling.fields) known |= field.flag;
  for (Flags flags = 1; steps && flags <= known; ++flags) {
    if ((flags & ~known) != 0) continue;
    if (fmt::to_string(fmt::join(steps_of(flags), "+")) == steps.text()) return flags;
  }
  return 0;
}

}  // namespace

void spell_with_flags(std::string_view op, std::vector<Field>& fields) {
  const Spelling* spelling = spelling_of(op);
  if (spelling == nullptr) return;
  const auto list = std::ranges::find(fields, spelling->list, &Field::name);
  if (list == fields.end()) return;  // a user's op of the same name
  const Flags flags = flags_for(*spelling, std::get<ops::FunctionId>(list->value));
  if (flags != 0) *list = {list->name, ops::FunctionId(), true};
  for (const FlagField& field : spelling->fields) {
    const bool is_set = (flags & field.flag) != 0;
    const auto before = std::ranges::find(fields, field.follows, &Field::name);
    fields.insert(before == fields.end() ? before : before + 1, {field.name, is_set, !is_set});
  }
}

FieldSettings without_flags(std::string_view op, const FieldSettings& settings) {
  const Spelling* spelling = spelling_of(op);
  if (spelling == nullptr) return settings;
  const std::string_view none = ops::FunctionId().text();
  FieldSettings others;
  Flags flags = 0;
  std::string_view listed = none;
  for (const auto& [name, text] : settings) {
    const auto field = std::ranges::find(spelling->fields, name, &FlagField::name);
    if (field != spelling->fields.end()) {
      const bool is_set = index_of_choice(name, text, {"false", "true"}) == 1;
      flags = is_set ? flags | field->flag : flags & ~field->flag;
    } else if (name == spelling->list) {
      listed = text;
    } else {
      others.emplace_back(name, text);
    }
  }
  std::vector<std::string_view> steps = steps_of(flags);
  if (listed != none) steps.push_back(listed);
  if (!steps.empty()) others.emplace_back(spelling->list, fmt::to_string(fmt::join(steps, "+")));
  return others;
}

}  // namespace octile::autotune
