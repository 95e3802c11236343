#include "octile/runtime/io/example_windows.h"
#include "octile/runtime/io/pairs.h"
#include "tests/fuzz/fuzzer.h"

using namespace octile;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* input, std::size_t size) {
  fuzz_file("data.txt", input, size, [&](const std::string& path) {
    constexpr int kLength = 64;
    const io::TokenFile file(path);
    if (!io::holds_examples(file)) return;
    io::Examples examples;
    std::vector<std::string> notices;
    io::read_pairs(file, {}, examples, notices);
    io::fit_examples(examples, kLength, kLength, io::BadRecords::truncate, notices);
    const io::ExampleWindows windows(std::move(examples), kLength, /*pack=*/true);
    std::vector<std::int32_t> window(kLength + 1);
    for (std::int64_t i = 0; i < windows.size(); ++i) windows.read(i, window);
  });
  return 0;
}
