#include "octile/runtime/tuning/call_list.h"
#include "tests/fuzz/fuzzer.h"

using namespace octile;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* input, std::size_t size) {
  fuzz_file("shapes.json", input, size, read_calls);
  return 0;
}
