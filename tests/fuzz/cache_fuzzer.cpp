#include "octile/autotune/cache.h"
#include "octile/autotune/digest.h"
#include "octile/autotune/winners.h"
#include "tests/fuzz/fuzzer.h"

using namespace octile;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* input, std::size_t size) {
  // With its right checksum and name, or the fuzzer would never get past those.
  const std::string text(reinterpret_cast<const char*>(input), size);
  const std::string header = text.substr(0, text.find("\n\n")) + "\n\n";
  const ScratchFolder folder;
  folder.write(autotune::digest(header) + ".octile", autotune::digest(text) + '\n' + text);

  const autotune::Cache cache({folder.path()});
  const autotune::CacheEntry entry = cache.entries().at(0);
  invariant(!entry.key || cache.find(*entry.key), "a sound entry is not found");
  autotune::winners_table(cache);
  return 0;
}
