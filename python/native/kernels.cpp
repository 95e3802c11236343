// Kernels that octile.jit has written as tile IR.
#include <bit>
#include <utility>

#include "octile/compiler/ir/parser.h"
#include "octile/compiler/support/error.h"
#include "python/native/arguments.h"

namespace octile::python {
namespace {

// `text` is an address and a length. The module lives as long as its device, so Python keeps only
// its address, which is written to `module`.
void load_kernel(const Context& context, const Arguments& arguments, Reply& /*reply*/) {
  const Words text = arguments.integers("text");
  const std::vector<ir::Kernel> kernels =
      ir::parse({std::bit_cast<const char*>(text[0]), static_cast<std::size_t>(text[1])}, "jit");
  *std::bit_cast<const Module**>(arguments.integer("module")) =
      context.device().load(kernels.front()).get();
}

// A number is one word, and a float the bits of a double. A pointer is an address, and then how
// many elements lie before it and from it on.
ir::ArgumentValue take_argument(const ir::Parameter& parameter, Words& words) {
  const std::size_t count = parameter.is_tensor() ? 3 : 1;
  invariant(count <= words.size(), "a kernel's arguments are cut short");
  const Words own = std::exchange(words, words.subspan(count));
  if (parameter.is_tensor()) {
    return ir::TensorView{
        std::bit_cast<void*>(own[0]), parameter.element, 1, {own[2]}, {1}, own[1]};
  }
  if (parameter.element == f32) return static_cast<float>(std::bit_cast<double>(own[0]));
  return own[0];
}

void launch_kernel(const Context& context, const Arguments& arguments, Reply& /*reply*/) {
  const Module& module = *std::bit_cast<const Module*>(arguments.integer("module"));
  const std::vector<ir::Parameter>& parameters = module.signature().parameters();
  Words words = arguments.integers("words");
  std::vector<ir::Argument> list;
  list.reserve(parameters.size());
  for (const ir::Parameter& parameter : parameters) {
    list.push_back({parameter.name, take_argument(parameter, words)});
  }
  context.stream().launch(module, module.signature().bind(list));
}

}  // namespace

Functions kernel_functions() {
  return {{"load_kernel", load_kernel}, {"launch_kernel", launch_kernel}};
}

}  // namespace octile::python
