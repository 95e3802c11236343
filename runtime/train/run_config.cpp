#include "octile/runtime/train/run_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <functional>
#include <limits>
#include <nlohmann/json.hpp>
#include <numbers>

#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"
#include "octile/runtime/models/sparsity.h"
#include "octile/runtime/train/presets.h"

namespace octile::train {
namespace {

using io::Json;

// Kernels count a step's tokens in 32 bits.
constexpr int kMaxCount = std::numeric_limits<int>::max();

// How one member of a RunConfig is read from text and written as JSON.
struct Codec {
  std::string value;
  std::function<void(const Assignment&)> read;
  std::function<Json()> write;
  bool several = false;
};

const std::string& only_value(const Assignment& given) {
  require(given.values.size() == 1, "{} takes one value, not {}", given.label, given.values.size());
  return given.values.front();
}

template <class Integer>
Codec integer(Integer& member, std::int64_t least, std::int64_t most) {
  return {"N",
          [=, &member](const Assignment& given) {
            member = parse_integer(given.label, only_value(given), least, most);
          },
          [&member] { return Json(member); }};
}

template <class Real>
Codec real(Real& member, double least, double most) {
  return {"X",
          [=, &member](const Assignment& given) {
            member = static_cast<float>(parse_real(given.label, only_value(given), least, most));
          },
          [&member] {
            const std::optional<float> value = member;
            return value ? Json(io::shortest(*value)) : Json();
          }};
}

// `names` are in the order of the enumeration.
template <class Enum>
Codec choice(Enum& member, const std::vector<std::string>& names) {
  return {fmt::format("{}", fmt::join(names, "|")),
          [=, &member](const Assignment& given) {
            member = static_cast<Enum>(index_of_choice(given.label, only_value(given), names));
          },
          [=, &member] { return Json(names[static_cast<std::size_t>(member)]); }};
}

Codec wide_real(double& member, double least, double most) {
  return {"X",
          [=, &member](const Assignment& given) {
            member = parse_real(given.label, only_value(given), least, most);
          },
          [&member] { return Json(member); }};
}

Codec toggle(bool& member) {
  return {"", choice(member, {"false", "true"}).read, [&member] { return Json(member); }};
}

Codec list(std::vector<std::string>& member, std::string value) {
  return {std::move(value), [&member](const Assignment& given) { member = given.values; },
          [&member] { return Json(member); }, true};
}

// The preset is chosen before anything is applied to it.
Codec preset_name(const std::string& member) {
  return {fmt::format("{}", fmt::join(preset_names(), "|")), [](const Assignment&) {},
          [&member] { return Json(member); }};
}

struct Binding {
  std::string key;
  Codec codec;
  std::string help;  // a setting with none has no flag
};

std::vector<Binding> bind_model(RunConfig& c) {
  Rotary& rotary = c.model.rotary;
  return {
      {"preset", preset_name(c.preset), "The model (tutorial on a GPU, tiny on a CPU)"},
      {"family", choice(c.model.family, {"gpt2", "llama"}), "The kind of layers (gpt2)"},
      {"vocabulary", integer(c.model.vocabulary, 2, 1 << 24)},
      {"context", integer(c.model.positions, 1, 1 << 24)},
      {"width", integer(c.model.width, 1, 1 << 20)},
      {"heads", integer(c.model.heads, 1, 1 << 16)},
      {"kv_heads", integer(c.model.kv_heads, 0, 1 << 16)},
      {"head_size", integer(c.model.head_size, 0, 1 << 20)},
      {"hidden", integer(c.model.hidden, 0, 1 << 22)},
      {"layers", integer(c.model.layers, 1, 1 << 10)},
      {"tied_head", toggle(c.model.tied_head)},
      {"norm_epsilon", real(c.model.norm_epsilon, 0, 1)},
      {"rope_theta", wide_real(rotary.theta, 0, 1e30)},
      {"rope_factor", wide_real(rotary.factor, 1, 1e30)},
      {"rope_low_frequency_factor", wide_real(rotary.low_frequency_factor, 0, 1e30)},
      {"rope_high_frequency_factor", wide_real(rotary.high_frequency_factor, 0, 1e30)},
      {"rope_original_context", integer(rotary.original_positions, 0, 1 << 24)},
      {"experts", integer(c.model.experts, 0, 1 << 16), "Make each MLP a mixture of this many (0)"},
      {"top_k", integer(c.model.top_k, 1, 1 << 16), "Experts that each token goes to (2)"},
      {"sparse", list(c.sparse, "PATTERN")},
  };
}

std::vector<Binding> bind_training(RunConfig& c) {
  Recipe& recipe = c.options.recipe;
  return {
      {"balance_weight", real(c.options.balance_weight, 0, 100)},

      {"data", list(c.data, "FILE"),
       "Text, token shards or prompts and completions (the stride task)"},
      {"val_data", list(c.validation_data, "FILE"), "Held-out data (the last tenth of --data)"},
      {"steps", integer(c.steps, 1, kMaxCount), "Optimizer steps, those of a resumed run included"},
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

      {"precision", choice(c.options.precision, {"fp8", "bf16", "fp32"}), "Of the GEMMs (fp8)"},
      {"keep_bf16", list(c.options.keep_bf16, "PATTERN"), "Linears that stay in BF16, as '*.fc2'"},
      {"recipe", choice(recipe.scaling, {"delayed", "current", "block"}), "FP8 scaling (delayed)"},
      {"fp8_format", choice(recipe.format, {"hybrid", "e4m3"})},
      {"fp8_margin", integer(recipe.margin, 0, 32)},
      {"fp8_history", integer(recipe.history, 1, 4096)},
      {"fp8_amax", choice(recipe.amax, {"max", "most_recent"})},
      {"fp8_power_of_two_scales", toggle(recipe.power_of_two_scales)},
      {"fp8_head", toggle(c.options.fp8_head), "Run the head's GEMMs in FP8 too"},
      {"memory", choice(c.options.memory, {"default", "lean"}),
       "Lean has 16-bit weights and narrow moments"},
      {"recompute", toggle(c.options.recompute), "Save memory by running each block twice"},

      {"save_every", integer(c.save_every, 0, kMaxCount), "Steps between checkpoints (at the end)"},
      {"keep", integer(c.keep, 1, kMaxCount), "Checkpoints to keep (3)"},
      {"eval_every", integer(c.eval_every, 0, kMaxCount), "Steps between evaluations (at the end)"},
  };
}

std::vector<Binding> bind(RunConfig& config) {
  std::vector<Binding> all = bind_model(config);
  std::ranges::move(bind_training(config), std::back_inserter(all));
  return all;
}

std::vector<std::string> model_keys() {
  RunConfig unused;
  std::vector<std::string> keys;
  for (const Binding& binding : bind_model(unused)) keys.push_back(binding.key);
  return keys;
}

std::string with_separator(std::string name, char separator) {
  std::ranges::replace_if(name, [](char c) { return c == '-' || c == '_'; }, separator);
  return name;
}

// Numbers may be quoted, and a list of one may be just its item.
std::vector<std::string> values_of(const Json& value, const std::string& label) {
  std::vector<std::string> values;
  for (const Json& item : value.is_array() ? value : Json::array({value})) {
    require(item.is_primitive(), "{} cannot hold an {}", label, item.type_name());
    values.push_back(item.is_string() ? item.get<std::string>() : item.dump());
  }
  return values;
}

void validate(const RunConfig& config) {
  config.model.validate();
  models::sparse_linears(config.model, config.sparse);
  require(config.length <= config.model.positions,
          "--seq {} is longer than the model's context of {}", config.length,
          config.model.positions);
  require(config.tokens_per_step() <= kMaxCount,
          "a step of {} tokens is too large; lower --batch, --seq or --accumulate",
          config.tokens_per_step());
  const Schedule& schedule = config.schedule;
  require(schedule.final_rate.value_or(0) <= schedule.rate, "--min-lr {} is above --lr {}",
          schedule.final_rate.value_or(0), schedule.rate);
  require(config.model.experts != 0 || config.model.top_k == GptConfig().top_k,
          "--top-k needs --experts");
  require(!config.data.empty() || config.validation_data.empty(), "--val-data needs --data");
  require(!config.data.empty() || config.eval_every == 0, "--eval-every needs --data");
}

}  // namespace

float Schedule::rate_at(std::int64_t step, std::int64_t steps) const {
  if (step <= warmup) return static_cast<float>(double{rate} * step / warmup);
  const double last = final_rate.value_or(rate);
  const double angle = std::numbers::pi * (step - warmup) / (steps - warmup);
  return static_cast<float>(last + (rate - last) * (1 + std::cos(angle)) / 2);
}

Precision supported_precision(Precision wanted, const Target& target) {
  if (target.has_fp8()) return wanted;
  return wanted != Precision::fp32 && target.has_bf16_mma() ? Precision::bf16 : Precision::fp32;
}

std::vector<Setting> settings() {
  RunConfig unused;
  std::vector<Setting> all;
  for (const auto& [key, codec, help] : bind(unused)) {
    const std::string flag = help.empty() ? "" : "--" + with_separator(key, '-');
    all.push_back({key, flag, codec.value, help, codec.several});
  }
  return all;
}

Assignments parse_assignments(const Json& object, const std::string& path) {
  require(object.is_object(), "'{}' must hold an object, such as {{\"width\": 256}}", path);
  std::vector<std::string> keys;
  for (const Setting& setting : settings()) keys.push_back(setting.key);

  Assignments assignments;
  for (const auto& item : object.items()) {
    const std::string& key = keys[index_of_choice(fmt::format("key in '{}':", path),
                                                  with_separator(item.key(), '_'), keys)];
    if (item.value().is_null()) continue;
    require(find_assignment(assignments, key) == nullptr, "'{}' gives the key '{}' twice", path,
            key);
    const std::string label = fmt::format("\"{}\" (in '{}')", item.key(), path);
    std::vector<std::string> values = values_of(item.value(), label);
    if (key == "data" || key == "val_data") {
      for (std::string& file : values) file = std::filesystem::path(path).parent_path() / file;
    }
    assignments.push_back({key, label, std::move(values)});
  }
  return assignments;
}

const Assignment* find_assignment(const Assignments& assignments, std::string_view key) {
  const auto last =
      std::ranges::find(assignments.rbegin(), assignments.rend(), key, &Assignment::key);
  return last == assignments.rend() ? nullptr : &*last;
}

RunConfig resolve(const Assignments& assignments, std::string_view default_preset) {
  const Assignment* name = find_assignment(assignments, "preset");
  const Assignment* data = find_assignment(assignments, "data");
  RunConfig config = preset(name != nullptr ? only_value(*name) : default_preset,
                            data != nullptr && !data->values.empty());
  const std::vector<Binding> bindings = bind(config);
  for (const Assignment& given : assignments) {
    const auto binding = std::ranges::find(bindings, given.key, &Binding::key);
    invariant(binding != bindings.end(), "an assignment names no setting");
    binding->codec.read(given);
  }
  if (find_assignment(assignments, "context") == nullptr) {
    config.model.positions = config.length;
  } else if (find_assignment(assignments, "seq") == nullptr) {
    config.length = std::min(config.length, config.model.positions);
  }
  validate(config);
  return config;
}

Json to_json(RunConfig config) {
  for (auto* files : {&config.data, &config.validation_data}) {
    for (std::string& file : *files) file = std::filesystem::absolute(file);
  }
  Json object;
  for (const Binding& binding : bind(config)) object[binding.key] = binding.codec.write();
  return object;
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
