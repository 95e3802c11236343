#include "octile/runtime/io/tokenizer_folder.h"
#include "octile/runtime/io/weight_files.h"
#include "octile/runtime/models/hub_model.h"
#include "tests/fuzz/fuzzer.h"

using namespace octile;

// The small files of a Hugging Face folder. Its config and its tokenizer have fuzzers of their own.

constexpr std::string_view kTokenizer = R"({
  "model": {"vocab": {"a": 0}}, "decoder": {"type": "ByteLevel"},
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}})";

void read_tokenizer(const std::string& folder) {
  io::write_file(folder + "/tokenizer.json", kTokenizer);
  const io::TokenizerFolder read(folder);
  invariant(read.end_token().value_or(0) < read.tokenizer().size(), "a bad end token");
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* input, std::size_t size) {
  fuzz_folder("model.safetensors.index.json", input, size, [](const std::string& folder) {
    io::write_safetensors(folder + "/shard", {{"a", f32, {1}}}, [](std::size_t, auto) {});
    const io::WeightFiles files(folder);
  });
  fuzz_folder("generation_config.json", input, size, models::read_end_tokens);
  // Each lambda has a folder of its own.
  fuzz_folder("tokenizer_config.json", input, size, [](const auto& at) { read_tokenizer(at); });
  fuzz_folder("special_tokens_map.json", input, size, [](const auto& at) { read_tokenizer(at); });
  fuzz_folder("added_tokens.json", input, size, [](const auto& at) { read_tokenizer(at); });
  return 0;
}
