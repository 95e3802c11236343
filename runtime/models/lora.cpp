#include "octile/runtime/models/lora.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>
#include <regex>

#include "octile/autotune/parallel.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/models/adapter_folder.h"
#include "octile/runtime/models/hub_names.h"

namespace octile::models {
namespace {

using io::file_in;
using io::JsonView;
using Tensors = std::map<std::string, HubTensor>;

void require_plain_lora(const JsonView& config) {
  config["peft_type"].require_one_of({R"("LORA")"});
  config["task_type"].require_one_of({"null", R"("CAUSAL_LM")"});
  for (const char* key : {"use_dora", "use_qalora", "use_bdlora", "lora_bias"})
    config[key].require_one_of({"null", "false"});
  for (const char* key : {"alora_invocation_tokens", "arrow_config", "layer_replication",
                          "target_parameters", "trainable_token_indices"}) {
    config[key].require_one_of({"null", "[]"});
  }
  // The other initialisations change the base's weights too.
  config["init_lora_weights"].require_one_of(
      {"null", "true", "false", R"("gaussian")", R"("eva")", R"("orthogonal")"});
}

// The value of the first pattern that ends the module's name, or else that of `key`.
double setting_for(const std::string& module, const JsonView& config, const std::string& key,
                   const std::string& patterns_key) {
  constexpr double kLargest = HubConfig::kLargestSize;
  constexpr std::size_t kLongestPattern = 1024;  // std::regex recurses
  const JsonView patterns = config[patterns_key];
  if (patterns.is_null()) return config[key].real(0, kLargest);
  for (const std::string& pattern : patterns.keys()) {
    if (pattern.size() > kLongestPattern) patterns.reject("has a pattern that is too long");
    try {
      if (std::regex_match(module, std::regex(R"((.*\.)?()" + pattern + ")")))
        return patterns[pattern].real(0, kLargest);
    } catch (const std::regex_error&) {
      patterns[pattern].reject("is not a regular expression that Octile can read");
    }
  }
  return config[key].real(0, kLargest);
}

// By the names that the tensors have in the base model.
Tensors read_adapter(const std::string& folder) {
  const std::string path = file_in(folder, kAdapterWeightsFile);
  require(io::exists(path) || !io::exists(file_in(folder, "adapter_model.bin")),
          "'{}' has its adapter only as a pickle, which Octile never reads; get it as safetensors",
          folder);
  const auto file = std::make_shared<const io::SafetensorsFile>(path);
  Tensors tensors;
  for (const io::StoredTensor& stored : file->tensors()) {
    std::string name = stored.name;
    // Beside an embedding or a head that it trained whole, PEFT saves the base's.
    if (name.find(".original_module.") != std::string::npos) continue;
    if (name.starts_with(kAdapterPrefix)) name.erase(0, kAdapterPrefix.size());
    for (const std::string_view wrapper : {".base_layer", ".modules_to_save"}) {
      if (const std::size_t at = name.find(wrapper); at != std::string::npos)
        name.erase(at, wrapper.size());
    }
    (tensors[name] = hub_tensor(file, stored, folder)).require_wide();
  }
  return tensors;
}

// weight + scale * b * a, or with that product transposed.
HostTensor updated(const HostTensor& weight, const HostTensor& a, const HostTensor& b, float scale,
                   bool transposed) {
  const std::vector<float> left = (transposed ? a.transposed() : b).values();
  const std::vector<float> right = (transposed ? b.transposed() : a).values();
  const std::int64_t rank = a.extents[0], columns = weight.extents[1];
  std::vector<float> values = weight.values();
  autotune::for_each_in_parallel(weight.extents[0], [&](std::size_t row) {
    std::vector<float> update(columns);
    for (std::int64_t k = 0; k < rank; ++k) {
      const float factor = left[row * rank + k];
      for (std::int64_t i = 0; i < columns; ++i) update[i] += factor * right[k * columns + i];
    }
    for (std::int64_t i = 0; i < columns; ++i) values[row * columns + i] += scale * update[i];
  });
  return HostTensor::of(f32, weight.extents, std::move(values));
}

class Merge {
 public:
  Merge(const std::string& folder, HubTensors& base)
      : config_(file_in(folder, kAdapterConfigFile)), base_(base) {
    require_plain_lora(config_);
  }

  // With `rows`, it has that many, whatever the base's has.
  void replace(const std::string& name, const HubTensor& tensor, std::optional<int> rows) {
    Extents wanted = take_base(name, tensor).extents;
    if (rows && !wanted.empty()) wanted[0] = *rows;
    tensor.require_extents(wanted);
    base_.put(base_.without_prefix(name), tensor);
  }

  void update(const std::string& module, const HubTensor& a, const HubTensor& b, bool transposed) {
    const std::string name = module + ".weight";
    HubTensor weight = take_base(name, a);
    weight.require_wide();
    require(weight.extents.size() == 2, "'{}': tensor '{}' adapts a weight that is no matrix",
            a.folder, a.name);
    const auto rank = static_cast<std::int64_t>(setting_for(module, config_, "r", "rank_pattern"));
    const Extents of_a = {rank, weight.extents[transposed ? 0 : 1]};
    const Extents of_b = {weight.extents[transposed ? 1 : 0], rank};
    require(rank > 0 && a.extents == of_a && b.extents == of_b,
            "'{}': the factors of {} are [{}] and [{}], but its rank and '{}' make them [{}] and "
            "[{}]",
            a.folder, module, fmt::join(a.extents, ", "), fmt::join(b.extents, ", "),
            base_.folder(), fmt::join(of_a, ", "), fmt::join(of_b, ", "));

    const float scale = setting_for(module, config_, "lora_alpha", "alpha_pattern") /
                        (config_["use_rslora"].boolean(false) ? std::sqrt(rank) : rank);
    weight.element = f32;
    weight.read = [read = weight.read, a = a.read, b = b.read, scale, transposed] {
      return updated(read(), a(), b(), scale, transposed);
    };
    base_.put(base_.without_prefix(name), std::move(weight));
  }

 private:
  HubTensor take_base(const std::string& name, const HubTensor& user) {
    const std::string bare = base_.without_prefix(name);
    require(base_.has(bare), "'{}' has a tensor '{}', which '{}' has no place for", user.folder,
            user.name, base_.folder());
    return base_.take(bare);
  }

  JsonView config_;
  HubTensors& base_;
};

}  // namespace

int merge_adapter(const std::string& folder, HubTensors& base, const ModelSpec& model,
                  const TensorNames& names) {
  Merge merge(folder, base);
  const Tensors adapter = read_adapter(folder);

  // PEFT adapts the two uses of a tied weight separately.
  const std::string table = names.outside_blocks.at("token_embedding").front() + ".weight";
  if (model.tied_head && base.has(table) != base.has(kHubHead)) {
    const HubTensor tied = base.take(base.has(table) ? table : kHubHead);
    base.put(table, tied);
    base.put(kHubHead, tied);
  }

  // PEFT saves the embedding and the head whole if tokens were added to them.
  int vocabulary = model.vocabulary;
  for (const auto& [name, tensor] : adapter) {
    if (base.without_prefix(name) == table && tensor.extents.size() == 2)
      vocabulary = std::clamp<std::int64_t>(tensor.extents[0], 1, HubConfig::kLargestSize);
  }

  const auto factor = [&](const std::string& name) -> const HubTensor& {
    require(adapter.contains(name), "'{}' has no tensor '{}'", folder, name);
    return adapter.at(name);
  };
  std::map<std::string, bool> modules;  // and whether each is an embedding
  for (const auto& [name, tensor] : adapter) {
    const std::size_t at = name.rfind(".lora_");
    const std::string kind = at == std::string::npos ? "" : name.substr(at + 1);
    const bool is_embedding = kind == "lora_embedding_A" || kind == "lora_embedding_B";
    if (is_embedding || kind == "lora_A.weight" || kind == "lora_B.weight") {
      modules[name.substr(0, at)] = is_embedding;
    } else {
      const std::string bare = base.without_prefix(name);
      const bool has_a_row_per_token = bare == table || bare == kHubHead;
      merge.replace(name, tensor, has_a_row_per_token ? std::optional(vocabulary) : std::nullopt);
    }
  }
  for (const auto& [module, is_embedding] : modules) {
    const char* form = is_embedding ? "{}.lora_embedding_{}" : "{}.lora_{}.weight";
    const bool is_in_block = base.without_prefix(module).starts_with(names.blocks);
    merge.update(module, factor(fmt::format(fmt::runtime(form), module, 'A')),
                 factor(fmt::format(fmt::runtime(form), module, 'B')),
                 is_embedding || (is_in_block && names.transposed));
  }
  return vocabulary;
}

}  // namespace octile::models
