#pragma once

#include "octile/autotune/registry.h"

// The commonest epilogues have a second spelling, as boolean fields: `bias=true gelu=true` is
// `epilogue=bias+gelu_tanh`. Names, winners.tsv and lists of shapes use it wherever it can say the
// whole list. No op knows of it.
namespace octile::autotune {

// Adds the op's flags to its fields, and moves its steps into them if they can all go.
void spell_with_flags(std::string_view op, std::vector<Field>& fields);

// The same settings with no flags. Their steps come before any that the settings list.
FieldSettings without_flags(std::string_view op, const FieldSettings& settings);

}  // namespace octile::autotune
