#pragma once

#include <string>
#include <utility>
#include <vector>

#include "octile/autotune/example_call.h"
#include "octile/autotune/problem.h"

// The built-in ops by name, for lists of shapes and for the command line.
namespace octile::autotune {

std::vector<std::string> op_names();
bool is_registered(std::string_view op);
ExampleHooks example_hooks(std::string_view op);

// Fields by name, with their values as Field::text writes them.
using FieldSettings = std::vector<std::pair<std::string, std::string>>;

// Other fields keep their defaults. Throws InputError for an unknown op or field, or a bad value.
AnyProblem make_problem(std::string_view op, const FieldSettings& settings = {});

}  // namespace octile::autotune
