// tests/families/test_tokenizers.py compares ids and text with those of `transformers`.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>

#include "octile/runtime/io/tokenizer/pattern.h"
#include "octile/runtime/io/tokenizer_folder.h"
#include "tests/support/scratch_folder.h"

namespace octile::io {
namespace {

using ::testing::ElementsAre;
using Ids = std::vector<std::int32_t>;

// The class supplies the Metaspace, the byte fallback, and <s> as id 7.
class LlamaTokenizer : public ::testing::Test {
 protected:
  static TokenizerFolder write(const ScratchFolder& folder) {
    folder.write("tokenizer_config.json", R"({"tokenizer_class": "LlamaTokenizer"})");
    folder.write("tokenizer.json", R"({"model": {
      "vocab": {"\u2581": 0, "a": 1, "b": 2, "aa": 3, "\u2581b": 4, "<0xC3>": 5, "<0xA9>": 6},
      "merges": ["a a", "\u2581 b"]}})");
    return TokenizerFolder(folder.path());
  }

  ScratchFolder folder_;
  TokenizerFolder files_ = write(folder_);
  const Tokenizer& tokenizer_ = files_.tokenizer();
};

TEST_F(LlamaTokenizer, KeepsItsIdsBesideAModelThatImposesAnotherClass) {
  for (const char* model_type : {"llama", "gpt2", "mistral", "qwen2"}) {
    const ScratchFolder saved;
    saved.write("config.json", fmt::format(R"({{"model_type": "{}"}})", model_type));
    files_.save(saved.path());
    const TokenizerFolder again(saved.path());
    EXPECT_THAT(again.tokenizer().encode("b aa\u00E9<s>b", "it"), ElementsAre(4, 0, 3, 5, 6, 7, 2))
        << model_type;
    EXPECT_EQ(again.end_token(), files_.end_token()) << model_type;
    EXPECT_TRUE(again.has_same_tokens(files_)) << model_type;
  }
}

TEST_F(LlamaTokenizer, StreamsOnlyWholeCharacters) {
  Tokenizer::Stream stream(tokenizer_);
  EXPECT_EQ(stream.push(Ids{4}), "b");
  EXPECT_EQ(stream.push(Ids{5}), "");
  EXPECT_EQ(stream.push(Ids{6, 4}), "\u00E9 b");
  EXPECT_EQ(stream.push(Ids{999, 5}), "");
  EXPECT_EQ(stream.finish(), "\uFFFD");
}

TEST_F(LlamaTokenizer, MergesAWordOfAMillionLetters) {
  Ids expected(500'002, 3);
  expected.front() = 0;
  expected.back() = 1;
  EXPECT_TRUE(tokenizer_.encode(std::string(1'000'001, 'a'), "it") == expected);
}

// A token for each run of a, b and c that the merges make.
class LongWords : public ::testing::Test {
 protected:
  using Merges = std::vector<std::pair<std::string, std::string>>;

  void expect_plain_merging(const Merges& merges, const std::string& word) const {
    nlohmann::json vocabulary = {{"a", 0}, {"b", 1}, {"c", 2}};
    for (const auto& [left, right] : merges) vocabulary.emplace(left + right, vocabulary.size());
    nlohmann::json model = {{"vocab", vocabulary}};
    for (const auto& [left, right] : merges)
      model["merges"].push_back(fmt::format("{} {}", left, right));
    const Tokenizer tokenizer(
        folder_.write("tokenizer.json", nlohmann::json{{"model", model}}.dump()));

    // Each merge here ranks after those that make its halves, so one pass for each will do.
    std::vector<std::string> tokens;
    for (const char letter : word) tokens.emplace_back(1, letter);
    for (const auto& [left, right] : merges) {
      std::vector<std::string> merged;
      for (const std::string& token : tokens) {
        const bool joins = !merged.empty() && token == right && merged.back() == left;
        joins ? void(merged.back() += token) : merged.push_back(token);
      }
      tokens = merged;
    }
    Ids expected;
    for (const std::string& token : tokens) expected.push_back(vocabulary[token]);
    EXPECT_TRUE(tokenizer.encode(word, "it") == expected);
  }

  ScratchFolder folder_;
};

TEST_F(LongWords, AreMergedAsAWhole) {
  std::mt19937 random(1);
  std::string word(20'000, 'a');
  for (char& letter : word) letter += random() % 2;
  expect_plain_merging(
      {{"b", "a"}, {"a", "a"}, {"b", "b"}, {"ba", "a"}, {"a", "b"}, {"aa", "ba"}, {"bb", "ba"}},
      word);
}

TEST_F(LongWords, MayDependOnALetterFarAhead) {
  // The c takes in the 701 letters before it, some of which an earlier window has paired.
  Merges merges;
  for (std::string token = "c"; token.size() <= 701; token.insert(0, "a"))
    merges.emplace_back("a", token);
  merges.emplace_back("a", "a");
  expect_plain_merging(merges, std::string(2100, 'a') + "c" + std::string(301, 'a'));
}

TEST(Pattern, TakesALongRunOfSpacesWhole) {
  const std::string text = std::string(11'000'000, ' ') + "a";
  std::vector<std::size_t> sizes;
  Pattern(R"(\s*[\r\n]+|\s+(?!\S)|\s+|\p{L}+)").split(text, [&](std::string_view piece, bool) {
    sizes.push_back(piece.size());
  });
  EXPECT_THAT(sizes, ElementsAre(text.size() - 2, 1, 1));
}

}  // namespace
}  // namespace octile::io
