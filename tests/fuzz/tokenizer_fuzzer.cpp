#include "octile/runtime/io/tokenizer.h"
#include "tests/fuzz/fuzzer.h"

using namespace octile;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* input, std::size_t size) {
  fuzz_file("tokenizer.json", input, size, [](const std::string& path) {
    constexpr std::string_view kText =
        "It's 2048 o'clock,\r\n  the caf\xC3\xA9 <|endoftext|> then ";
    const io::Tokenizer tokenizer(path);
    invariant(tokenizer.decode(tokenizer.encode(kText, "the text")).ends_with(kText),
              "a text does not come back from its tokens");
  });
  return 0;
}
