#include "octile/autotune/shorthand.h"

#include <fmt/format.h>

#include <algorithm>

#include "octile/autotune/registry.h"
#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"

namespace octile::autotune {
namespace {

using Names = std::vector<std::string_view>;

// For the sizes that an op has no default for.
constexpr std::string_view kTypicalSize = "4096";

// An op's sizes are the integer fields that come first.
std::span<const Field> sizes_of(const AnyProblem& problem) {
  const auto is_integer = [](const Field& field) {
    return std::holds_alternative<int>(field.value);
  };
  return {problem.fields().begin(), std::ranges::find_if_not(problem.fields(), is_integer)};
}

Names type_fields(const AnyProblem& problem, bool with_fp8) {
  Names names;
  for (const Field& field : problem.fields()) {
    // Most casts have no matrix of that type, and their names must not change with it.
    if (problem.op() == "cast" && field.name == "activation") continue;
    if (field.name == "block_source") continue;  // is no tensor's type
    const auto* type = std::get_if<DType>(&field.value);
    if (type != nullptr && (with_fp8 || !is_fp8(*type))) names.push_back(field.name);
  }
  return names;
}

void set_shape(const AnyProblem& defaults, std::string_view shape, FieldSettings& settings) {
  Names names;
  for (const Field& size : sizes_of(defaults)) names.push_back(size.name);
  require(!names.empty(), "{} works on any shape, and takes none", defaults.op());
  require(std::ranges::count(shape, 'x') < std::ssize(names),
          "the shape of {} is {}, and '{}' has more sizes", defaults.op(), fmt::join(names, " x "),
          shape);
  for (std::size_t i = 0, first = 0; first <= shape.size(); ++i) {
    const std::size_t end = std::min(shape.find('x', first), shape.size());
    const auto size = parse_integer(names[i], shape.substr(first, end - first), 1, 1 << 24);
    settings.emplace_back(names[i], std::to_string(size));
    first = end + 1;
  }
}

Names fields_for(const AnyProblem& defaults, DType type) {
  Names all = type_fields(defaults, /*with_fp8=*/true);
  if (!is_fp8(type)) {
    Names wide = type_fields(defaults, /*with_fp8=*/false);
    return wide.empty() ? all : wide;
  }
  for (const Names& group : {Names{"a", "b"}, Names{"output"}, Names{"format"}}) {
    if (std::ranges::count(all, group.front()) != 0) return group;
  }
  return all;
}

void set_dtype(const AnyProblem& defaults, std::string_view name, FieldSettings& settings) {
  // The spellings of --precision are welcome too.
  const DType type = name == "fp8"    ? e4m3
                     : name == "fp16" ? f16
                     : name == "fp32" ? f32
                                      : parse_dtype(name);
  const Names names = fields_for(defaults, type);
  require(!names.empty(), "{} has no type to choose", defaults.op());
  for (const std::string_view field : names) settings.emplace_back(field, name_of(type));
}

}  // namespace

AnyProblem expand(const Shorthand& shorthand) {
  const AnyProblem defaults = make_problem(shorthand.op);
  FieldSettings settings;
  for (const Field& size : sizes_of(defaults)) {
    if (std::get<int>(size.value) == 0) settings.emplace_back(size.name, kTypicalSize);
  }
  if (!shorthand.shape.empty()) set_shape(defaults, shorthand.shape, settings);
  if (!shorthand.dtype.empty()) set_dtype(defaults, shorthand.dtype, settings);
  for (const std::string& field : shorthand.fields) {
    const std::size_t equals = field.find('=');
    require(equals != std::string::npos, "'{}' must look like FIELD=VALUE", field);
    settings.emplace_back(field.substr(0, equals), field.substr(equals + 1));
  }
  return make_problem(shorthand.op, settings);
}

}  // namespace octile::autotune
