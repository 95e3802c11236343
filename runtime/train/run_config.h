#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "octile/runtime/io/examples.h"
#include "octile/runtime/io/json.h"
#include "octile/runtime/models/adapter_folder.h"
#include "octile/runtime/models/model.h"
#include "octile/runtime/models/model_settings.h"
#include "octile/runtime/train/optimizer.h"

namespace octile::train {

// A linear warm-up to `rate`, then half a cosine down to `final_rate` at the last step.
struct Schedule {
  float rate = 3e-4F;
  std::optional<float> final_rate;  // `rate` if absent
  int warmup = 0;

  // Steps count from 1.
  [[nodiscard]] float rate_at(std::int64_t step, std::int64_t steps) const;
};

enum class ReduceType : std::uint8_t { fp32, bf16 };

// Everything that decides what a run computes.
struct RunConfig {
  std::string preset;
  models::ModelSettings model;
  TrainingOptions options;
  AdamWOptions optimizer;
  Schedule schedule;
  std::vector<std::string> sparse;  // patterns of the Linears that are kept 2:4
  std::vector<std::string> data, validation_data;
  bool documents = false;  // tokens attend only within their own
  int document_end = -1;   // the token that ends one, or -1 for the model's end tokens
  std::vector<std::int32_t> document_ends;  // which those are, once the data is open
  bool raw_text = false;                    // no file is taken for records
  io::BadRecords bad_records = io::BadRecords::refuse;
  bool pack = true;        // examples may share a window
  bool is_packed = false;  // whether any do, once the data is open
  double epochs = 0;       // that `steps` follows from, if any
  int steps = 0, batch = 0, accumulate = 1;
  int length = 0;  // of a sequence; at most `model.positions`
  std::int64_t seed = 0;
  models::LoraSettings lora;
  bool shard = false;  // the ranks divide the master weights and the moments among them
  ReduceType reduce_dtype = ReduceType::fp32;  // in which shards' gradients travel
  int save_every = 0, keep = 3, eval_every = 0;

  [[nodiscard]] int windows_per_step() const { return batch * accumulate; }
  [[nodiscard]] std::int64_t tokens_per_step() const {
    return std::int64_t{windows_per_step()} * length;
  }
};

// A part of RunConfig that a user can set: a key of config files and checkpoints, and often a flag.
struct Setting {
  std::string key;
  std::string flag;         // empty if it has none
  std::string value, help;  // as in "--steps N  Optimizer steps in all"; a switch has no value
  bool several = false;
};

std::vector<Setting> settings();

using io::Assignment;
using io::Assignments;

// From a JSON object in the file `path`. File names in it are relative to that file. A whole
// config.json of `transformers`, on its own or as "hub_config", gives all the model's settings.
Assignments parse_assignments(const io::Json& object, const std::string& path);

// The preset that they name, or else `default_preset`, with the assignments applied.
RunConfig resolve(const Assignments& assignments, std::string_view default_preset);

// Every setting, so that resolving the result gives the same config from any folder.
io::Json to_json(RunConfig config);
// The preset's name if the model is that preset, and otherwise its family.
std::string model_name(const RunConfig& config);
// The precision's name, or that of a microscaling recipe.
std::string precision_label(const RunConfig& config);
// Only the keys that say what a model is, which neither resuming nor fine-tuning can change, and
// those that are `also` named.
io::Json model_to_json(const RunConfig& config, const std::vector<std::string>& also);

}  // namespace octile::train
