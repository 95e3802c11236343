#include "octile/runtime/infer/gpt2_folder.h"

#include <fmt/format.h>

#include <algorithm>

#include "octile/compiler/interpreter/number_formats.h"
#include "octile/compiler/support/error.h"

namespace octile::infer {
namespace {

constexpr int kLargestSize = 1 << 24;
constexpr const char* kTokenTable = "token_embedding.weight";
constexpr const char* kPositionTable = "position_embedding.weight";
constexpr const char* kHead = "head.weight";

// A key that is absent has the value that `transformers` gives it.
GptConfig read_config(const io::JsonView& file) {
  file["model_type"].require_one_of({R"("gpt2")"});
  file["architectures"].require_one_of({"null", R"(["GPT2LMHeadModel"])", R"(["GPT2Model"])"});
  file["activation_function"].require_one_of(
      {"null", R"("gelu_new")", R"("gelu_pytorch_tanh")", R"("gelu_fast")"});
  file["layer_norm_epsilon"].require_one_of({"null", "1e-05"});
  file["scale_attn_weights"].require_one_of({"null", "true"});
  for (const char* key : {"scale_attn_by_inverse_layer_idx", "add_cross_attention"}) {
    file[key].require_one_of({"null", "false"});
  }
  file["pruned_heads"].require_one_of({"null", "{}"});
  for (const char* key : {"quantization_config", "auto_map"}) file[key].require_one_of({"null"});

  const auto size = [&](const char* key, const char* alias, int absent) {
    const io::JsonView value = file[file[alias].is_null() ? key : alias];
    return value.is_null() ? absent : value.integer(1, kLargestSize);
  };
  const GptConfig config{.vocabulary = size("vocab_size", "vocab_size", 50257),
                         .positions = size("n_positions", "max_position_embeddings", 1024),
                         .width = size("n_embd", "hidden_size", 768),
                         .heads = size("n_head", "num_attention_heads", 12),
                         .layers = size("n_layer", "num_hidden_layers", 12),
                         .tied_head = file["tie_word_embeddings"].boolean(true)};
  file["n_inner"].require_one_of({"null", std::to_string(4 * config.width)});
  config.validate();
  return config;
}

std::vector<std::int32_t> read_end_tokens(const io::JsonView& ids) {
  std::vector<std::int32_t> tokens;
  for (const io::JsonView& id : ids.is_null() || ids.is_list() ? ids.items() : std::vector{ids}) {
    tokens.push_back(id.integer(0, kLargestSize));
  }
  return tokens;
}

std::vector<float> values_of(const io::StoredTensor& stored) {
  // The file need not align its tensors.
  const std::vector<std::byte> aligned(stored.bytes.begin(), stored.bytes.end());
  std::vector<float> values(aligned.size() / size_of(stored.element));
  interpreter::decode(stored.element, aligned.data(), values.data(), values.size());
  return values;
}

std::vector<float> transpose(const std::vector<float>& values, std::size_t rows) {
  const std::size_t columns = values.size() / rows;
  std::vector<float> result(values.size());
  for (std::size_t row = 0; row < rows; ++row) {
    for (std::size_t column = 0; column < columns; ++column) {
      result[column * rows + row] = values[row * columns + column];
    }
  }
  return result;
}

std::vector<float> mean_row(const std::vector<float>& values, std::size_t width) {
  const std::size_t rows = values.size() / width;
  std::vector<double> mean(width);
  for (std::size_t row = 0; row < rows; ++row) {
    for (std::size_t i = 0; i < width; ++i) mean[i] += double{values[row * width + i]} / rows;
  }
  return {mean.begin(), mean.end()};
}

void add_to_rows(std::vector<float>& values, float factor, const std::vector<float>& row) {
  for (std::size_t first = 0; first < values.size(); first += row.size()) {
    for (std::size_t i = 0; i < row.size(); ++i) values[first + i] += factor * row[i];
  }
}

// Hands out each of a folder's tensors once, by its name without the "transformer." prefix.
class Inventory {
 public:
  Inventory(const io::WeightFiles& files, std::string folder) : folder_(std::move(folder)) {
    constexpr std::string_view kPrefix = "transformer.";
    for (const auto& [name, tensor] : files.tensors()) {
      const std::string bare = name.substr(name.starts_with(kPrefix) ? kPrefix.size() : 0);
      require(left_.emplace(bare, tensor).second,
              "'{}' has the tensor '{}' both with its prefix and without", folder_, bare);
    }
  }

  [[nodiscard]] bool has(const std::string& name) const { return left_.contains(name); }
  void discard(const std::string& name) { left_.erase(name); }

  const io::StoredTensor* take(const std::string& name, const std::vector<std::int64_t>& extents) {
    require(has(name), "'{}' has no tensor '{}'", folder_, name);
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
  std::string folder_;
  io::WeightFiles::Tensors left_;
};

}  // namespace

Gpt2Folder::Gpt2Folder(const std::string& folder)
    : Gpt2Folder(folder, io::JsonView(io::file_in(folder, kConfigFile))) {}

Gpt2Folder::Gpt2Folder(const std::string& folder, const io::JsonView& config)
    : config_(read_config(config)),
      end_tokens_(read_end_tokens(config["eos_token_id"])),
      files_(folder) {
  Inventory inventory(files_, folder);
  const std::int64_t width = config_.width;
  const auto norm = [&](const std::string& ours, const std::string& theirs) {
    for (const char* part : {".weight", ".bias"}) {
      sources_[ours + part] = {inventory.take(theirs + part, {width})};
    }
  };
  const auto linear = [&](const std::string& ours, const std::string& theirs, std::int64_t inputs,
                          std::int64_t outputs) {
    sources_[ours + ".weight"] = {inventory.take(theirs + ".weight", {inputs, outputs}), true};
    sources_[ours + ".bias"] = {inventory.take(theirs + ".bias", {outputs})};
  };

  sources_[kTokenTable] = {inventory.take("wte.weight", {config_.vocabulary, width})};
  sources_[kPositionTable] = {inventory.take("wpe.weight", {config_.positions, width})};
  for (int layer = 0; layer < config_.layers; ++layer) {
    const std::string ours = fmt::format("blocks.{}.", layer);
    const std::string theirs = fmt::format("h.{}.", layer);
    norm(ours + "attention.norm", theirs + "ln_1");
    linear(ours + "attention.qkv", theirs + "attn.c_attn", width, 3 * width);
    linear(ours + "attention.projection", theirs + "attn.c_proj", width, width);
    norm(ours + "mlp.norm", theirs + "ln_2");
    linear(ours + "mlp.fc1", theirs + "mlp.c_fc", width, 4 * width);
    linear(ours + "mlp.fc2", theirs + "mlp.c_proj", 4 * width, width);
    // Older files hold the causal mask, which `transformers` does not read either.
    inventory.discard(theirs + "attn.bias");
    inventory.discard(theirs + "attn.masked_bias");
  }
  norm("final_norm", "ln_f");

  if (!config_.tied_head) {
    sources_[kHead] = {inventory.take("lm_head.weight", {config_.vocabulary, width})};
  } else if (inventory.has("lm_head.weight")) {
    require(std::ranges::equal(inventory.take("lm_head.weight", {config_.vocabulary, width})->bytes,
                               sources_[kTokenTable].stored->bytes),
            "'{}': config.json ties lm_head.weight to wte.weight, but they differ", folder);
  }
  inventory.require_empty();
}

// GPT-2's logits lie around -100, where BF16 steps by 0.5. Taking the mean row from the head moves
// all of a position's logits alike, to around zero. A tied head is also the token table, so the
// position table gets that row instead, and their sums stay the same.
void Gpt2Folder::load(const Context& context, Gpt& model) const {
  const std::string head = config_.tied_head ? kTokenTable : kHead;
  const std::vector<float> mean = mean_row(values_of(*sources_.at(head).stored), config_.width);
  for (const Parameter& parameter : model.parameters()) {
    const auto [stored, transposed] = sources_.at(parameter.name);
    std::vector<float> values = values_of(*stored);
    if (transposed) values = transpose(values, stored->extents[0]);
    if (parameter.name == head) add_to_rows(values, -1, mean);
    if (parameter.name == kPositionTable && config_.tied_head) add_to_rows(values, 1, mean);
    context.write(parameter.value, values);
  }
  model.parameters().changed();
}

}  // namespace octile::infer
