#include "octile/runtime/io/safetensors.h"
#include "octile/runtime/models/octile_weights.h"
#include "tests/fuzz/fuzzer.h"

using namespace octile;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* input, std::size_t size) {
  fuzz_file("model.safetensors", input, size, [&](const std::string& path) {
    const io::SafetensorsFile file(path);
    for (const io::StoredTensor& tensor : file.tensors()) {
      if (!tensor.foreign_type.empty()) continue;
      double bytes = size_of(tensor.element);
      for (const std::int64_t extent : tensor.extents) bytes *= extent;
      invariant(bytes == tensor.bytes.size() && bytes < size, "a tensor's bytes miss its shape");
    }
    for (const auto& [name, weight] : models::read_octile_weights(path).weights) {
      invariant(weight.read().extents == weight.extents,
                "a weight changes its shape when it is read");
    }
  });
  return 0;
}
