#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace octile::io {

class JsonView;

struct StringHash : std::hash<std::string_view> {
  using is_transparent = void;
};
template <class Value>
using StringMap = std::unordered_map<std::string, Value, StringHash, std::equal_to<>>;

// A vocabulary, and the merges that turn a word's characters into its tokens.
class Bpe {
 public:
  explicit Bpe(const JsonView& model);

  // By id.
  [[nodiscard]] const std::vector<std::string>& tokens() const { return tokens_; }
  [[nodiscard]] std::optional<std::int32_t> find(std::string_view token) const;

  // Appends the words of one text to `ids`.
  class Encoder {
   public:
    Encoder(const Bpe& model, std::vector<std::int32_t>& ids) : model_(model), ids_(ids) {}

    void add(std::string_view word);
    // Characters that the model could not spell, and had no unknown token for.
    [[nodiscard]] std::int64_t dropped() const { return dropped_; }

   private:
    void add_part(std::string_view part);

    const Bpe& model_;
    std::vector<std::int32_t>& ids_;
    // Most words come again, and are copied from where in `ids` they first went.
    StringMap<std::pair<std::size_t, std::size_t>> cache_;
    std::int64_t dropped_ = 0;
  };

 private:
  struct Merge {
    std::int32_t rank, result;
  };

  struct Token {
    std::int32_t id;
    std::size_t start;  // among the symbols that were merged
  };

  void read_vocabulary(const JsonView& vocabulary);
  void read_merges(const JsonView& merges);

  [[nodiscard]] bool may_cut(std::string_view left, std::string_view right) const;
  // A token for each character, or for each of its bytes.
  [[nodiscard]] std::vector<std::int32_t> spell(std::string_view word, std::int64_t& dropped) const;
  [[nodiscard]] std::vector<Token> merge(std::span<const std::int32_t> window) const;
  void merge_in_windows(std::span<const std::int32_t> symbols, std::vector<std::int32_t>& to) const;

  std::vector<std::string> tokens_;
  StringMap<std::int32_t> ids_;
  std::unordered_map<std::uint64_t, Merge> merges_;
  std::vector<bool> joined_;                  // by a hash of two characters: a merge may join them
  std::array<std::int32_t, 256> byte_ids_{};  // of the byte fallback; -1 where there is none
  std::optional<std::string> unknown_;
  bool fuses_unknown_, ignores_merges_;
};

}  // namespace octile::io
