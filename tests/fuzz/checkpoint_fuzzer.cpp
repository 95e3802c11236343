#include "octile/runtime/train/checkpoint.h"
#include "octile/runtime/train/stored_model.h"
#include "tests/fuzz/fuzzer.h"

using namespace octile;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* input, std::size_t size) {
  fuzz_folder("checkpoint.json", input, size, [](const std::string& folder) {
    const train::Checkpoint checkpoint(folder);
    invariant(checkpoint.config().tokens_per_step() > 0, "a step has no tokens");
  });
  fuzz_folder("converted.json", input, size, [](const std::string& folder) {
    io::write_safetensors(folder + "/model.safetensors", {}, {});
    invariant(train::open_model(folder).config.tokens_per_step() > 0, "a step has no tokens");
  });
  return 0;
}
