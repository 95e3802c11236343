#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "octile/runtime/io/settings.h"
#include "octile/runtime/models/family.h"
#include "octile/runtime/models/gpt_config.h"

namespace octile::models {

// Which model a run or a converted model has, as config files and checkpoints say it.
struct ModelSettings {
  // As in GptConfig.
  int vocabulary = 0, positions = 0, width = 0, heads = 0, layers = 0;
  bool tied_head = false;
  int experts = 0, top_k = 2;
  int hidden = 0, kv_heads = 0, head_size = 0;
  float norm_epsilon = 1e-5F;
  Rotary rotary;

  std::string family = "gpt2";
  // Null, or keys of a config.json that go on top of the members above. With a `model_type` it is
  // a whole config.json, which alone says what the model is; the members then only sum it up.
  io::Json hub_config;

  // Those of a whole config.json, which messages call `source`.
  static ModelSettings of(const io::Json& config, const std::string& source);

  // Throws InputError if they describe no model.
  [[nodiscard]] ModelSpec spec() const;
  // Whether `transformers` has this model, and the config.json for it.
  [[nodiscard]] bool has_hub_form() const;
  [[nodiscard]] io::Json to_hub_config() const;

  [[nodiscard]] bool has_whole_hub_config() const { return hub_config.contains("model_type"); }
  [[nodiscard]] const ModelFamily& model_family() const { return family_named(family); }
  [[nodiscard]] int hidden_size() const { return sizes().hidden_size(); }
  [[nodiscard]] AttentionHeads attention_heads() const { return sizes().attention_heads(); }
  [[nodiscard]] io::Bindings bind();

 private:
  [[nodiscard]] GptConfig sizes() const;
};

}  // namespace octile::models
