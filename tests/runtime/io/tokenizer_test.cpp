// tests/families/test_tokenizers.py compares ids and text with those of `transformers`.

#include <fmt/core.h>
#include <gmock/gmock.h>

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

}  // namespace
}  // namespace octile::io
