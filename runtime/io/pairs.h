#pragma once

#include "octile/runtime/io/example_encoding.h"
#include "octile/runtime/io/token_file.h"

// JSON Lines of {"prompt": "...", "completion": "..."}, the one form that needs no preparing.
namespace octile::io {

// Whether the file is text that is named as JSON Lines, or whose first object has a prompt.
bool holds_examples(const TokenFile& file);
// Whether the first line that is not blank is such an object.
bool starts_with_pair(std::string_view text);

// Adds an example for each line but the blank ones. A notice names any other keys.
void read_pairs(const TokenFile& file, const ExampleEncoding& encoding, Examples& examples,
                std::vector<std::string>& notices);

}  // namespace octile::io
