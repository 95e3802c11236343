#include <nlohmann/json.hpp>

#include "octile/runtime/models/transformers_config.h"
#include "octile/runtime/train/run_config.h"
#include "tests/fuzz/fuzzer.h"

using namespace octile;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* input, std::size_t size) {
  fuzz_file("run.json", input, size, [](const std::string& path) {
    const auto config = train::resolve(train::parse_assignments(io::read_json(path), path), "tiny");
    invariant(config.model.parameter_count() > 0, "a model has no parameters");
  });
  fuzz_file("config.json", input, size, [](const std::string& path) {
    const auto config = models::read_transformers_config(io::JsonView(path));
    invariant(config.model.parameter_count() > 0, "a model has no parameters");
  });
  return 0;
}
