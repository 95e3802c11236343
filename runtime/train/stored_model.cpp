#include "octile/runtime/train/stored_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "octile/compiler/interpreter/number_formats.h"
#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"
#include "octile/runtime/device/out_of_memory.h"
#include "octile/runtime/io/json_view.h"
#include "octile/runtime/io/run_folder.h"
#include "octile/runtime/memory/dry_run.h"
#include "octile/runtime/models/sparsity.h"
#include "octile/runtime/models/transformers_config.h"
#include "octile/runtime/models/transformers_weights.h"
#include "octile/runtime/train/presets.h"

namespace octile::train {
namespace {

constexpr std::string_view kConvertedFile = "converted.json";
constexpr int kConvertedVersion = 1;

StoredModel open_run(const std::string& folder) {
  const Checkpoint checkpoint(folder);
  auto [weights, input_scales] = checkpoint.weights();
  return {checkpoint.folder(), checkpoint.config(), checkpoint.data(), std::move(weights),
          std::move(input_scales)};
}

StoredModel open_converted(const std::string& folder) {
  const io::JsonView record(io::file_in(folder, kConvertedFile));
  record["format_version"].require_one_of({std::to_string(kConvertedVersion)});
  const Assignments settings =
      parse_assignments(io::read_json(record.path())["config"], record.path());
  require(find_assignment(settings, "preset") != nullptr, "'{}' names no preset", record.path());

  DataSummary data{.is_text = record["data_is_text"].boolean(false)};
  if (record["has_tokenizer"].boolean(false)) {
    data.tokenizer = std::make_shared<io::TokenizerFolder>(folder);
  }
  for (const io::JsonView& id : record["end_tokens"].items()) {
    data.end_tokens.push_back(id.integer(0, 1 << 24));
  }
  auto [weights, input_scales] = models::read_octile_weights(io::file_in(folder, io::kWeightsFile));
  return {folder, resolve(settings, {}), data, std::move(weights), std::move(input_scales)};
}

StoredModel open_hugging_face(const std::string& folder) {
  const io::JsonView file(io::file_in(folder, models::kConfigFile));
  const auto [shape, has_dropout, unknown_keys] = models::read_transformers_config(file);
  StoredModel model{.folder = folder,
                    .config = fine_tuning_preset(shape),
                    .data = {.end_tokens = models::read_end_tokens(folder)},
                    .weights = models::read_transformers_weights(folder, shape),
                    .is_imported = true,
                    .has_dropout = has_dropout};
  model.config.options.precision = Precision::bf16;
  if (!shape.is_llama()) models::centre_logits(model.weights, shape);
  if (io::TokenizerFolder::is_in(folder)) {
    model.data.is_text = true;
    model.data.tokenizer = std::make_shared<io::TokenizerFolder>(folder);
  }
  if (!unknown_keys.empty()) {
    model.notices.push_back(
        fmt::format("Octile does not know these keys of '{}', and runs without them: {}",
                    file.path(), fmt::join(unknown_keys, ", ")));
  }
  return model;
}

StoredModel open_any(const std::string& folder) {
  // A run's folder may hold a config.json too, of its own or of the user's.
  if (io::holds_checkpoint(folder)) return open_run(folder);
  if (io::exists(io::file_in(folder, kConvertedFile))) return open_converted(folder);
  require(io::exists(io::file_in(folder, models::kConfigFile)),
          "'{}' holds no checkpoint and no config.json; give a Hugging Face folder, or one that "
          "'octile train' or 'octile convert' wrote",
          folder);
  return open_hugging_face(folder);
}

bool holds_only_finite(const models::HostTensor& tensor) {
  std::array<float, 4096> values{};
  const std::size_t width = size_of(tensor.element), size = tensor.bytes.size() / width;
  for (std::size_t first = 0; first < size; first += values.size()) {
    const std::span part = std::span(values).first(std::min(values.size(), size - first));
    interpreter::decode(tensor.element, &tensor.bytes[first * width], part.data(), part.size());
    if (std::ranges::count_if(part, [](float x) { return !std::isfinite(x); }) > 0) return false;
  }
  return true;
}

void require_room(Device& device, const GptConfig& config, const InferenceOptions& options) {
  DryRun dry(device);
  const InferenceGpt model(dry.context(), config, options);
  if (dry.live_bytes() <= device.available_bytes()) return;
  throw OutOfMemory(
      fmt::format("not enough memory: the model takes {} in {}, and the {} has {} free",
                  format_bytes(dry.live_bytes()), name_of(options.precision), device.name(),
                  format_bytes(device.available_bytes())));
}

void set_input_scales(const Context& context, const StoredModel& stored, InferenceGpt& model) {
  for (const auto& [name, tensor] : model.state()) {
    if (!name.ends_with(".input_scale")) continue;
    const auto scale = stored.input_scales.find(name.substr(0, name.rfind('.')));
    require(scale != stored.input_scales.end(), "'{}' has no tensor '{}'", stored.folder, name);
    context.write(tensor, std::vector{scale->second});
  }
}

}  // namespace

InferenceOptions StoredModel::options(Precision precision, const Target& target) const {
  InferenceOptions options{.precision = supported_precision(precision, target),
                           .keep_bf16 = config.options.keep_bf16,
                           .fp8_head = config.options.fp8_head};
  options.calibrated = options.precision == Precision::fp8 && !input_scales.empty();
  // Where there is no sparse product, pruned weights run dense, with their zeros.
  if (target.is_cpu() || (target.has_bf16_mma() && options.precision != Precision::fp32)) {
    options.sparse = models::sparse_linears(config.model, config.sparse);
  }
  return options;
}

void StoredModel::require_weights_fit(Device& device) const {
  DryRun dry(device);
  const InferenceGpt model(dry.context(), config.model, {.precision = Precision::fp32});
  std::map<std::string, models::Extents> shapes;
  for (const auto& [name, extents] : model.parameters()) shapes[name] = extents;
  models::require_fit(weights, shapes, folder);
}

std::unique_ptr<InferenceGpt> StoredModel::load(const Context& context,
                                                const InferenceOptions& options) const {
  require_weights_fit(context.device());
  require_room(context.device(), config.model, options);
  auto model = std::make_unique<InferenceGpt>(context, config.model, options);
  for (const auto& [name, weight] : weights) {
    const Tensor value = staging_for(context, weight);
    weight.read().upload(context, value);
    model->set(context, name, value);
  }
  if (options.calibrated) set_input_scales(context, *this, *model);
  return model;
}

// Widened, and then scaled by its own amax again, an FP8 weight gets the codes that it had.
Tensor staging_for(const Context& context, const models::Weight& weight) {
  return context.empty(is_fp8(weight.element) ? f32 : weight.element, weight.extents);
}

StoredModel open_model(const std::string& folder) {
  StoredModel model = open_any(folder);
  // The scores need not show such damage, since a cast to FP8 saturates.
  for (auto& entry : model.weights) {
    entry.second.read = [read = entry.second.read, name = entry.first, folder] {
      models::HostTensor tensor = read();
      require(holds_only_finite(tensor), "'{}' is damaged: {} holds an infinity or a NaN", folder,
              name);
      return tensor;
    };
  }
  return model;
}

void save_model(const StoredModel& model, const std::string& folder) {
  const RunConfig& config = model.config;
  models::write_octile_weights(io::file_in(folder, io::kWeightsFile),
                               {model.weights, model.input_scales},
                               models::sparse_linears(config.model, config.sparse));
  if (model.data.tokenizer) model.data.tokenizer->save(folder);
  const io::Json record = {{"format_version", kConvertedVersion},
                           {"data_is_text", model.data.is_text},
                           {"has_tokenizer", model.data.tokenizer != nullptr},
                           {"end_tokens", model.data.end_tokens},
                           {"config", model_to_json(config, {"seq", "batch", "lr", "precision",
                                                             "keep_bf16", "fp8_head"})}};
  io::write_file(io::file_in(folder, kConvertedFile), io::to_text(record, 2) + "\n");
}

}  // namespace octile::train
