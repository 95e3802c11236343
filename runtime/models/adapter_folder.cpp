#include "octile/runtime/models/adapter_folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "octile/autotune/digest.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/io/weight_files.h"
#include "octile/runtime/models/hub_model.h"
#include "octile/runtime/models/hub_names.h"
#include "octile/runtime/models/hub_weights.h"
#include "octile/runtime/nn/layer_name.h"

namespace octile::models {
namespace {

using io::file_in;

// A Linear of `transformers`, as some of the outputs of one of Octile's.
struct Section {
  std::string module;
  std::int64_t first_output, outputs;

  [[nodiscard]] std::string tensor(char factor) const {
    return fmt::format("{}{}.lora_{}.weight", kAdapterPrefix, module, factor);
  }
};

struct Target {
  std::string linear;
  std::int64_t inputs, outputs;
  std::vector<Section> sections;

  [[nodiscard]] std::string down() const { return qualified(linear, LoraOptions::kDown); }
  [[nodiscard]] std::string up() const { return qualified(linear, LoraOptions::kUp); }
};

// As PEFT matches an entry of `target_modules`.
bool names_module(const std::string& pattern, const std::string& module) {
  return module == pattern || module.ends_with("." + pattern);
}

std::string without_kind(const std::string& name) { return name.substr(0, name.rfind('.')); }

std::vector<Section> sections_of(const ParameterShape& weight, const ModelSpec& spec,
                                 const TensorNames& names) {
  const Placement placement = place(weight, spec, names);
  std::vector<Section> sections;
  for (std::int64_t first = 0; const Placement::Part& part : placement.parts) {
    const std::int64_t outputs = part.extents[placement.transposed ? 1 : 0];
    sections.push_back({names.prefix + without_kind(part.name), first, outputs});
    first += outputs;
  }
  return sections;
}

std::vector<Target> targets_of(const ModelSettings& model, const LoraSettings& lora) {
  const ModelSpec spec = model.spec();
  const std::vector<std::string> usual = {spec.has_experts() ? "*.attention" : "*"};
  const bool are_usual =
      lora.targets.empty() || lora.targets == std::vector<std::string>{"all-linear"};
  const std::vector<std::string>& patterns = are_usual ? usual : lora.targets;
  std::map<std::string, ModelSpec::BlockLinear> linears;
  for (const auto& linear : spec.linears({"*"})) linears.emplace(linear.name + ".weight", linear);
  std::set<std::string> whole, unused;
  for (const std::string& pattern : patterns) {
    const auto matches = spec.linears({pattern});
    for (const auto& linear : matches) whole.insert(linear.name);
    if (matches.empty()) unused.insert(pattern);
  }

  std::vector<Target> targets;
  for (const ParameterShape& weight : spec.parameters()) {
    if (!linears.contains(weight.name)) continue;
    Target target{without_kind(weight.name), weight.extents[1], weight.extents[0]};
    for (const Section& section : sections_of(weight, spec, model.model_family().names)) {
      const auto names_it = [&](const std::string& pattern) {
        return names_module(pattern, section.module);
      };
      if (whole.contains(target.linear) || std::ranges::any_of(patterns, names_it))
        target.sections.push_back(section);
      std::erase_if(unused, names_it);
    }
    if (target.sections.empty()) continue;
    require(linears.at(weight.name).experts == 0,
            "{} is a stack of experts, which cannot have an adapter", target.linear);
    targets.push_back(std::move(target));
  }
  if (unused.empty()) return targets;
  reject(
      "the pattern '{}' matches no Linear that can have an adapter; give a module's name as PEFT "
      "takes it, such as q_proj, or a pattern for blocks.N.attention.qkv, "
      "blocks.N.attention.projection, blocks.N.mlp.fc1 or blocks.N.mlp.fc2, such as '*.qkv'",
      *unused.begin());
}

// Where the two factors of a section lie among the stacked ones.
struct Block {
  std::int64_t row, column, rows, columns;

  void for_each_element(std::int64_t whole_columns, const auto& visit) const {
    for (std::int64_t i = 0; i < rows * columns; ++i)
      visit(i, (row + i / columns) * whole_columns + column + i % columns);
  }
};

Block block_of(char factor, const Target& target, std::size_t section, std::int64_t rank) {
  const Section& own = target.sections[section];
  const std::int64_t first = static_cast<std::int64_t>(section) * rank;
  if (factor == 'A') return {first, 0, rank, target.inputs};
  return {own.first_output, first, own.outputs, rank};
}

Weight cut(const Weight& stacked, const Block& block) {
  const Extents extents = {block.rows, block.columns};
  return {f32, extents, [=] {
            const std::vector<float> whole = stacked.read().values();
            std::vector<float> part(block.rows * block.columns);
            block.for_each_element(stacked.extents[1],
                                   [&](auto own, auto there) { part[own] = whole[there]; });
            return HostTensor::of(f32, extents, std::move(part));
          }};
}

// PEFT matches the ends of modules' names, so short ones would also take in other layers.
std::set<std::string> target_modules(const std::vector<Target>& targets, bool are_usual) {
  std::set<std::string> modules;
  for (const Target& target : targets) {
    for (const auto& [module, first, outputs] : target.sections)
      modules.insert(are_usual ? module.substr(module.rfind('.') + 1) : module);
  }
  return modules;
}

}  // namespace

bool holds_adapter(const std::string& folder) {
  return io::exists(file_in(folder, kAdapterConfigFile));
}

std::string base_of_adapter(const std::string& folder, const FindModel& find) {
  const io::JsonView config(file_in(folder, kAdapterConfigFile));
  const io::JsonView name = config["base_model_name_or_path"], revision = config["revision"];
  std::string base = name.text();
  if (find && !io::exists(base))
    base = find(revision.is_null() ? base : fmt::format("{}@{}", base, revision.text()));
  if (!io::exists(file_in(base, kConfigFile))) {
    name.reject(
        fmt::format("is {}, which is not a Hugging Face folder here; download that model, "
                    "and put its folder's path there",
                    io::to_text(name.text())));
  }
  return base;
}

std::string digest_of_weights(const std::string& hub_folder) {
  const io::WeightFiles files(hub_folder);
  std::set<std::string> digests;  // in an order that does not depend on the shards
  for (const auto& [name, tensor] : files.tensors()) {
    digests.insert(name + autotune::digest({reinterpret_cast<const char*>(tensor->bytes.data()),
                                            tensor->bytes.size()}));
  }
  return autotune::digest(fmt::format("{}", fmt::join(digests, " ")));
}

LoraOptions LoraSettings::options(const ModelSettings& model) const {
  if (rank == 0) return {};
  LoraOptions options{rank, alpha_or_default() / static_cast<float>(rank)};
  for (const Target& target : targets_of(model, *this)) {
    for (const Section& section : target.sections)
      options.sections[target.linear].push_back({section.first_output, section.outputs});
  }
  return options;
}

void write_adapter(const std::string& folder, const ModelSettings& model, const LoraSettings& lora,
                   const Weights& factors, const std::string& base_name) {
  const std::vector<Target> targets = targets_of(model, lora);
  std::vector<HubPart> parts;
  for (const Target& target : targets) {
    for (std::size_t i = 0; i < target.sections.size(); ++i) {
      for (const auto& [factor, name] : {std::pair('A', target.down()), {'B', target.up()}}) {
        parts.push_back({target.sections[i].tensor(factor), name,
                         cut(factors.at(name), block_of(factor, target, i, lora.rank))});
      }
    }
  }
  write_hub_parts(file_in(folder, kAdapterWeightsFile), parts);

  // A folder's path is absolute, and only a name has a revision.
  const std::size_t at = base_name.starts_with('/') ? std::string::npos : base_name.find('@');
  // vLLM takes alpha for an integer.
  const float alpha = lora.alpha_or_default();
  const io::Json config = {
      {"peft_type", "LORA"},
      {"task_type", "CAUSAL_LM"},
      {"base_model_name_or_path", base_name.substr(0, at)},
      {"revision", at == std::string::npos ? io::Json() : io::Json(base_name.substr(at + 1))},
      {"r", lora.rank},
      {"lora_alpha", alpha == std::floor(alpha) ? io::Json(static_cast<int>(alpha))
                                                : io::Json(io::shortest(alpha))},
      {"lora_dropout", 0.0},
      {"target_modules", target_modules(targets, lora.targets.empty())},
      {"fan_in_fan_out", model.model_family().names.transposed},
      {"bias", "none"},
      {"inference_mode", true}};
  io::write_file(file_in(folder, kAdapterConfigFile), io::to_text(config, 2) + "\n");
}

Weights read_adapter_factors(const std::string& folder, const ModelSettings& model,
                             const LoraSettings& lora) {
  const auto file =
      std::make_shared<const io::SafetensorsFile>(file_in(folder, kAdapterWeightsFile));
  const auto stacked = [&](char factor, const Target& target, const Extents& extents) {
    std::vector<std::pair<HubTensor, Block>> parts;
    for (std::size_t i = 0; i < target.sections.size(); ++i) {
      const auto& [tensor, block] =
          parts.emplace_back(hub_tensor(file, file->at(target.sections[i].tensor(factor)), folder),
                             block_of(factor, target, i, lora.rank));
      tensor.require_wide();
      tensor.require_extents({block.rows, block.columns});
    }
    return Weight{f32, extents, [parts, extents] {
                    std::vector<float> whole(extents[0] * extents[1]);
                    for (const auto& [tensor, block] : parts) {
                      const std::vector<float> part = tensor.read().values();
                      block.for_each_element(
                          extents[1], [&](auto own, auto there) { whole[there] = part[own]; });
                    }
                    return HostTensor::of(f32, extents, std::move(whole));
                  }};
  };
  Weights factors;
  for (const Target& target : targets_of(model, lora)) {
    const std::int64_t ranks = std::ssize(target.sections) * lora.rank;
    factors[target.down()] = stacked('A', target, {ranks, target.inputs});
    factors[target.up()] = stacked('B', target, {target.outputs, ranks});
  }
  return factors;
}

}  // namespace octile::models
