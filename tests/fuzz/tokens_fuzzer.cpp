#include <vector>

#include "octile/runtime/io/token_file.h"
#include "tests/fuzz/fuzzer.h"

using namespace octile;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* input, std::size_t size) {
  for (const char* name : {"data.txt", "data.bin", "data.u32"}) {
    fuzz_file(name, input, size, [](const std::string& path) {
      constexpr int kVocabulary = 50257;
      const io::TokenFile file(path);
      std::vector<std::int32_t> ids(file.size());
      file.read(0, ids, kVocabulary);
      for (const std::int32_t id : ids) invariant(id >= 0 && id < kVocabulary, "a bad id got by");
    });
  }
  return 0;
}
