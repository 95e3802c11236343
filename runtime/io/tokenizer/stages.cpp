#include "octile/runtime/io/tokenizer/stages.h"

#include <fmt/core.h>

#include "octile/runtime/io/tokenizer/utf8.h"

namespace octile::io {

std::vector<JsonView> stages_of(const JsonView& section, const std::string& key) {
  constexpr std::size_t kMaxStages = 32;
  if (section.is_null()) return {};
  if (!section["type"].is_text() || section["type"].text() != "Sequence") return {section};
  std::vector<JsonView> stages;
  for (const JsonView& item : section[key].items()) {
    for (JsonView& stage : stages_of(item, key)) stages.push_back(std::move(stage));
    if (stages.size() > kMaxStages)
      section.reject(fmt::format("has more than {} stages", kMaxStages));
  }
  return stages;
}

std::string read_character(const JsonView& value) {
  const std::string& text = value.text();
  if (text.empty() || first_character(text) != text) value.reject("must be one character");
  return text;
}

Replace::Replace(const JsonView& stage) {
  stage.require_keys_among({"type", "pattern", "content"});
  stage["pattern"].require_keys_among({"String"});
  from = stage["pattern"]["String"].text();
  to = stage["content"].text();
  if (from.empty()) stage["pattern"].reject("is empty");
}

Metaspace::Metaspace(const JsonView& stage)
    : replacement(read_character(stage["replacement"])), splits(stage["split"].boolean(true)) {
  stage.require_keys_among(
      {"type", "replacement", "prepend_scheme", "split", "add_prefix_space", "str_rep"});
  const JsonView scheme = stage["prepend_scheme"];
  scheme.require_one_of({"null", R"("always")", R"("first")", R"("never")"});
  if (scheme.is_text() && scheme.text() == "first") prepend = Prepend::first;
  if (scheme.is_text() && scheme.text() == "never") prepend = Prepend::never;
  if (!stage["add_prefix_space"].boolean(true)) prepend = Prepend::never;  // in older files
}

}  // namespace octile::io
