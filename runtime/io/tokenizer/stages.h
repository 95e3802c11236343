#pragma once

#include <string>
#include <vector>

#include "octile/runtime/io/json_view.h"

// What the sections of tokenizer.json have in common.
namespace octile::io {

// The stages of a Sequence, which lists them under `key`, or else the one that the section is.
std::vector<JsonView> stages_of(const JsonView& section, const std::string& key);

// A string of one character.
std::string read_character(const JsonView& value);

// A normalizer or a decoder.
struct Replace {
  explicit Replace(const JsonView& stage);

  std::string from, to;
};

// A pre-tokenizer or a decoder.
struct Metaspace {
  enum class Prepend { always, first, never };

  explicit Metaspace(const JsonView& stage);

  std::string replacement;
  Prepend prepend = Prepend::always;
  bool splits;
};

}  // namespace octile::io
