#include <nlohmann/json.hpp>

#include "octile/runtime/models/hub_model.h"
#include "octile/runtime/train/run_config.h"
#include "tests/fuzz/fuzzer.h"

using namespace octile;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* input, std::size_t size) {
  fuzz_file("run.json", input, size, [](const std::string& path) {
    const auto config = train::resolve(train::parse_assignments(io::read_json(path), path), "tiny");
    invariant(config.model.spec().parameter_count() > 0, "a model has no parameters");
  });
  fuzz_file("config.json", input, size, [](const std::string& path) {
    const auto model = models::ModelSettings::of(models::read_hub_config(path), path);
    invariant(model.spec().parameter_count() > 0, "a model has no parameters");
  });
  return 0;
}
