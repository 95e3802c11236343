#include "octile/runtime/train/metrics.h"
#include "octile/runtime/train/presets.h"
#include "octile/runtime/train/report.h"
#include "tests/fuzz/fuzzer.h"

using namespace octile;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* input, std::size_t size) {
  fuzz_file("metrics.jsonl", input, size, [](const std::string& path) {
    constexpr int kStep = 2;
    const std::string page =
        train::render_report(train::preset("tiny", true), {.progress = {.step = kStep}}, path);
    invariant(page.find("<script") == std::string::npos, "text has become markup");
    const train::MetricsFile resumed(path, kStep);
  });
  return 0;
}
