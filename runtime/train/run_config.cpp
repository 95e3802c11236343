#include "octile/runtime/train/run_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <limits>
#include <nlohmann/json.hpp>
#include <numbers>

#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"
#include "octile/runtime/io/stored_path.h"
#include "octile/runtime/models/sparsity.h"
#include "octile/runtime/train/presets.h"

namespace octile::train {
namespace {

using io::Binding;
using io::Bindings;
using io::Codec;
using io::Json;
using namespace io::codec;

// Kernels count a step's tokens in 32 bits.
constexpr int kMaxCount = std::numeric_limits<int>::max();

// In the order of Recipe::Scaling.
std::vector<std::string> recipe_names() {
  return {"delayed", "current", "block", "mxfp8", "nvfp4"};
}

// The preset is chosen before anything is applied to it.
Codec preset_name(const std::string& member) {
  return {alternatives(preset_names()), [](const Assignment&) {},
          [&member] { return Json(member); }};
}

Bindings bind_model(RunConfig& c) {
  Bindings all = c.model.bind();
  all.insert(all.begin(),
             {"preset", preset_name(c.preset), "The model (tutorial on a GPU, tiny on a CPU)"});
  all.push_back({"sparse", list(c.sparse, "PATTERN")});
  return all;
}

Bindings bind_training(RunConfig& c) {
  Recipe& recipe = c.options.recipe;
  return {
      {"balance_weight", real(c.options.balance_weight, 0, 100)},

      {"data", list(c.data, "FILE"),
       "Text, token shards, chats or other examples (the stride task)"},
      {"val_data", list(c.validation_data, "FILE"), "Held-out data (the last tenth of --data)"},
      {"raw_text", toggle(c.raw_text), "Learn the syntax of JSON or CSV files, as plain text"},
      {"bad_records", choice(c.bad_records, io::bad_records_names()),
       "What to do with bad or overlong records (refuse)"},
      {"pack", toggle(c.pack), "Let examples share a sequence (on; --no-pack pads each)"},
      {"documents", toggle(c.documents), "Attend within each document, and restart positions"},
      {"document_end", integer(c.document_end, -1, 1 << 24),
       "The id that ends a document (the model's end token)"},
      {"steps", integer(c.steps, 1, kMaxCount), "Optimizer steps, those of a resumed run included"},
      {"epochs", real(c.epochs, 0, 1e9), "Passes over the data, in place of --steps"},
      {"batch", integer(c.batch, 1, 65535), "Sequences in a forward pass"},
      {"seq", integer(c.length, 1, 1 << 24), "Tokens in a sequence"},
      {"accumulate", integer(c.accumulate, 1, 1 << 10), "Batches in a step (1)"},
      {"seed", integer(c.seed, 0, std::numeric_limits<std::int64_t>::max()),
       "Of the weights and the data's order (0)"},

      {"lr", real(c.schedule.rate, 0, 10), "Learning rate (3e-4; 3e-3 for tiny)"},
      {"min_lr", real(c.schedule.final_rate, 0, 10), "Decay along a cosine to this (no decay)"},
      {"warmup", integer(c.schedule.warmup, 0, kMaxCount), "Steps of linear warm-up (0)"},
      {"weight_decay", real(c.optimizer.weight_decay, 0, 10), "Of matrices (0.01)"},
      {"clip", real(c.optimizer.clip, 0, 1e9), "Largest gradient norm, or 0 (1 with data, else 0)"},
      {"beta1", real(c.optimizer.beta1, 0, 0.999999)},
      {"beta2", real(c.optimizer.beta2, 0, 0.999999)},

      {"precision", choice(c.options.precision, precision_names()), "Of the GEMMs (fp8)"},
      {"keep_bf16", list(c.options.keep_bf16, "PATTERN"), "Linears that stay in BF16, as '*.fc2'"},
      {"recipe", choice(recipe.scaling, recipe_names()),
       "FP8 scaling, or a microscaling format (delayed)"},
      {"fp8_format", choice(recipe.format, {"hybrid", "e4m3"})},
      {"fp8_margin", integer(recipe.margin, 0, 32)},
      {"fp8_history", integer(recipe.history, 1, 4096)},
      {"fp8_amax", choice(recipe.amax, {"max", "most_recent"})},
      {"fp8_power_of_two_scales", toggle(recipe.power_of_two_scales)},
      {"fp8_fast_accumulation", toggle(recipe.fast_accumulation)},
      {"fp4_stochastic_rounding", toggle(recipe.stochastic_rounding)},
      {"fp4_hadamard_transform", toggle(recipe.hadamard_transform)},
      {"fp4_square_weight_blocks", toggle(recipe.square_weight_blocks)},
      {"fp8_head", toggle(c.options.fp8_head), "Run the head's GEMMs in FP8 too"},
      {"memory", choice(c.options.memory, {"default", "lean"}),
       "Lean has 16-bit weights and narrow moments"},
      {"single_pass", toggle(c.options.single_pass)},
      {"recompute", toggle(c.options.recompute), "Save memory by running each block twice"},

      {"lora", integer(c.lora.rank, 0, 512),
       "Train only adapters of this rank (0, which trains all)"},
      {"lora_alpha", real(c.lora.alpha, 1e-3, 1e6),
       "Updates count alpha / rank times (twice the rank)"},
      {"lora_targets", list(c.lora.targets, "PATTERN"),
       "Linears to adapt, as q_proj or '*.mlp' (all)"},
      {"shard", toggle(c.shard), "Divide master weights and moments among the ranks"},
      {"reduce_dtype", choice(c.reduce_dtype, {"fp32", "bf16"}),
       "Of the gradients that --shard sends (fp32)"},

      {"save_every", integer(c.save_every, 0, kMaxCount), "Steps between checkpoints (at the end)"},
      {"keep", integer(c.keep, 1, kMaxCount), "Checkpoints to keep (3)"},
      {"eval_every", integer(c.eval_every, 0, kMaxCount), "Steps between evaluations (at the end)"},
  };
}

Bindings bind(RunConfig& config) {
  Bindings all = bind_model(config);
  std::ranges::move(bind_training(config), std::back_inserter(all));
  return all;
}

std::vector<std::string> model_keys() {
  RunConfig unused;
  std::vector<std::string> keys;
  for (const Binding& binding : bind_model(unused)) keys.push_back(binding.key);
  return keys;
}

void validate(const RunConfig& config) {
  require(config.model.experts == 0 || config.model.top_k <= config.model.experts,
          "--top-k is {}, and there are only {} experts; lower --top-k, or raise --experts",
          config.model.top_k, config.model.experts);
  const ModelSpec model = config.model.spec();
  models::sparse_linears(model, config.sparse);
  require(config.lora || (!config.lora.alpha && config.lora.targets.empty()),
          "--lora-alpha and --lora-targets need --lora");
  std::ignore = config.lora.options(config.model);
  require(!config.lora || !config.shard,
          "--lora leaves too little for --shard to divide; give one of them");
  require(config.sparse.empty() || !(config.lora || config.shard),
          "a model that is kept 2:4 trains with neither --lora nor --shard");
  require(config.length <= config.model.positions,
          "--seq {} is longer than the model's context of {}", config.length,
          config.model.positions);
  require(config.tokens_per_step() <= kMaxCount,
          "a step of {} tokens is too large; lower --batch, --seq or --accumulate",
          config.tokens_per_step());
  const Schedule& schedule = config.schedule;
  require(schedule.final_rate.value_or(0) <= schedule.rate, "--min-lr {} is above --lr {}",
          schedule.final_rate.value_or(0), schedule.rate);
  require(model.has_experts() || config.model.top_k == Experts().top_k, "--top-k needs --experts");
  require(!config.data.empty() || config.validation_data.empty(), "--val-data needs --data");
  require(!config.data.empty() || !config.documents, "--documents needs --data");
  require(config.documents || config.document_end < 0, "--document-end needs --documents");
  require(!config.data.empty() || config.epochs == 0, "--epochs needs --data");
  require(!config.data.empty() || config.eval_every == 0, "--eval-every needs --data");
}

}  // namespace

float Schedule::rate_at(std::int64_t step, std::int64_t steps) const {
  if (step <= warmup) return static_cast<float>(double{rate} * step / warmup);
  const double last = final_rate.value_or(rate);
  const double angle = std::numbers::pi * (step - warmup) / (steps - warmup);
  return static_cast<float>(last + (rate - last) * (1 + std::cos(angle)) / 2);
}

std::vector<Setting> settings() {
  RunConfig unused;
  std::vector<Setting> all;
  for (const Binding& binding : bind(unused)) {
    all.push_back({binding.key, binding.flag(), binding.codec.value, binding.help,
                   binding.codec.form == Codec::Form::list});
  }
  return all;
}

Assignments parse_assignments(const Json& object, const std::string& path) {
  if (object.contains("model_type")) return parse_assignments({{"hub_config", object}}, path);

  RunConfig unused;
  Assignments assignments = io::parse_assignments(object, path, bind(unused));
  for (Assignment& given : assignments) {
    if (given.key != "data" && given.key != "val_data") continue;
    for (std::string& file : given.values) {
      file = std::filesystem::path(path).parent_path() / io::from_stored_path(file);
    }
  }

  const Assignment* hub = find_assignment(assignments, "hub_config");
  if (hub == nullptr) return assignments;
  const Json config = Json::parse(hub->only_value());
  if (!config.contains("model_type")) return assignments;
  models::ModelSettings model = models::ModelSettings::of(config, path);
  Assignments all = io::parse_assignments(io::to_json(model.bind()), path, bind(unused));
  all.insert(all.end(), assignments.begin(), assignments.end());
  return all;
}

RunConfig resolve(const Assignments& assignments, std::string_view default_preset) {
  const Assignment* name = find_assignment(assignments, "preset");
  const Assignment* data = find_assignment(assignments, "data");
  RunConfig config = preset(name != nullptr ? name->only_value() : default_preset,
                            data != nullptr && !data->values.empty());
  io::apply(assignments, bind(config));

  if (find_assignment(assignments, "context") == nullptr) {
    config.model.positions = config.length;
  } else if (find_assignment(assignments, "seq") == nullptr) {
    config.length = std::min(config.length, config.model.positions);
  }
  // A preset's top-k goes with its experts.
  if (find_assignment(assignments, "top_k") == nullptr && config.model.experts == 0 &&
      !config.model.spec().has_experts()) {
    config.model.top_k = Experts().top_k;
  }
  Recipe& recipe = config.options.recipe;
  if (recipe.is_microscaled() && find_assignment(assignments, "fp8_format") == nullptr)
    recipe.format = Recipe::Format::e4m3;
  if (recipe.is_microscaled()) config.options.fp8_head = false;
  config.options.masked_targets = config.documents;
  if (config.lora) config.lora.alpha = config.lora.alpha_or_default();
  validate(config);
  return config;
}

Json to_json(RunConfig config) {
  for (auto* files : {&config.data, &config.validation_data}) {
    for (std::string& file : *files) file = io::to_stored_path(std::filesystem::absolute(file));
  }
  return io::to_json(bind(config));
}

std::string precision_label(const RunConfig& config) {
  const Recipe& recipe = config.options.recipe;
  if (config.options.precision != Precision::fp8 || !recipe.is_microscaled())
    return std::string(name_of(config.options.precision));
  return recipe_names()[static_cast<std::size_t>(recipe.scaling)];
}

std::string model_name(const RunConfig& config) {
  // The data and --seq set these two in any run.
  RunConfig usual = preset(config.preset, false);
  usual.model.vocabulary = config.model.vocabulary;
  usual.model.positions = config.model.positions;
  const bool is_preset = model_to_json(usual, {}) == model_to_json(config, {});
  return is_preset ? config.preset : config.model.family;
}

Json model_to_json(const RunConfig& config, const std::vector<std::string>& also) {
  const Json all = to_json(config);
  Json object;
  for (const auto& keys : {model_keys(), also}) {
    for (const std::string& key : keys) object[key] = all[key];
  }
  return object;
}

}  // namespace octile::train
