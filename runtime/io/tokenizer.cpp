#include "octile/runtime/io/tokenizer.h"

#include <algorithm>
#include <bitset>
#include <optional>
#include <queue>

#include "octile/compiler/support/error.h"
#include "octile/runtime/io/json_view.h"

namespace octile::io {
namespace {

// GPT-2's.
constexpr std::string_view kWords =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

constexpr std::size_t kMaxStages = 32;

std::uint64_t pair_key(std::uint32_t left, std::uint32_t right) {
  return std::uint64_t{left} << 32 | right;
}

// The file spells a visible Latin-1 byte as itself, and the others as U+0100 onwards.
std::optional<std::string> bytes_of(std::string_view token) {
  static const std::unordered_map<std::string, char> kBytes = [] {
    std::unordered_map<std::string, char> bytes;
    for (int byte = 0, spare = 0x100; byte < 0x100; ++byte) {
      const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      const int code = visible ? byte : spare++;
      const std::string letter = code < 0x80 ? std::string{static_cast<char>(code)}
                                             : std::string{static_cast<char>(0xC0 | code >> 6),
                                                           static_cast<char>(0x80 | (code & 0x3F))};
      bytes[letter] = static_cast<char>(byte);
    }
    return bytes;
  }();
  std::string bytes;
  while (!token.empty()) {
    const auto found = kBytes.find(std::string(token.substr(0, (token[0] & 0x80) == 0 ? 1 : 2)));
    if (found == kBytes.end()) return std::nullopt;
    bytes += found->second;
    token.remove_prefix(found->first.size());
  }
  return bytes;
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

Pattern read_splitter(const JsonView& stage) {
  stage["type"].require_one_of({R"("Digits")", R"("Split")"});
  if (stage["type"].text() == "Digits") {
    stage.require_keys_among({"type", "individual_digits"});
    return Pattern(stage["individual_digits"].boolean(false) ? R"(\p{N})" : R"(\p{N}+)");
  }
  stage.require_keys_among({"type", "pattern", "behavior", "invert"});
  stage["behavior"].require_one_of({R"("Isolated")"});
  stage["invert"].require_one_of({"null", "false"});
  stage["pattern"].require_keys_among({"Regex"});
  const std::string expression = stage["pattern"]["Regex"].text();
  try {
    return Pattern(expression);
  } catch (const InputError& error) {
    stage["pattern"].reject(fmt::format("cannot be used: {}", error.what()));
  }
}

// The stages of a Sequence, or else the one that it is.
std::vector<JsonView> stages_of(const JsonView& whole, const char* key) {
  if (whole.is_null()) return {};
  return whole["type"].text() == "Sequence" ? whole[key].items() : std::vector{whole};
}

std::vector<Pattern> read_pre_tokenizer(const JsonView& whole) {
  whole["type"].require_one_of({R"("ByteLevel")", R"("Sequence")"});
  const std::vector<JsonView> stages = stages_of(whole, "pretokenizers");
  if (stages.empty()) whole.reject("has no ByteLevel stage");
  if (stages.size() > kMaxStages) whole.reject(fmt::format("has more than {} stages", kMaxStages));
  std::vector<Pattern> patterns;
  patterns.reserve(stages.size());
  for (const JsonView& stage : std::span(stages).first(stages.size() - 1)) {
    patterns.push_back(read_splitter(stage));
  }
  const JsonView& last = stages.back();
  last["type"].require_one_of({R"("ByteLevel")"});
  last.require_keys_among({"type", "add_prefix_space", "trim_offsets", "use_regex"});
  last["add_prefix_space"].require_one_of({"false"});
  if (last["use_regex"].boolean(true)) patterns.emplace_back(kWords);
  return patterns;
}

// What the templates put before a text. ByteLevel only moves offsets.
std::vector<std::int32_t> read_post_processor(const JsonView& whole, int size) {
  std::vector<std::int32_t> opening;
  for (const JsonView& stage : stages_of(whole, "processors")) {
    stage["type"].require_one_of({R"("ByteLevel")", R"("TemplateProcessing")"});
    if (stage["type"].text() == "ByteLevel") continue;
    const std::vector<JsonView> pieces = stage["single"].items();
    if (pieces.empty() || pieces.back()["Sequence"].is_null()) {
      stage["single"].reject("must end with the text, since Octile adds tokens only before it");
    }
    auto place = opening.begin();
    for (const JsonView& piece : std::span(pieces).first(pieces.size() - 1)) {
      const JsonView ids = stage["special_tokens"][piece["SpecialToken"]["id"].text()]["ids"];
      if (ids.is_null()) ids.reject("is missing");
      for (const JsonView& id : ids.items())
        place = opening.insert(place, id.integer(0, size - 1)) + 1;
    }
  }
  return opening;
}

// Each pattern splits the pieces of the one before. A list of a large text's words would take
// several times the memory of its tokens.
void for_each_word(std::span<const Pattern> patterns, std::string_view text,
                   const Pattern::Visit& visit) {
  if (patterns.empty()) return visit(text);
  patterns.front().split(
      text, [&](std::string_view piece) { for_each_word(patterns.subspan(1), piece, visit); });
}

}  // namespace

Tokenizer::Tokenizer(const std::string& path) {
  const JsonView file(path);
  file.require_keys_among({"version", "truncation", "padding", "added_tokens", "normalizer",
                           "pre_tokenizer", "post_processor", "decoder", "model"});
  file["model"]["type"].require_one_of({"null", R"("BPE")"});
  for (const char* key : {"normalizer", "truncation", "padding"})
    file[key].require_one_of({"null"});
  word_patterns_ = read_pre_tokenizer(file["pre_tokenizer"]);
  file["decoder"]["type"].require_one_of({R"("ByteLevel")"});
  read_model(file["model"]);
  read_added_tokens(file["added_tokens"]);
  opening_ = read_post_processor(file["post_processor"], size());
}

void Tokenizer::read_model(const JsonView& model) {
  // Three of these say what becomes of a byte with no token, which `encode` rejects.
  model.require_keys_among({"type", "vocab", "merges", "dropout", "continuing_subword_prefix",
                            "end_of_word_suffix", "ignore_merges", "unk_token", "fuse_unk",
                            "byte_fallback"});
  model["dropout"].require_one_of({"null", "0.0"});
  const bool takes_whole_words = model["ignore_merges"].boolean(false);
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    model[key].require_one_of({"null", R"("")"});
  }

  const JsonView vocabulary = model["vocab"];
  const std::vector<std::string> tokens = vocabulary.keys();
  std::unordered_map<std::string, std::int32_t> ids;
  spellings_.resize(tokens.size());
  byte_ids_.fill(-1);
  for (const std::string& token : tokens) {
    const std::int32_t id = ids[token] = vocabulary[token].integer(0, size() - 1);
    if (!spellings_[id].empty()) vocabulary[token].reject("has the id of another token");
    const std::optional<std::string> bytes = bytes_of(token);
    if (bytes && bytes->size() == 1) byte_ids_[static_cast<unsigned char>(bytes->front())] = id;
    if (bytes && takes_whole_words) whole_words_[*bytes] = id;
    spellings_[id] = bytes.value_or(token);
  }

  std::int32_t rank = 0;
  for (const JsonView& merge : model["merges"].items()) {
    const auto id_of = [&](const std::string& token) {
      const auto found = ids.find(token);
      if (found == ids.end()) merge.reject(fmt::format("needs '{}', which is no token", token));
      return found->second;
    };
    const auto [left, right] = halves_of(merge);
    const std::uint64_t pair = pair_key(id_of(left), id_of(right));
    merges_[pair] = {rank++, id_of(left + right)};
  }
}

void Tokenizer::read_added_tokens(const JsonView& tokens) {
  for (const JsonView& token : tokens.items()) {
    token.require_keys_among(
        {"id", "content", "special", "normalized", "single_word", "lstrip", "rstrip"});
    for (const char* key : {"single_word", "lstrip", "rstrip"}) {
      token[key].require_one_of({"null", "false"});
    }
    const std::string content = token["content"].text();
    if (content.empty()) token.reject("is empty");
    const std::int32_t id = token["id"].integer(0, size());
    if (id == size()) spellings_.push_back(content);
    if (spellings_[id] != content) token.reject("has the id of another token");
    added_[token["normalized"].boolean(false) ? 1 : 0].push_back(id);
  }
  for (std::vector<std::int32_t>& added : added_) {
    std::ranges::sort(added, std::greater(),
                      [&](std::int32_t id) { return spellings_[id].size(); });
  }
}

std::optional<std::int32_t> Tokenizer::find(std::string_view spelling) const {
  const auto found = std::ranges::find(spellings_, spelling);
  if (found == spellings_.end()) return std::nullopt;
  return found - spellings_.begin();
}

std::vector<std::int32_t> Tokenizer::encode(std::string_view text, std::string_view source) const {
  std::vector<std::int32_t> tokens = opening_;
  append(text, source, tokens);
  return tokens;
}

void Tokenizer::append(std::string_view text, std::string_view source,
                       std::vector<std::int32_t>& tokens) const {
  require_utf8(text, source);
  // Most words come again, and are copied from where their tokens first went.
  std::unordered_map<std::string_view, std::pair<std::size_t, std::size_t>> met;
  const Pattern::Visit add_word = [&](std::string_view word) {
    const auto [entry, is_new] = met.try_emplace(word, tokens.size(), tokens.size());
    auto& [first, end] = entry->second;
    for (std::size_t at = first; at < end; ++at) tokens.push_back(tokens[at]);
    if (!is_new) return;
    encode_word(word, source, tokens);
    end = tokens.size();
  };
  for (const Piece& piece : isolate(added_[1], isolate(added_[0], {{text}}))) {
    if (piece.id >= 0) {
      tokens.push_back(piece.id);
    } else if (!piece.text.empty()) {
      for_each_word(word_patterns_, piece.text, add_word);
    }
  }
}

std::string Tokenizer::decode(std::span<const std::int32_t> tokens) const {
  std::string text;
  for (const std::int32_t id : tokens) text += spellings_.at(id);
  return text;
}

std::vector<Tokenizer::Piece> Tokenizer::isolate(const std::vector<std::int32_t>& added,
                                                 const std::vector<Piece>& pieces) const {
  std::bitset<256> initials;
  for (const std::int32_t id : added) initials.set(static_cast<unsigned char>(spellings_[id][0]));

  std::vector<Piece> result;
  for (auto [rest, known] : pieces) {
    for (std::size_t at = 0; known < 0 && at < rest.size();) {
      const std::string_view ahead = rest.substr(at);
      const auto is_next = [&](std::int32_t id) { return ahead.starts_with(spellings_[id]); };
      const auto found = initials[static_cast<unsigned char>(ahead[0])]
                             ? std::ranges::find_if(added, is_next)
                             : added.end();
      if (found == added.end()) {
        ++at;
        continue;
      }
      result.push_back({rest.substr(0, at)});
      result.push_back({.id = *found});
      rest = ahead.substr(spellings_[*found].size());
      at = 0;
    }
    result.push_back({rest, known});
  }
  return result;
}

// Merges the pair of the lowest rank, leftmost first, until none is left. The symbols are a linked
// list and the pairs a heap, so that a word of a million letters takes no quadratic time.
void Tokenizer::encode_word(std::string_view word, std::string_view source,
                            std::vector<std::int32_t>& to) const {
  if (const auto whole = whole_words_.find(std::string(word)); whole != whole_words_.end()) {
    to.push_back(whole->second);
    return;
  }
  struct Symbol {
    std::int32_t id;  // -1 once it is merged into the one before
    std::int64_t previous, next;
  };
  const std::int64_t end = std::ssize(word);
  std::vector<Symbol> symbols;
  symbols.reserve(end);
  for (const unsigned char byte : word) {
    require(byte_ids_[byte] >= 0, "{} holds the byte {:#04x}, for which the tokenizer has no token",
            source, byte);
    symbols.push_back({byte_ids_[byte], std::ssize(symbols) - 1, std::ssize(symbols) + 1});
  }

  const auto merge_at = [&](std::int64_t left) -> const Merge* {
    if (left < 0 || symbols[left].next == end) return nullptr;
    const auto found = merges_.find(pair_key(symbols[left].id, symbols[symbols[left].next].id));
    return found == merges_.end() ? nullptr : &found->second;
  };
  using Offer = std::pair<std::int32_t, std::int64_t>;  // a rank, and the left symbol
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers;
  const auto offer = [&](std::int64_t left) {
    if (const Merge* merge = merge_at(left)) offers.emplace(merge->rank, left);
  };
  for (std::int64_t left = 0; left < end; ++left) offer(left);

  while (!offers.empty()) {
    const auto [rank, left] = offers.top();
    offers.pop();
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;  // another merge took one of the two
    Symbol& kept = symbols[left];
    symbols[kept.next].id = -1;
    kept = {merge->result, kept.previous, symbols[kept.next].next};
    if (kept.next != end) symbols[kept.next].previous = left;
    offer(kept.previous);
    offer(left);
  }
  for (std::int64_t at = 0; at != end; at = symbols[at].next) to.push_back(symbols[at].id);
}

}  // namespace octile::io
