#include "octile/runtime/io/tokenizer/added_tokens.h"

#include <algorithm>

#include "octile/runtime/io/json_view.h"
#include "octile/runtime/io/tokenizer/pattern.h"
#include "octile/runtime/io/tokenizer/utf8.h"

namespace octile::io {
namespace {

std::uint64_t edge_key(std::uint64_t node, unsigned char byte) { return node << 8 | byte; }

bool is_space(std::string_view character) {
  static const Pattern kSpace(R"(\s)");
  return kSpace.occurs_in(character);
}

// As \w in Rust's regular expressions.
bool is_in_word(std::string_view character) {
  static const Pattern kWord(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])");
  return kWord.occurs_in(character);
}

std::string_view without_leading_space(std::string_view text) {
  while (is_space(first_character(text))) text.remove_prefix(first_character(text).size());
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  while (is_space(last_character(text))) text.remove_suffix(last_character(text).size());
  return text;
}

}  // namespace

AddedToken AddedToken::read(const JsonView& token, bool is_special) {
  token.require_keys_among(
      {"__type", "id", "content", "special", "normalized", "single_word", "lstrip", "rstrip"});
  const bool special = token["special"].boolean(false) || is_special;
  return {.content = token["content"].text(),
          .special = special,
          .normalized = token["normalized"].boolean(!special),
          .lstrip = token["lstrip"].boolean(false),
          .rstrip = token["rstrip"].boolean(false),
          .single_word = token["single_word"].boolean(false)};
}

void AddedTokenMatcher::add(const AddedToken& token, std::int32_t id, bool is_skipped) {
  if (token.content.empty()) return;
  initials_.set(static_cast<unsigned char>(token.content.front()));
  std::uint32_t node = 0;
  for (const char byte : token.content) {
    const auto [edge, is_new] = edges_.try_emplace(edge_key(node, byte), entry_of_node_.size());
    if (is_new) entry_of_node_.push_back(-1);
    node = edge->second;
  }
  entry_of_node_[node] = entries_.size();
  entries_.push_back({token, id, is_skipped});
}

const AddedTokenMatcher::Entry* AddedTokenMatcher::longest_at(std::string_view text) const {
  const Entry* longest = nullptr;
  std::uint32_t node = 0;
  for (const char byte : text) {
    const auto edge = edges_.find(edge_key(node, byte));
    if (edge == edges_.end()) break;
    node = edge->second;
    if (entry_of_node_[node] >= 0) longest = &entries_[entry_of_node_[node]];
  }
  return longest;
}

void AddedTokenMatcher::split(std::string_view text,
                              const std::function<void(std::string_view)>& visit_text,
                              const std::function<void(std::int32_t)>& visit_token) const {
  std::size_t done = 0;  // may be past `at`: the search goes on inside stripped space
  for (std::size_t at = 0; at < text.size();) {
    const Entry* entry =
        initials_[static_cast<unsigned char>(text[at])] ? longest_at(text.substr(at)) : nullptr;
    if (entry == nullptr) {
      ++at;
      continue;
    }
    const AddedToken& token = entry->token;
    std::string_view before = text.substr(0, at);
    at += token.content.size();
    const std::string_view after = text.substr(at);
    if (entry->is_skipped) continue;
    if (token.single_word &&
        (is_in_word(last_character(before)) || is_in_word(first_character(after)))) {
      continue;
    }
    before.remove_prefix(std::min(done, before.size()));
    if (token.lstrip) before = without_trailing_space(before);
    if (!before.empty()) visit_text(before);
    visit_token(entry->id);
    done = token.rstrip ? text.size() - without_leading_space(after).size() : at;
  }
  if (done < text.size()) visit_text(text.substr(done));
}

}  // namespace octile::io
