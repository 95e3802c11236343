#include "octile/runtime/models/model_folder.h"
#include "octile/runtime/train/checkpoint.h"
#include "tests/fuzz/fuzzer.h"

using namespace octile;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* input, std::size_t size) {
  fuzz_folder("checkpoint.json", input, size, [](const std::string& folder) {
    const train::Checkpoint checkpoint(folder);
    invariant(checkpoint.config().tokens_per_step() > 0, "a step has no tokens");
  });
  fuzz_folder("converted.json", input, size, [](const std::string& folder) {
    io::write_safetensors(folder + "/model.safetensors", {}, {});
    invariant(models::open_model(folder).spec.parameter_count() > 0, "a model has no parameters");
  });
  return 0;
}
