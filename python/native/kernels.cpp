// Kernels and functions that octile.jit has written as tile IR.
#include "python/native/kernels.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "octile/compiler/ir/parser.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/parsed.h"
#include "octile/runtime/device/footprint.h"
#include "octile/runtime/tuning/call_list.h"
#include "python/native/element_functions.h"

namespace octile::python {
namespace {

// `text` is an address and a length.
std::string_view text_of(const Arguments& arguments) {
  const Words text = arguments.integers("text");
  return {std::bit_cast<const char*>(text[0]), static_cast<std::size_t>(text[1])};
}

// The module lives as long as its device, so Python keeps only its address, which is written to
// `result`.
void load_kernel(const Context& context, const Arguments& arguments, Reply& /*reply*/) {
  Device& device = context.device();
  const std::string_view text = text_of(arguments);
  *std::bit_cast<const Module**>(arguments.integer("result")) =
      device.load(ir::parse(text, "ir").front()).get();
  // Only now, since a kernel that does not compile would stop a warm-up.
  if (const std::string& file = device.settings().record_file; !file.empty()) {
    record_call(file, autotune::Call(ops::ParsedKernel{ops::ParsedKernel::Code::parse(text)}));
  }
}

// Writes two integers to `result`, unless the kernel is on the CPU.
void write_footprint(const Context& /*context*/, const Arguments& arguments, Reply& /*reply*/) {
  const Module& module = *std::bit_cast<const Module*>(arguments.integer("module"));
  if (const std::optional<Footprint> footprint = footprint_of(module)) {
    *std::bit_cast<Footprint*>(arguments.integer("result")) = *footprint;
  }
}

template <auto parse>
void load_function(const Context& /*context*/, const Arguments& arguments, Reply& /*reply*/) {
  *std::bit_cast<Object**>(arguments.integer("result")) = new Held(parse(text_of(arguments)));
}

// A pointer is its address, and how far it may reach back and ahead. Any other tensor is its
// address, its extents and its strides.
ir::ArgumentValue take_argument(const ir::Parameter& parameter, Words& words) {
  const int rank = parameter.rank();
  const std::size_t count = 1 + 2 * rank;
  invariant(count <= words.size(), "a kernel's arguments are cut short");
  const Words own = std::exchange(words, words.subspan(count));
  if (parameter.is_pointer()) {
    return ir::TensorView{
        std::bit_cast<void*>(own[0]), parameter.element, 1, {own[2]}, {1}, own[1]};
  }
  if (parameter.is_tensor()) {
    ir::TensorView tensor{std::bit_cast<void*>(own[0]), parameter.element, rank};
    std::ranges::copy(own.subspan(1, rank), tensor.extents.begin());
    std::ranges::copy(own.subspan(1 + rank, rank), tensor.strides.begin());
    return tensor;
  }
  if (parameter.element == f32) return static_cast<float>(std::bit_cast<double>(own[0]));
  return own[0];
}

}  // namespace

void launch_kernel(Stream& stream, const Module& module, Words words) {
  const std::vector<ir::Parameter>& parameters = module.signature().parameters();
  std::vector<ir::Argument> list;
  list.reserve(parameters.size());
  for (const ir::Parameter& parameter : parameters) {
    list.push_back({parameter.name, take_argument(parameter, words)});
  }
  stream.launch(module, module.signature().bind(list));
}

Functions kernel_functions() {
  return {{"load_kernel", load_kernel},
          {"footprint", write_footprint},
          {"load_mask", load_function<ops::parse_mask>},
          {"load_score_function", load_function<ops::parse_score_function>},
          {"load_step", load_function<ops::parse_step>}};
}

}  // namespace octile::python
