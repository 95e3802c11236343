#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "octile/runtime/io/json_view.h"
#include "octile/runtime/io/weight_files.h"
#include "octile/runtime/nn/gpt.h"

namespace octile::infer {

// A GPT-2 model as Hugging Face's `transformers` saves it. The config and every tensor's name and
// shape are checked at once, so that nothing is allocated for a folder that cannot load.
class Gpt2Folder {
 public:
  static constexpr std::string_view kConfigFile = "config.json";

  explicit Gpt2Folder(const std::string& folder);

  [[nodiscard]] const GptConfig& config() const { return config_; }
  // The tokens that end a text.
  [[nodiscard]] const std::vector<std::int32_t>& end_tokens() const { return end_tokens_; }

  // The model then gives the file's probabilities, but logits that are centred on zero.
  void load(const Context& context, Gpt& model) const;

 private:
  struct Source {
    const io::StoredTensor* stored;
    bool transposed = false;
  };

  Gpt2Folder(const std::string& folder, const io::JsonView& config);

  GptConfig config_;
  std::vector<std::int32_t> end_tokens_;
  io::WeightFiles files_;
  std::map<std::string, Source> sources_;  // by the name of the model's parameter
};

}  // namespace octile::infer
