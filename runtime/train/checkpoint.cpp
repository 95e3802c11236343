#include "octile/runtime/train/checkpoint.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"
#include "octile/runtime/io/checksums.h"
#include "octile/runtime/io/file.h"
#include "octile/runtime/io/run_folder.h"
#include "octile/runtime/io/stored_path.h"
#include "octile/runtime/io/tensor_file.h"
#include "octile/runtime/models/hub_model.h"
#include "octile/runtime/train/saved_state.h"

namespace octile::train {
namespace {

using io::file_in;
using io::Json;
using io::kCheckpointVersion;
using models::kScalingFile;

std::vector<std::string> slot_names(const ScalingState& scaling) {
  std::vector<std::string> names;
  if (scaling.state().empty()) return names;
  names.reserve(scaling.size());
  for (int slot = 0; slot < scaling.size(); ++slot) names.push_back(scaling.name(slot));
  return names;
}

// The presets turn these on, but a run that began without them keeps its arithmetic.
Json with_later_settings_off(Json config) {
  if (!config.is_object()) return config;
  for (const char* key : {"fp8_fast_accumulation", "single_pass", "pack"})
    config.emplace(key, false);
  return config;
}

// Reads a checkpoint's JSON, and names the file and the key when something is amiss.
class Record {
 public:
  explicit Record(std::string path) : path_(std::move(path)), json_(io::read_json(path_)) {}

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] bool has(const char* key) const { return json_.contains(key); }
  [[nodiscard]] const Json& at(const char* key) const {
    require(json_.contains(key), "'{}' has no \"{}\"", path_, key);
    return json_[key];
  }
  template <class T>
  [[nodiscard]] T get(const char* key) const {
    try {
      return at(key).get<T>();
    } catch (const Json::exception&) {
      reject("{} has a value of the wrong type", label(key));
    }
  }
  // For a key that older checkpoints lack.
  template <class T>
  [[nodiscard]] T get_or(const char* key, const T& absent) const {
    return json_.contains(key) ? get<T>(key) : absent;
  }
  [[nodiscard]] std::int64_t count(const char* key) const {
    return parse_integer(label(key), at(key).dump(), 0, std::int64_t{1} << 62);
  }
  // JSON has no NaN, which is written as null.
  [[nodiscard]] double loss(const char* key) const {
    return at(key).is_null() ? Progress::kNoLoss : get<double>(key);
  }

 private:
  [[nodiscard]] std::string label(const char* key) const {
    return fmt::format("\"{}\" (in '{}')", key, path_);
  }

  std::string path_;
  Json json_;
};

// The file is a copy of the original model's, and would overrule config.json.
void add_end_tokens(const std::string& path, const std::vector<std::int32_t>& end_tokens) {
  if (!io::exists(path)) return;
  Json settings = io::read_json(path);
  if (!settings.contains("eos_token_id")) return;
  Json& ids = settings["eos_token_id"];
  const auto is_named = [&](std::int32_t id) { return std::count(ids.begin(), ids.end(), id) > 0; };
  if (std::ranges::all_of(end_tokens, is_named)) return;
  ids = end_tokens;
  io::write_file(path, io::to_text(settings, 2) + "\n");
}

void add_health(Json& record, const HealthRecord& health) {
  record.update({{"mean_loss", health.mean_loss},
                 {"lowest_mean_loss", health.lowest_mean_loss},
                 {"skipped_in_a_row", health.skipped_in_a_row}});
  if (health.blown_up_loss) record["blown_up_loss"] = *health.blown_up_loss;
  if (health.last_good_step) record["last_good_step"] = *health.last_good_step;
}

HealthRecord read_health(const Record& record) {
  if (!record.has("mean_loss")) return {};
  HealthRecord health{record.loss("mean_loss"), record.loss("lowest_mean_loss"),
                      record.count("skipped_in_a_row")};
  if (record.has("blown_up_loss")) health.blown_up_loss = record.loss("blown_up_loss");
  if (record.has("last_good_step")) health.last_good_step = record.count("last_good_step");
  return health;
}

}  // namespace

void write_checkpoint(const Context& context, const std::string& folder, const RunRecord& run,
                      const SavedState& state, const ScalingState& scaling) {
  const auto& [config, data, progress, health, format, base] = run;
  if (format == WeightsFormat::peft) {
    models::write_adapter(folder, config.model, config.lora, state.weights(), base.name);
  } else {
    models::write_checkpoint_weights(folder, config.model, format, state.weights(),
                                     data.end_tokens);
  }
  if (data.tokenizer) data.tokenizer->save(folder);
  add_end_tokens(file_in(folder, models::kGenerationFile), data.end_tokens);
  state.write_optimizer(file_in(folder, kOptimizerFile));
  const std::vector<std::string> slots = slot_names(scaling);
  if (!slots.empty()) io::save_tensors(context, file_in(folder, kScalingFile), scaling.state());
  Json record = {{"format_version", kCheckpointVersion},
                 {"step", progress.step},
                 {"data_position", progress.data_position},
                 {"ranks", progress.ranks},
                 {"data_is_text", data.is_text},
                 {"data_tokens", data.tokens},
                 {"data_digest", data.digest},
                 {"data_are_examples", data.are_examples},
                 {"has_tokenizer", data.tokenizer != nullptr},
                 {"end_tokens", data.end_tokens},
                 {"has_transformers_weights", format == WeightsFormat::transformers},
                 {"rounds_weights", true},
                 {"first_loss", progress.first_loss},
                 {"last_loss", progress.last_loss},
                 {"config", to_json(config)},
                 {"scaling_slots", slots}};
  add_health(record, health);
  if (!progress.initial.empty()) record["init"] = io::to_stored_path(progress.initial);
  if (format == WeightsFormat::transformers)
    record[models::kHubDigestKey] = models::hub_files_digest(folder);
  if (format == WeightsFormat::peft) {
    record[models::kBaseNameKey] = io::to_stored_path(base.name);
    record[models::kBaseDigestKey] = base.digest;
  }
  io::add_checksums(record, folder);
  io::write_file(file_in(folder, io::kCheckpointFile), io::to_text(record, 2) + "\n");
}

std::vector<std::string> transformers_files(const DataSummary& data, WeightsFormat format) {
  if (format == WeightsFormat::octile) return {};
  std::vector<std::string> names;
  if (data.tokenizer) names = data.tokenizer->file_names();
  names.emplace_back(format == WeightsFormat::peft ? models::kAdapterConfigFile
                                                   : models::kConfigFile);
  return names;
}

Checkpoint::Checkpoint(const std::string& folder) : folder_(io::find_checkpoint(folder)) {
  const Record record(file_in(folder_, io::kCheckpointFile));
  const std::int64_t version = record.count("format_version");
  require(version == kCheckpointVersion,
          "'{}' has format version {}, and this Octile reads version {}", record.path(), version,
          kCheckpointVersion);

  assignments_ = parse_assignments(with_later_settings_off(record.at("config")), record.path());
  require(find_assignment(assignments_, "preset") != nullptr, "'{}' names no preset",
          record.path());
  config_ = resolve(assignments_, {});
  data_ = {record.get<bool>("data_is_text"), record.count("data_tokens"),
           record.get_or("data_are_examples", false)};
  if (record.get_or("has_tokenizer", false)) {
    data_.tokenizer = std::make_shared<io::TokenizerFolder>(folder_);
  }
  data_.digest = record.get_or("data_digest", data_.digest);
  data_.end_tokens = record.get_or("end_tokens", data_.end_tokens);
  if (record.get_or("has_transformers_weights", false)) format_ = WeightsFormat::transformers;
  if (config_.lora) {
    format_ = WeightsFormat::peft;
    base_ = {io::from_stored_path(record.get<std::string>(models::kBaseNameKey)),
             record.get<std::string>(models::kBaseDigestKey)};
  }
  progress_ = {record.count("step"), record.count("data_position"), record.loss("first_loss"),
               record.loss("last_loss"), record.get_or("ranks", 1)};
  if (record.has("init")) progress_.initial = io::from_stored_path(record.get<std::string>("init"));
  health_ = read_health(record);
  scaling_slots_ = record.get<std::vector<std::string>>("scaling_slots");
}

bool Checkpoint::has_scaling_for(const Model& model) const {
  return !scaling_slots_.empty() && scaling_slots_ == slot_names(model.scaling()) &&
         config_.options.recipe.scales_like(model.scaling().recipe());
}

void Checkpoint::load(const Context& context, Model& model) const {
  const models::Weights weights =
      format_ == WeightsFormat::peft
          ? models::read_adapter_factors(folder_, config_.model, config_.lora)
          : models::read_checkpoint_weights(folder_, config_.model, format_);
  models::load(context, models::checked_finite(weights, folder_), model.parameters(),
               file_in(folder_, models::weights_file(format_)));
  if (!has_scaling_for(model)) return;
  io::load_tensors(context, file_in(folder_, kScalingFile), model.scaling().state());
  model.scaling().restored(context);
}

void Checkpoint::load_optimizer(const SavedState& state) const {
  state.load_optimizer(file_in(folder_, kOptimizerFile));
}

}  // namespace octile::train
