#include "octile/runtime/models/transformers_weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <memory>

#include "octile/compiler/support/error.h"
#include "octile/runtime/io/weight_files.h"

namespace octile::models {
namespace {

constexpr const char* kTokenTable = "token_embedding.weight";
constexpr const char* kPositionTable = "position_embedding.weight";
constexpr const char* kHead = "head.weight";
constexpr const char* kTheirHead = "lm_head.weight";

// One of their tensors: some rows of a parameter.
struct Part {
  std::string name;  // without the prefix
  std::int64_t rows;
};

// Where one of Octile's parameters is among their tensors.
struct Placement {
  std::string parameter;
  std::vector<Part> parts;
  std::int64_t columns = 0;  // none for a vector
  bool transposed = false;

  [[nodiscard]] Extents extents(std::int64_t rows) const {
    return columns == 0 ? Extents{rows} : Extents{rows, columns};
  }
  [[nodiscard]] Extents their_extents(const Part& part) const {
    return transposed ? Extents{columns, part.rows} : extents(part.rows);
  }
};

using Place = std::function<void(const Placement&)>;

void place_gpt2(const GptConfig& config, const Place& place) {
  const std::int64_t width = config.width, hidden = config.hidden_size();
  const auto norm = [&](const std::string& ours, const std::string& theirs) {
    for (const char* kind : {".weight", ".bias"}) place({ours + kind, {{theirs + kind, width}}});
  };
  const auto linear = [&](const std::string& ours, const std::string& theirs, std::int64_t inputs,
                          std::int64_t outputs) {
    place({ours + ".weight", {{theirs + ".weight", outputs}}, inputs, /*transposed=*/true});
    place({ours + ".bias", {{theirs + ".bias", outputs}}});
  };
  place({kTokenTable, {{"wte.weight", config.vocabulary}}, width});
  place({kPositionTable, {{"wpe.weight", config.positions}}, width});
  for (int layer = 0; layer < config.layers; ++layer) {
    const std::string ours = fmt::format("blocks.{}.", layer), theirs = fmt::format("h.{}.", layer);
    norm(ours + "attention.norm", theirs + "ln_1");
    linear(ours + "attention.qkv", theirs + "attn.c_attn", width, 3 * width);
    linear(ours + "attention.projection", theirs + "attn.c_proj", width, width);
    norm(ours + "mlp.norm", theirs + "ln_2");
    linear(ours + "mlp.fc1", theirs + "mlp.c_fc", width, hidden);
    linear(ours + "mlp.fc2", theirs + "mlp.c_proj", hidden, width);
  }
  norm("final_norm", "ln_f");
}

void place_llama(const GptConfig& config, const Place& place) {
  const auto heads = config.attention_heads();
  const std::int64_t width = config.width, hidden = config.hidden_size(), size = heads.size;
  const std::int64_t queries = heads.queries * size, keys = heads.keys * size;
  place({kTokenTable, {{"embed_tokens.weight", config.vocabulary}}, width});
  for (int layer = 0; layer < config.layers; ++layer) {
    const auto stack = [&](const char* ours, std::int64_t columns, std::vector<Part> parts) {
      for (Part& part : parts) part.name = fmt::format("layers.{}.{}.weight", layer, part.name);
      place({fmt::format("blocks.{}.{}.weight", layer, ours), std::move(parts), columns});
    };
    stack("attention.norm", 0, {{"input_layernorm", width}});
    stack("attention.qkv", width,
          {{"self_attn.q_proj", queries}, {"self_attn.k_proj", keys}, {"self_attn.v_proj", keys}});
    stack("attention.projection", queries, {{"self_attn.o_proj", width}});
    stack("mlp.norm", 0, {{"post_attention_layernorm", width}});
    stack("mlp.fc1", width, {{"mlp.gate_proj", hidden}, {"mlp.up_proj", hidden}});
    stack("mlp.fc2", hidden, {{"mlp.down_proj", width}});
  }
  place({"final_norm.weight", {{"norm.weight", width}}});
}

void place_all(const GptConfig& config, const Place& place) {
  (config.family == Family::gpt2 ? place_gpt2 : place_llama)(config, place);
  if (!config.tied_head) place({kHead, {{kTheirHead, config.vocabulary}}, config.width});
}

// Of every name but the head's, in a file of the whole language model.
std::string prefix_of(const GptConfig& config) {
  return config.family == Family::gpt2 ? "transformer." : "model.";
}

// Older files hold causal masks and rotary frequencies, which `transformers` does not read either.
bool is_derived(std::string_view name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         name.ends_with("rotary_emb.inv_freq");
}

// Hands out each of a folder's tensors once, by its name without the prefix.
class Inventory {
 public:
  Inventory(const io::WeightFiles& files, std::string folder, const std::string& prefix)
      : folder_(std::move(folder)) {
    for (const auto& [name, tensor] : files.tensors()) {
      if (is_derived(name)) continue;
      if (name.starts_with(prefix)) prefix_ = prefix;
      const std::string bare = name.substr(name.starts_with(prefix) ? prefix.size() : 0);
      require(left_.emplace(bare, tensor).second,
              "'{}' has the tensor '{}' both with its prefix and without", folder_, bare);
    }
  }

  [[nodiscard]] bool has(const std::string& name) const { return left_.contains(name); }

  const io::StoredTensor* take(const std::string& name, const Extents& extents) {
    require(has(name), "'{}' has no tensor '{}{}'", folder_, name == kTheirHead ? "" : prefix_,
            name);
    const io::StoredTensor* tensor = left_.extract(name).mapped();
    require(tensor->element == f32 || tensor->element == f16 || tensor->element == bf16,
            "'{}': tensor '{}' is {}, and weights must be f32, f16 or bf16", folder_, tensor->name,
            name_of(tensor->element));
    require(tensor->extents == extents, "'{}': tensor '{}' is [{}], but config.json makes it [{}]",
            folder_, tensor->name, fmt::join(tensor->extents, ", "), fmt::join(extents, ", "));
    return tensor;
  }

  void require_empty() const {
    if (left_.empty()) return;
    reject("'{}' has a tensor '{}', which its config.json has no place for", folder_,
           left_.begin()->second->name);
  }

 private:
  std::string folder_, prefix_;  // empty unless the files use it
  io::WeightFiles::Tensors left_;
};

Weight gather(const std::shared_ptr<const io::WeightFiles>& files, Inventory& inventory,
              const Placement& placement) {
  std::vector<const io::StoredTensor*> parts;
  std::int64_t rows = 0;
  for (const Part& part : placement.parts) {
    parts.push_back(inventory.take(part.name, placement.their_extents(part)));
    rows += part.rows;
  }
  const auto is_alike = [&](const auto* part) { return part->element == parts[0]->element; };
  const DType element = std::ranges::all_of(parts, is_alike) ? parts[0]->element : f32;
  const Extents extents = placement.extents(rows);
  return {element, extents, [files, parts, element, extents, transposed = placement.transposed] {
            if (transposed) return HostTensor::of(*parts[0]).transposed();
            HostTensor whole{element, extents};
            const auto append = [&](std::span<const std::byte> bytes) {
              whole.bytes.insert(whole.bytes.end(), bytes.begin(), bytes.end());
            };
            for (const io::StoredTensor* part : parts) {
              part->element == element ? append(part->bytes)
                                       : append(HostTensor::of(*part).as(element).bytes);
            }
            return whole;
          }};
}

std::vector<float> mean_row(const HostTensor& matrix) {
  const std::vector<float> values = matrix.values();
  const std::int64_t rows = matrix.extents[0], width = matrix.extents[1];
  std::vector<double> mean(width);
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t i = 0; i < width; ++i) mean[i] += double{values[row * width + i]} / rows;
  }
  return {mean.begin(), mean.end()};
}

void add_to_rows(Weight& weight, float factor, const std::vector<float>& row) {
  weight.element = f32;
  weight.read = [factor, row, read = weight.read, extents = weight.extents] {
    std::vector<float> values = read().values();
    for (std::size_t first = 0; first < values.size(); first += row.size()) {
      for (std::size_t i = 0; i < row.size(); ++i) values[first + i] += factor * row[i];
    }
    return HostTensor::of(f32, extents, std::move(values));
  };
}

}  // namespace

Weights read_transformers_weights(const std::string& folder, const GptConfig& config) {
  const auto files = std::make_shared<const io::WeightFiles>(folder);
  Inventory inventory(*files, folder, prefix_of(config));
  Weights weights;
  place_all(config, [&](const Placement& placement) {
    weights[placement.parameter] = gather(files, inventory, placement);
  });
  if (inventory.has(kTheirHead)) {
    const Weight& table = weights.at(kTokenTable);
    require(HostTensor::of(*inventory.take(kTheirHead, table.extents)).values() ==
                table.read().values(),
            "'{}': config.json ties {} to the token embedding, but they differ", folder,
            kTheirHead);
  }
  inventory.require_empty();
  return weights;
}

void write_transformers_weights(const std::string& path, const GptConfig& config,
                                const Weights& weights) {
  struct Origin {
    const Weight* weight;
    std::int64_t first_byte;
    bool transposed;
  };
  std::vector<io::TensorHeader> headers;
  std::vector<Origin> origins;
  place_all(config, [&](const Placement& placement) {
    const Weight& weight = weights.at(placement.parameter);
    std::int64_t first_byte = 0;
    for (const Part& part : placement.parts) {
      headers.push_back({(part.name == kTheirHead ? "" : prefix_of(config)) + part.name,
                         weight.element, placement.their_extents(part)});
      origins.push_back({&weight, first_byte, placement.transposed});
      first_byte += part.rows * placement.columns * size_of(weight.element);
    }
  });
  io::write_safetensors(path, headers, [&](std::size_t i, std::span<std::byte> to) {
    const auto [weight, first_byte, transposed] = origins[i];
    const HostTensor whole = transposed ? weight->read().transposed() : weight->read();
    std::copy_n(whole.bytes.begin() + first_byte, to.size(), to.begin());
  });
}

// GPT-2's logits lie around -100, where BF16 steps by 0.5. Taking the mean row from the head moves
// all of a position's logits alike, to around zero. A tied head is also the token table, so the
// position table gets that row instead, and their sums stay the same.
void centre_logits(Weights& weights, const GptConfig& config) {
  Weight& head = weights.at(config.tied_head ? kTokenTable : kHead);
  const std::vector<float> mean = mean_row(head.read());
  add_to_rows(head, -1, mean);
  if (config.tied_head) add_to_rows(weights.at(kPositionTable), 1, mean);
}

}  // namespace octile::models
