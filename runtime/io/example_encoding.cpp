#include "octile/runtime/io/example_encoding.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "octile/runtime/io/tokenizer/settings.h"

namespace octile::io {

std::optional<std::int32_t> ExampleEncoding::end_token() const {
  if (!tokenizer || end_tokens.empty()) return {};
  const auto own = std::ranges::find(end_tokens, tokenizer->end_token().value_or(-1));
  return own != end_tokens.end() ? *own : end_tokens.front();
}

void reconcile_end_tokens(const TokenizerFolder& tokenizer, std::vector<std::int32_t>& end_tokens,
                          std::vector<std::string>& notices) {
  // A config.json often keeps GPT-2's end token, 50256, beside a smaller vocabulary.
  const int size = tokenizer.tokenizer().size();
  if (std::erase_if(end_tokens, [&](std::int32_t id) { return id >= size; }) > 0) {
    notices.push_back(
        fmt::format("an eos_token_id is not used, since the tokenizer has only {} tokens", size));
  }
  const std::optional<std::int32_t> own = tokenizer.end_token();
  if (!own || std::ranges::count(end_tokens, *own) > 0) return;
  if (!end_tokens.empty()) {
    // One that the settings do not name is only a guess.
    const TokenizerSettings settings(std::filesystem::path(tokenizer.path()).parent_path());
    if (!settings.has("eos_token")) return;
    notices.push_back(fmt::format(
        "the tokenizer's eos_token, id {}, is not the model's eos_token_id; it is used as well",
        *own));
  }
  end_tokens.push_back(*own);
}

}  // namespace octile::io
