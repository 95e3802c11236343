#pragma once

#include <bitset>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace octile::io {

class JsonView;

// A token that is found in the text as it stands, before the text is split into words.
struct AddedToken {
  std::string content;
  bool special = false;
  bool normalized = false;              // it is sought after normalisation, not before
  bool lstrip = false, rstrip = false;  // it takes in the white space on that side
  bool single_word = false;             // it does not count inside a word

  // From an object with those keys. If it lacks `normalized`, only special tokens are not.
  static AddedToken read(const JsonView& token, bool is_special = false);
  bool operator==(const AddedToken&) const = default;
};

// Finds added tokens, leftmost and then longest.
class AddedTokenMatcher {
 public:
  // A token that `is_skipped` stays in the text, and still hides any other that it overlaps.
  void add(const AddedToken& token, std::int32_t id, bool is_skipped);

  // Visits the tokens, and the stretches between them that are not empty, in order.
  void split(std::string_view text, const std::function<void(std::string_view)>& visit_text,
             const std::function<void(std::int32_t)>& visit_token) const;

 private:
  struct Entry {
    AddedToken token;
    std::int32_t id;
    bool is_skipped;
  };

  [[nodiscard]] const Entry* longest_at(std::string_view text) const;

  std::vector<Entry> entries_;
  // A trie. An edge's key is its node and its byte, and node 0 is the root.
  std::unordered_map<std::uint64_t, std::uint32_t> edges_;
  std::vector<int> entry_of_node_ = {-1};
  std::bitset<256> initials_;
};

}  // namespace octile::io
