#include "octile/runtime/models/family.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "octile/compiler/support/text.h"

namespace octile::models {

// Each is in its own file, under families/.
ModelFamily gpt2_family(), llama_family(), mistral_family(), mixtral_family(), qwen2_family(),
    qwen3_family(), qwen3_moe_family(), gemma2_family(), gemma3_family(), phi3_family(),
    smollm3_family(), olmo2_family(), granite_family();

std::span<const ModelFamily> families() {
  static const std::vector kFamilies = {
      gpt2_family(),    llama_family(),     mistral_family(), mixtral_family(), qwen2_family(),
      qwen3_family(),   qwen3_moe_family(), gemma2_family(),  gemma3_family(),  phi3_family(),
      smollm3_family(), olmo2_family(),     granite_family()};
  return kFamilies;
}

namespace {

// The longest subsequence that the two have in common.
int letters_in_common(const std::string& a, const std::string& b) {
  std::vector<int> row(b.size() + 1);
  for (const char letter : a) {
    const std::vector<int> above = row;
    for (std::size_t j = 0; j < b.size(); ++j) {
      row[j + 1] = letter == b[j] ? above[j] + 1 : std::max(above[j + 1], row[j]);
    }
  }
  return row.back();
}

int version_in(const std::string& name) {
  const std::size_t digit = name.find_first_of("0123456789");
  return digit == std::string::npos ? 1 : name[digit] - '0';
}

// In order: both have experts or neither, a like name, a near version, and few keys missing.
std::array<int, 4> likeness(const ModelFamily& family, const std::string& model_type,
                            const io::JsonView& config) {
  const io::Json defaults = io::Json::parse(family.defaults);
  int missing = 0;
  for (const auto& item : defaults.items()) missing += config[item.key()].is_null() ? 1 : 0;
  const bool has_experts = std::ranges::any_of(config.keys(), [&](const std::string& key) {
    return key.find("experts") != std::string::npos && !config[key].is_null();
  });
  const int letters = letters_in_common(family.name, model_type);
  const bool is_namesake = 4 * letters >= 3 * family.name.substr(0, family.name.find('_')).size();
  return {has_experts == defaults.contains("num_experts_per_tok"), is_namesake ? letters : 0,
          is_namesake ? -std::abs(version_in(family.name) - version_in(model_type)) : 0, -missing};
}

}  // namespace

std::vector<std::string> family_names() {
  std::vector<std::string> names(families().size());
  std::ranges::transform(families(), names.begin(), &ModelFamily::name);
  return names;
}

const ModelFamily& family_named(std::string_view name) {
  return families()[index_of_choice("family", name, family_names())];
}

const ModelFamily& family_of(const io::JsonView& config) {
  constexpr int kLongest = 60;
  const std::string model_type = config["model_type"].text().substr(0, kLongest);
  const auto found = std::ranges::find(families(), model_type, &ModelFamily::model_type);
  if (found != families().end()) return *found;

  const ModelFamily& nearest = *std::ranges::max_element(
      families(), {},
      [&](const ModelFamily& family) { return likeness(family, model_type, config); });
  config["model_type"].reject(
      fmt::format("is {}, which Octile does not support; the nearest family that it has is {}",
                  io::to_text(model_type), nearest.name));
}

}  // namespace octile::models
