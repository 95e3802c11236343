#include "octile/runtime/models/model_folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "octile/autotune/digest.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/io/checksums.h"
#include "octile/runtime/io/run_folder.h"
#include "octile/runtime/io/safetensors.h"
#include "octile/runtime/io/stored_path.h"
#include "octile/runtime/models/hub_fp4.h"
#include "octile/runtime/models/hub_model.h"
#include "octile/runtime/models/hub_weights.h"
#include "octile/runtime/models/lora.h"
#include "octile/runtime/models/quantized_linears.h"
#include "octile/runtime/models/sparsity.h"

namespace octile::models {
namespace {

using io::file_in;

constexpr std::string_view kConvertedFile = "converted.json";
// A model gets the oldest version that can hold it.
constexpr int kConvertedVersion = 1, kFp4Version = 2;
// Taking an offset from a gain rounds it, and a resumed run must go on from the very same bits.
constexpr std::string_view kExactGainsFile = "gains.safetensors";

// What a checkpoint's record and a converted model's have in common.
StoredModel open_record(const std::string& folder, const io::JsonView& record, int version) {
  record["format_version"].require_one_of({std::to_string(version)});

  StoredModel model{.folder = folder};
  const io::Json config = record["config"].to_json();
  require(record["config"]["preset"].is_text(), "'{}' names no preset", record.path());
  const io::Bindings bindings = model.bind();
  io::Json own = io::Json::object();
  for (const io::Binding& binding : bindings)
    own[binding.key] = config.value(binding.key, io::Json());
  // An older run's context is its sequence length.
  if (own["context"].is_null()) own["context"] = config.value("seq", io::Json());
  io::apply(io::parse_assignments(own, record.path(), bindings), bindings);
  model.spec = model.settings.spec();

  for (const char* key : {"preset", "seq", "batch", "lr"}) {
    model.fine_tuning[key] = config.value(key, io::Json());
  }
  if (model.settings.has_whole_hub_config())
    model.fine_tuning["balance_weight"] = config.value("balance_weight", io::Json());

  model.is_text = record["data_is_text"].boolean(false);
  if (record["has_tokenizer"].boolean(false)) {
    model.tokenizer = std::make_shared<io::TokenizerFolder>(folder);
  }
  for (const io::JsonView& id : record["end_tokens"].items()) {
    model.end_tokens.push_back(id.integer(0, HubConfig::kLargestSize));
  }
  return model;
}

// None unless the run has a delayed scale for every FP8 Linear.
InputScales trained_input_scales(const std::string& folder,
                                 const std::vector<io::JsonView>& slots) {
  if (slots.empty()) return {};
  const io::SafetensorsFile file(file_in(folder, kScalingFile));
  const io::StoredTensor& scales = file.at("scaling.scales");
  require(scales.element == f32 && scales.extents == Extents{std::ssize(slots)},
          "'{}' does not have one f32 scale for each slot of the checkpoint", file.path());
  const auto is_set = [](std::byte part) { return part != std::byte{0}; };
  if (std::ranges::any_of(file.at("scaling.lacks_history").bytes, is_set)) return {};

  const std::vector<float> values = HostTensor::of(scales).values();
  InputScales found;
  for (std::size_t slot = 0; slot < values.size(); ++slot) {
    const std::string& name = slots[slot].text();
    if (name.ends_with(".input")) found[name.substr(0, name.rfind('.'))] = values[slot];
  }
  return found;
}

StoredModel open_checkpoint(const std::string& folder, const io::JsonView& record) {
  StoredModel model = open_record(folder, record, io::kCheckpointVersion);
  const WeightsFormat format = record["has_transformers_weights"].boolean(false)
                                   ? WeightsFormat::transformers
                                   : WeightsFormat::octile;
  model.weights = read_checkpoint_weights(folder, model.settings, format);
  model.rounds_weights = record["rounds_weights"].boolean(false);
  io::verify_checksums(folder, io::kWeightsFile);
  // A Hugging Face model may have been fine-tuned on data far narrower than what it will meet.
  if (format == WeightsFormat::octile)
    model.input_scales = trained_input_scales(folder, record["scaling_slots"].items());
  return model;
}

StoredModel open_converted(const std::string& folder) {
  const io::JsonView record(file_in(folder, kConvertedFile));
  const io::JsonView version = record["format_version"];
  version.require_one_of({std::to_string(kConvertedVersion), std::to_string(kFp4Version)});
  StoredModel model = open_record(folder, record, version.integer(kConvertedVersion, kFp4Version));
  auto [weights, input_scales, packed] = read_octile_weights(file_in(folder, io::kWeightsFile));
  model.weights = std::move(weights);
  model.input_scales = std::move(input_scales);
  model.packed = std::move(packed);
  return model;
}

// With the adapter in the folder `adapter` merged, if one is given.
StoredModel open_hugging_face(const std::string& folder, const std::string& adapter = "") {
  const std::string path = file_in(folder, kConfigFile);
  io::Json config = read_hub_config(path);
  const io::JsonView quantization = io::JsonView(config, path)[kQuantizationKey];
  config.erase(kQuantizationKey);
  HubModel hub = describe_hub_model(io::JsonView(config, path));

  HubTensors tensors(folder, hub.family->names.prefix);
  const Fp4Checkpoint fp4 = dequantize_fp4(tensors, quantization);
  const Fp8Checkpoint fp8 =
      is_fp4_checkpoint(quantization) ? Fp8Checkpoint() : dequantize(tensors, quantization);
  if (!adapter.empty()) {
    const int vocabulary = merge_adapter(adapter, tensors, hub.spec, hub.family->names);
    if (vocabulary != hub.spec.vocabulary) {
      (config.contains("text_config") ? config["text_config"] : config)["vocab_size"] = vocabulary;
      hub = describe_hub_model(io::JsonView(config, path));
    }
  }
  auto [weights, unused] = read_hub_weights(std::move(tensors), hub.spec, hub.family->names);

  StoredModel model{.folder = adapter.empty() ? folder : adapter,
                    .base = adapter.empty() ? "" : folder,
                    .precision = Precision::bf16,
                    .is_imported = true};
  if (hub.spec.tied_head && weights.contains("head.weight")) {
    config["tie_word_embeddings"] = false;
    model.notices.push_back(fmt::format(
        "'{}' ties the head to the token embedding, but the weights differ, so both are kept",
        path));
  }
  model.settings = ModelSettings::of(config, path);
  model.spec = model.settings.spec();
  model.weights = std::move(weights);
  if (hub.family->adjust != nullptr) hub.family->adjust(model.spec, model.weights);
  if (adapter.empty()) {
    adopt_fp8(model, fp8);
    adopt_fp4(model, fp4);
  }

  model.fine_tuning = {
      {"preset", "gpt2"}, {"seq", std::min(model.spec.positions, 256)}, {"batch", 8}, {"lr", 5e-5}};
  if (model.spec.has_experts()) model.fine_tuning["balance_weight"] = hub.balance_weight;

  model.end_tokens = read_end_tokens(folder);
  const bool brings_tokenizer = !adapter.empty() && io::TokenizerFolder::is_in(adapter);
  if (brings_tokenizer || io::TokenizerFolder::is_in(folder)) {
    model.is_text = true;
    model.tokenizer = std::make_shared<io::TokenizerFolder>(brings_tokenizer ? adapter : folder);
  }

  std::ranges::copy(hub.notices(path), std::back_inserter(model.notices));
  if (!unused.empty()) {
    model.notices.push_back(
        fmt::format("'{}' has tensors that the text model of its config.json has no place for, "
                    "and that are not used: {}",
                    folder, some_of(unused)));
  }
  if (hub.has_dropout) {
    model.training_notices.emplace_back(
        "Octile trains without the dropout that config.json asks for");
  }
  if (hub.balance_weight > 0) {
    model.training_notices.emplace_back(
        "Octile balances each layer's experts on their own, where transformers pools all layers");
  }
  return model;
}

// The first of these with the weights that the run adapted: `hint`, the folder where it last found
// them, and the model that its adapter_config.json names.
std::string find_base(const std::string& folder, const io::JsonView& record, const FindModel& find,
                      const std::string& hint = "") {
  const auto is_base = [&](const std::string& one) {
    return !one.empty() && io::exists(file_in(one, kConfigFile)) &&
           digest_of_weights(one) == record[kBaseDigestKey].text();
  };
  for (const std::string& one : {hint, io::from_stored_path(record["init"].text())}) {
    if (is_base(one)) return one;
  }
  std::string named =
      base_of_adapter(holds_adapter(folder) ? folder : io::find_checkpoint(folder), find);
  require(is_base(named), "'{}' is an adapter for other weights than those that are now in '{}'",
          folder, named);
  return named;
}

// Without what a save rewrites, and whatever the order of its keys.
nlohmann::json config_as_saved(const StoredModel& model) {
  return nlohmann::json::parse(hub_config_text(model.settings.to_hub_config(), {}));
}

// Whoever saves over a run's adapter with PEFT, which replaces the link, means that adapter.
StoredModel open_adapted(const std::string& folder, const std::string& checkpoint,
                         const io::JsonView& record, const FindModel& find) {
  const StoredModel run = open_record(checkpoint, record, io::kCheckpointVersion);
  const std::string shown = file_in(folder, kAdapterWeightsFile);
  const bool is_replaced = io::exists(shown) && !std::filesystem::is_symlink(shown) &&
                           io::MappedFile(shown).text() !=
                               io::MappedFile(file_in(checkpoint, kAdapterWeightsFile)).text();
  if (!is_replaced) {
    io::verify_checksums(checkpoint, kAdapterWeightsFile);
    io::verify_checksums(checkpoint, kAdapterConfigFile);
  }
  StoredModel model =
      open_hugging_face(find_base(folder, record, find), is_replaced ? folder : checkpoint);
  if (!is_replaced && config_as_saved(model) != config_as_saved(run)) {
    model.notices.push_back(fmt::format("'{}' has changed since the adapter was trained",
                                        file_in(model.base, kConfigFile)));
  }
  model.is_text = run.is_text;
  model.end_tokens = run.end_tokens;
  if (is_replaced) {
    model.notices.push_back(fmt::format(
        "'{}' is not the adapter that the run saved, and is used in place of that", shown));
  }
  return model;
}

// Whoever edits a run's config.json, or saves over it with `transformers`, means those files.
StoredModel open_run(const std::string& folder, const FindModel& find) {
  const std::string checkpoint = io::find_checkpoint(folder);
  const io::JsonView record(file_in(checkpoint, io::kCheckpointFile));
  if (!record[kBaseDigestKey].is_null()) return open_adapted(folder, checkpoint, record, find);
  const io::JsonView saved = record[kHubDigestKey];
  if (saved.is_null() || !io::exists(file_in(folder, kConfigFile)) ||
      saved.text() == hub_files_digest(folder)) {
    return open_checkpoint(checkpoint, record);
  }
  StoredModel model = open_hugging_face(folder);
  model.notices.push_back(
      fmt::format("the configuration in '{}' has changed since the run saved it, so it is read as "
                  "a Hugging Face folder",
                  folder));
  return model;
}

StoredModel open_any(const std::string& folder, const FindModel& find) {
  // A run's folder may hold a config.json too, of its own or of the user's.
  if (io::holds_checkpoint(folder)) return open_run(folder, find);
  if (io::exists(file_in(folder, kConvertedFile))) return open_converted(folder);
  const bool has_config = io::exists(file_in(folder, kConfigFile));
  if (holds_adapter(folder))
    return open_hugging_face(has_config ? folder : base_of_adapter(folder, find), folder);
  require(has_config,
          "'{}' holds no checkpoint and no config.json; give a Hugging Face folder, or one that "
          "'octile train' or 'octile convert' wrote",
          folder);
  return open_hugging_face(folder);
}

}  // namespace

StoredModel open_model(const std::string& folder, const FindModel& find) {
  StoredModel model = open_any(folder, find);
  model.weights = checked_finite(std::move(model.weights), folder);
  return model;
}

StoredModel open_base(const std::string& run, const std::string& checkpoint, const FindModel& find,
                      const std::string& hint) {
  return open_model(
      find_base(run, io::JsonView(file_in(checkpoint, io::kCheckpointFile)), find, hint));
}

std::string_view weights_file(WeightsFormat format) {
  return format == WeightsFormat::peft ? kAdapterWeightsFile : io::kWeightsFile;
}

void save_model(StoredModel model, const std::string& folder) {
  write_octile_weights(file_in(folder, io::kWeightsFile),
                       {model.weights, model.input_scales, model.packed},
                       sparse_linears(model.spec, model.sparse));
  if (model.tokenizer) model.tokenizer->save(folder);
  io::Json config = model.fine_tuning;
  config.update(io::to_json(model.bind()));
  const io::Json record = {
      {"format_version", model.packed.empty() ? kConvertedVersion : kFp4Version},
      {"data_is_text", model.is_text},
      {"has_tokenizer", model.tokenizer != nullptr},
      {"end_tokens", model.end_tokens},
      {"config", config}};
  io::write_file(file_in(folder, kConvertedFile), io::to_text(record, 2) + "\n");
}

std::string hub_files_digest(const std::string& folder) {
  std::string contents;
  for (const std::string_view name : {kConfigFile, kGenerationFile}) {
    const std::string path = file_in(folder, name);
    if (io::exists(path)) contents += io::MappedFile(path).text();
  }
  return autotune::digest(contents);
}

Weights read_checkpoint_weights(const std::string& folder, const ModelSettings& settings,
                                WeightsFormat format) {
  if (format == WeightsFormat::octile)
    return read_octile_weights(file_in(folder, io::kWeightsFile)).weights;

  const TensorNames& names = settings.model_family().names;
  auto [weights, unused] = read_hub_weights({folder, names.prefix}, settings.spec(), names);
  require(unused.empty(), "'{}' has tensors that its model has no place for: {}", folder,
          some_of(unused));
  if (const std::string path = file_in(folder, kExactGainsFile); io::exists(path)) {
    for (auto& [name, gain] : read_octile_weights(path).weights) weights[name] = std::move(gain);
  }
  return weights;
}

void write_checkpoint_weights(const std::string& folder, const ModelSettings& settings,
                              WeightsFormat format, const Weights& weights,
                              const std::vector<std::int32_t>& end_tokens) {
  const std::string path = file_in(folder, io::kWeightsFile);
  if (format == WeightsFormat::octile) return write_octile_weights(path, {weights}, {});

  const TensorNames& names = settings.model_family().names;
  write_hub_parts(path, hub_parts(settings.spec(), names, weights));
  io::write_file(file_in(folder, kConfigFile),
                 hub_config_text(settings.to_hub_config(), end_tokens));
  if (names.gain_offset == 0) return;
  Weights gains = weights;
  std::erase_if(gains, [](const auto& entry) { return !entry.first.ends_with("norm.weight"); });
  write_octile_weights(file_in(folder, kExactGainsFile), {gains}, {});
}

}  // namespace octile::models
