#include "octile/runtime/io/tokenizer/bpe.h"

#include <algorithm>
#include <limits>
#include <queue>

#include "octile/compiler/support/error.h"
#include "octile/runtime/io/json_view.h"
#include "octile/runtime/io/tokenizer/utf8.h"

namespace octile::io {
namespace {

constexpr int kJoinedBits = 23;
constexpr std::size_t kShortWordBytes = 32, kWindowSymbols = 2048;
constexpr std::size_t kMaxCachedBytes = 256, kMaxCachedWords = 1 << 19;

std::uint64_t pair_key(std::uint32_t left, std::uint32_t right) {
  return std::uint64_t{left} << 32 | right;
}

std::size_t hash_of_characters(std::string_view left, std::string_view right) {
  constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  return pair_key(code_point(left), code_point(right)) * kGoldenRatio >> (64 - kJoinedBits);
}

// Older files have "left right", and newer ones ["left", "right"].
std::pair<std::string, std::string> halves_of(const JsonView& merge) {
  if (merge.is_list()) {
    const std::vector<JsonView> halves = merge.items();
    if (halves.size() == 2) return {halves[0].text(), halves[1].text()};
  } else if (const std::size_t space = merge.text().find(' '); space != std::string::npos) {
    return {merge.text().substr(0, space), merge.text().substr(space + 1)};
  }
  merge.reject("is not a pair of tokens");
}

}  // namespace

Bpe::Bpe(const JsonView& model)
    : joined_(1 << kJoinedBits),
      fuses_unknown_(model["fuse_unk"].boolean(false)),
      ignores_merges_(model["ignore_merges"].boolean(false)) {
  model["type"].require_one_of({"null", R"("BPE")"});
  model.require_keys_among({"type", "vocab", "merges", "dropout", "continuing_subword_prefix",
                            "end_of_word_suffix", "ignore_merges", "unk_token", "fuse_unk",
                            "byte_fallback"});
  model["dropout"].require_one_of({"null", "0.0"});
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    model[key].require_one_of({"null", R"("")"});
  }
  read_vocabulary(model["vocab"]);
  read_merges(model["merges"]);

  if (!model["unk_token"].is_null()) unknown_ = model["unk_token"].text();
  byte_ids_.fill(-1);
  if (!model["byte_fallback"].boolean(false)) return;
  for (int byte = 0; byte < 256; ++byte) {
    byte_ids_[byte] = find(fmt::format("<0x{:02X}>", byte)).value_or(-1);
  }
}

void Bpe::read_vocabulary(const JsonView& vocabulary) {
  std::vector<std::string> tokens = vocabulary.keys();
  tokens_.resize(tokens.size());
  ids_.reserve(tokens.size());
  for (std::string& token : tokens) {
    const std::int32_t id = ids_[token] = vocabulary[token].integer(0, tokens.size() - 1);
    if (!tokens_[id].empty()) vocabulary[token].reject("has the id of another token");
    tokens_[id] = std::move(token);
  }
}

void Bpe::read_merges(const JsonView& merges) {
  const std::vector<JsonView> list = merges.items();
  merges_.reserve(list.size());
  for (std::int32_t rank = 0; const JsonView& merge : list) {
    const auto id_of = [&](const std::string& token) {
      const std::optional<std::int32_t> id = find(token);
      if (!id) merge.reject(fmt::format("needs '{}', which is no token", token));
      return *id;
    };
    const auto [left, right] = halves_of(merge);
    const std::int32_t left_id = id_of(left), right_id = id_of(right);
    merges_[pair_key(left_id, right_id)] = {rank++, id_of(left + right)};
    joined_[hash_of_characters(last_character(left), first_character(right))] = true;
  }
}

std::optional<std::int32_t> Bpe::find(std::string_view token) const {
  const auto found = ids_.find(token);
  if (found == ids_.end()) return std::nullopt;
  return found->second;
}

// Between two characters that are tokens, and that no merge joins, a cut changes no id.
bool Bpe::may_cut(std::string_view left, std::string_view right) const {
  return !joined_[hash_of_characters(left, right)] && ids_.contains(left) && ids_.contains(right);
}

std::vector<std::int32_t> Bpe::spell(std::string_view word, std::int64_t& dropped) const {
  std::vector<std::int32_t> symbols;
  symbols.reserve(word.size());
  // As in `tokenizers`, an unknown token waits for the next character that is a token itself.
  bool owes_unknown = false;
  const auto settle = [&] {
    if (!std::exchange(owes_unknown, false)) return;
    const std::optional<std::int32_t> id = find(*unknown_);
    require(id.has_value(), "the tokenizer's unk_token '{}' is not in its vocabulary", *unknown_);
    symbols.push_back(*id);
  };
  const auto has_token = [&](unsigned char byte) { return byte_ids_[byte] >= 0; };
  while (!word.empty()) {
    const std::string_view character = first_character(word);
    word.remove_prefix(character.size());
    if (const std::optional<std::int32_t> id = find(character)) {
      settle();
      symbols.push_back(*id);
    } else if (std::ranges::all_of(character, has_token)) {
      for (const unsigned char byte : character) symbols.push_back(byte_ids_[byte]);
    } else if (unknown_) {
      if (!fuses_unknown_) settle();
      owes_unknown = true;
    } else {
      ++dropped;
    }
  }
  settle();
  return symbols;
}

// Merges the pair of the lowest rank, leftmost first, until none is left. The symbols are a linked
// list, and the pairs a heap.
std::vector<Bpe::Token> Bpe::merge(std::span<const std::int32_t> window) const {
  std::vector<std::int32_t> symbols(window.begin(), window.end());
  require(symbols.size() < std::numeric_limits<std::int32_t>::max(),
          "the text has a word of {} characters, which is too long to tokenize", symbols.size());
  const std::int32_t end = symbols.size();
  struct Links {
    std::int32_t previous, next;
  };
  std::vector<Links> links(end);
  for (std::int32_t at = 0; at < end; ++at) links[at] = {at - 1, at + 1};

  const auto merge_at = [&](std::int32_t left) -> const Merge* {
    if (left < 0 || links[left].next == end) return nullptr;
    const auto found = merges_.find(pair_key(symbols[left], symbols[links[left].next]));
    return found == merges_.end() ? nullptr : &found->second;
  };
  using Candidate = std::pair<std::int32_t, std::int32_t>;  // a rank, and the left symbol
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto enqueue = [&](std::int32_t left) {
    if (const Merge* found = merge_at(left)) queue.emplace(found->rank, left);
  };
  for (std::int32_t left = 0; left < end; ++left) enqueue(left);

  while (!queue.empty()) {
    const auto [rank, left] = queue.top();
    queue.pop();
    const Merge* found = merge_at(left);
    if (found == nullptr || found->rank != rank) continue;  // another merge took one of the two
    const std::int32_t right = links[left].next, next = links[right].next;
    symbols[left] = found->result;
    symbols[right] = -1;
    links[left].next = next;
    if (next != end) links[next].previous = left;
    enqueue(links[left].previous);
    enqueue(left);
  }
  std::vector<Token> tokens;
  for (std::int32_t at = 0; at != end; at = links[at].next) {
    tokens.push_back({symbols[at], static_cast<std::size_t>(at)});
  }
  return tokens;
}

// Gives merge()'s tokens, in linear time and little memory. A list of tokens is a word's own if
// every two neighbours, merged on their own, stay those two; and any neighbours that merge() gives
// do. So each window starts at one of the last tokens of the window before, and the two fit
// together if it gives that token again. If not, the cut is taken back, and the windows grow.
void Bpe::merge_in_windows(std::span<const std::int32_t> symbols,
                           std::vector<std::int32_t>& to) const {
  struct Cut {
    Token next;
    std::size_t tokens_before;
  };
  std::vector<Cut> cuts = {{{}, to.size()}};
  for (std::size_t window = kWindowSymbols;;) {
    const Cut cut = cuts.back();
    const std::span rest = symbols.subspan(cut.next.start);
    const std::vector<Token> tokens = merge(rest.first(std::min(window, rest.size())));
    const bool fits = cuts.size() == 1 || tokens.front().id == cut.next.id;
    const bool is_last = rest.size() <= window;
    const std::size_t kept = is_last ? tokens.size() : tokens.size() * 7 / 8;
    if (!fits) cuts.pop_back();
    if (!fits || (kept == 0 && !is_last)) {
      window *= 2;
      continue;
    }
    to.resize(cut.tokens_before);
    for (const Token& token : std::span(tokens).first(kept)) to.push_back(token.id);
    if (is_last) return;
    cuts.push_back({{tokens[kept].id, cut.next.start + tokens[kept].start}, to.size()});
  }
}

// To a SentencePiece model a whole file is one word. Its parts are small, and come again.
void Bpe::Encoder::add(std::string_view word) {
  if (model_.ignores_merges_) {
    if (const std::optional<std::int32_t> id = model_.find(word)) return ids_.push_back(*id);
  }
  if (word.size() <= kShortWordBytes) return add_part(word);
  std::size_t start = 0;
  std::string_view left = first_character(word);
  for (std::size_t at = left.size(); at < word.size(); at += left.size()) {
    const std::string_view right = first_character(word.substr(at));
    if (model_.may_cut(left, right)) {
      add_part(word.substr(start, at - start));
      start = at;
    }
    left = right;
  }
  add_part(word.substr(start));
}

void Bpe::Encoder::add_part(std::string_view part) {
  if (const auto found = cache_.find(part); found != cache_.end()) {
    const auto [begin, end] = found->second;
    for (std::size_t at = begin; at < end; ++at) ids_.push_back(ids_[at]);
    return;
  }
  const std::size_t begin = ids_.size();
  const std::int64_t dropped_before = dropped_;
  model_.merge_in_windows(model_.spell(part, dropped_), ids_);
  if (part.size() > kMaxCachedBytes || dropped_ > dropped_before) return;
  if (cache_.size() < kMaxCachedWords) cache_.emplace(part, std::pair(begin, ids_.size()));
}

}  // namespace octile::io
