#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "octile/runtime/io/tokenizer_folder.h"
#include "octile/runtime/models/inference_model.h"
#include "octile/runtime/models/model_settings.h"
#include "octile/runtime/models/octile_weights.h"

namespace octile::models {

// A Linear's weight with the codes and the scales that an FP8 checkpoint gave it.
struct QuantizedWeight {
  WeightScaling scaling = WeightScaling::tensor;
  std::function<std::vector<std::byte>()> codes;
  std::function<std::vector<float>()> inverse_scales;  // as InferenceModel::state() has them
};

// A model on disk. Its weights are read only as they are needed.
struct StoredModel {
  std::string folder;
  std::string base;  // the folder of the model that an adapter was merged into, if one was
  ModelSettings settings;
  ModelSpec spec;  // as the settings describe it

  // How it is held. The lists are of shell patterns.
  Precision precision = Precision::fp8;
  std::vector<std::string> keep_bf16, sparse;
  bool fp8_head = false;
  io::Json fine_tuning;  // the settings of `train` that are its defaults

  bool is_text = false;  // its tokens stand for text: as its bytes, unless there is a tokenizer
  std::shared_ptr<const io::TokenizerFolder> tokenizer;
  std::vector<std::int32_t> end_tokens;  // any of these ends a text

  Weights weights;
  bool rounds_weights = false;  // its training cast them to FP8 from their BF16 values
  InputScales input_scales;     // none unless they are fixed
  // All of one format. `weights` has the same values, widened, as it has those of `quantized`.
  Fp4Weights packed;

  // Of a Hugging Face folder:
  bool is_imported = false;
  std::vector<std::string> notices, training_notices;
  // By Linear. `weights` has the same values, widened, so whatever changes those must clear this.
  std::map<std::string, QuantizedWeight> quantized;

  // Where its generation_config.json would be.
  [[nodiscard]] const std::string& settings_folder() const { return base.empty() ? folder : base; }
  // As it was stored, but in `wanted`, or the nearest precision that the target has. FP4 weights
  // stay so in BF16.
  [[nodiscard]] InferenceOptions options(Precision wanted, const Target& target) const;
  // The same by one of precision_choices(), or as it was stored if `name` is empty. A precision's
  // name widens any FP4 weights.
  [[nodiscard]] InferenceOptions named_options(const std::string& name, const Target& target) const;
  // Internal: `notices`, and one more if the target lacks the precision of that name.
  [[nodiscard]] std::vector<std::string> notices_for(const std::string& name,
                                                     const Target& target) const;
  // Those from which its weights in `wanted` are cast.
  [[nodiscard]] Weights weights_for(Precision wanted) const;
  // Rejects weights whose names and shapes are not the model's, and a model that the device
  // cannot hold.
  [[nodiscard]] std::unique_ptr<InferenceModel> load(const Context& context,
                                                     const InferenceOptions& options) const;
  [[nodiscard]] io::Bindings bind();
};

// The precisions, and then the microscaling formats.
std::vector<std::string> precision_choices();
// That of the weights' format, if they have one.
std::string precision_name(const InferenceOptions& options);

// Where a weight waits on the device for InferenceModel::set().
Tensor staging_for(const Context& context, const Weight& weight);

}  // namespace octile::models
