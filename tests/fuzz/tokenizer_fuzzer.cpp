#include "octile/runtime/io/tokenizer.h"
#include "octile/runtime/io/tokenizer/utf8.h"
#include "tests/fuzz/fuzzer.h"

using namespace octile;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* input, std::size_t size) {
  fuzz_file("tokenizer.json", input, size, [](const std::string& path) {
    constexpr std::string_view kText =
        "It's 2048 o'clock,\r\n  the caf\xC3\xA9 <|endoftext|> then ";
    const io::Tokenizer tokenizer(path);
    const std::vector<std::int32_t> ids = tokenizer.encode(kText, "the text");
    for (const std::int32_t id : ids) invariant(0 <= id && id < tokenizer.size(), "a bad id");
    invariant(io::is_utf8(tokenizer.decode(ids)), "decoded text is not UTF-8");
  });
  return 0;
}
