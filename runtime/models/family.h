#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "octile/runtime/io/json.h"
#include "octile/runtime/models/hub_config.h"
#include "octile/runtime/models/model_spec.h"
#include "octile/runtime/models/weights.h"

// A family of models, as `transformers` has it: docs/families.md says how to add one.
namespace octile::models {

// What `transformers` calls each of Octile's layers. A layer with several names is those tensors
// one after another: queries, keys and values, or gates and values.
struct TensorNames {
  using Layers = std::map<std::string, std::vector<std::string>>;

  std::string prefix;  // of every name but the head's
  std::string blocks;  // is followed by a block's number
  Layers outside_blocks;
  Layers in_block;
  // In place of `in_block` where the MLP is a mixture. "{}" stands for an expert's number.
  Layers in_mixture;
  // The same for a file that stacks all its experts in one tensor, which is only ever read.
  Layers in_stacked_mixture;
  bool transposed = false;  // the blocks' matrices are [inputs, outputs]
  float gain_offset = 0;    // a norm's gain is its tensor plus this
};

struct ModelSettings;

struct ModelFamily {
  std::string name;          // for --family
  std::string model_type;    // in config.json
  std::string architecture;  // the class of the language model
  // A JSON object: what `transformers` takes for the keys that a config.json lacks.
  std::string defaults;
  ModelSpec (*describe)(HubConfig&);
  TensorNames names;

  // The rest is optional.
  // Adds the family's own keys to the config.json of a model that is trained from scratch.
  void (*from_settings)(const ModelSettings&, io::Json& config) = nullptr;
  // Changes a folder's weights as they load, without changing the model's probabilities.
  void (*adjust)(const ModelSpec&, Weights&) = nullptr;
};

std::span<const ModelFamily> families();
std::vector<std::string> family_names();
const ModelFamily& family_named(std::string_view name);
// By the `model_type` of a config.json. Rejects any other, and names the nearest family.
const ModelFamily& family_of(const io::JsonView& config);

}  // namespace octile::models
