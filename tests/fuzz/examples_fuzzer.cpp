#include "octile/runtime/io/examples.h"
#include "tests/fuzz/fuzzer.h"

using namespace octile;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* input, std::size_t size) {
  const auto as_bytes = [](const std::string& prompt, const std::string& completion,
                           const std::string& source) {
    const std::string text = prompt + completion;
    return io::Example{{text.begin(), text.end()}, std::ssize(prompt), source};
  };
  fuzz_file("data.txt", input, size, [&](const std::string& path) {
    constexpr int kLength = 64;
    const io::TokenFile file(path);
    if (!io::holds_examples(file)) return;
    std::set<std::string> unused_keys;
    const io::ExampleWindows windows(io::read_examples(file, as_bytes, unused_keys), kLength);
    std::vector<std::int32_t> window(kLength + 1);
    for (std::int64_t i = 0; i < windows.size(); ++i) windows.read(i, window);
  });
  return 0;
}
