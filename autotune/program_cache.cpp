#include "octile/autotune/program_cache.h"

#include <sstream>

#include "octile/autotune/embedded.h"
#include "octile/compiler/support/error.h"

namespace octile::autotune {
namespace {

// One line of launch data, then the PTX.
std::string serialize(const nvptx::Program& program) {
  std::string text =
      fmt::format("{} {} {}", program.threads, program.shared_bytes, program.tensor_maps.size());
  for (const nvptx::TensorMap& map : program.tensor_maps) {
    text +=
        fmt::format(" {} {} {} {}", map.tensor, map.box.rows, map.box.columns, map.swizzle_bytes);
  }
  return text + '\n' + program.ptx;
}

nvptx::Program deserialize(const std::string& text) {
  const std::size_t end_of_line = text.find('\n');
  nvptx::Program program{.ptx = text.substr(end_of_line + 1)};
  std::istringstream line(text.substr(0, end_of_line));
  std::size_t maps = 0;
  line >> program.threads >> program.shared_bytes >> maps;
  program.tensor_maps.resize(maps);
  for (nvptx::TensorMap& map : program.tensor_maps) {
    line >> map.tensor >> map.box.rows >> map.box.columns >> map.swizzle_bytes;
  }
  return program;
}

}  // namespace

nvptx::Program find_or_compile(const ir::Kernel& kernel, const std::string& ir_digest,
                               const Target& target, Cache& cache, Counters& counters) {
  const CacheKey key{"ptx",
                     kernel.name,
                     {{"target", target.name()},
                      {"shared_bytes", std::to_string(target.shared_bytes)},
                      {"compiler", std::string(compiler_version())},
                      {"llvm", nvptx::llvm_version()},
                      {"ir", ir_digest}}};
  if (const std::optional<std::string> entry = cache.find(key)) {
    ++counters.cache_hits;
    return deserialize(*entry);
  }
  if (cache.settings().frozen) {
    reject("the frozen cache in {} lacks the kernel {}: {}", cache.settings().directory,
           kernel.name, cache.explain_miss(key));
  }
  nvptx::Program program = nvptx::compile(kernel, target);
  ++counters.compiled;
  cache.store(key, serialize(program));
  return program;
}

}  // namespace octile::autotune
