#include "octile/runtime/models/hub_config.h"

namespace octile::models {
namespace {

bool is_idle(std::string_view key) {
  static const std::set<std::string_view> kIdle = {"bos_token_id",
                                                   "cache_implementation",
                                                   "chunk_size_feed_forward",
                                                   "dtype",
                                                   "eos_token_id",
                                                   "gradient_checkpointing",
                                                   "id2label",
                                                   "is_llama_config",
                                                   "label2id",
                                                   "n_ctx",
                                                   "output_attentions",
                                                   "output_hidden_states",
                                                   "pad_token_id",
                                                   "pretraining_tp",
                                                   "reorder_and_upcast_attn",
                                                   "return_dict",
                                                   "task_specific_params",
                                                   "torch_dtype",
                                                   "transformers.js_config",
                                                   "transformers_version",
                                                   "use_cache"};
  return kIdle.contains(key) || key.starts_with('_') || key.starts_with("summary_");
}

}  // namespace

HubConfig::HubConfig(io::JsonView file, io::JsonView defaults)
    : file_(std::move(file)), defaults_(std::move(defaults)) {
  for (std::string& key : file_.keys()) given_.insert(std::move(key));
}

io::JsonView HubConfig::operator[](const std::string& key) {
  asked_.insert(key);
  return given_.contains(key) || defaults_[key].is_null() ? file_[key] : defaults_[key];
}

int HubConfig::size(const std::string& key, std::optional<int> if_null) {
  const io::JsonView value = (*this)[key];
  return value.is_null() && if_null ? *if_null : value.integer(1, kLargestSize);
}

double HubConfig::positive(const std::string& key, std::optional<double> if_null) {
  const io::JsonView value = (*this)[key];
  return value.is_null() && if_null ? *if_null : value.real(1 / kLargestReal, kLargestReal);
}

std::string HubConfig::either(const std::string& preferred, const std::string& other) {
  asked_.insert({preferred, other});
  return file_[preferred].is_null() ? other : preferred;
}

ops::Activation HubConfig::activation(const std::string& key) {
  const io::JsonView value = (*this)[key];
  value.require_one_of({R"("silu")", R"("swish")", R"("gelu")", R"("gelu_new")",
                        R"("gelu_pytorch_tanh")", R"("gelu_fast")", R"("relu")", R"("relu2")"});
  const std::string& name = value.text();
  if (name == "gelu") return ops::Activation::gelu();
  if (name == "relu") return ops::Activation::relu();
  if (name == "relu2") return ops::Activation::squared_relu();
  return name.starts_with("gelu") ? ops::Activation::gelu_tanh() : ops::Activation::silu();
}

void HubConfig::note_dropout(const std::string& key) {
  const io::JsonView rate = (*this)[key];
  has_dropout_ |= !rate.is_null() && rate.real(0, 1) > 0;
}

std::vector<std::string> HubConfig::unknown_keys() const {
  std::vector<std::string> keys = file_.keys();
  std::erase_if(keys, [&](const std::string& key) {
    return asked_.contains(key) || is_idle(key) || file_[key].is_null();
  });
  return keys;
}

}  // namespace octile::models
