#include "bench/random_llama.h"

#include <cmath>

#include "bench/cases.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/functional/random.h"

namespace octile::bench {
namespace {

// Each Linear keeps its input's size, and all the blocks together add about as much as the
// embedding has. A deep model with larger weights is chaotic, and no two ways to round it agree.
NormalDraws well_conditioned(const ParameterShape& parameter, int layers) {
  const auto& [name, extents] = parameter;
  if (extents.size() == 1) return {.mean = 1, .deviation = 0.1F};
  if (name.starts_with("token_embedding")) return {};
  const bool joins_residual = name.ends_with(".projection.weight") || name.ends_with(".fc2.weight");
  return {.deviation =
              1 / std::sqrt(static_cast<float>(extents[1] * (joins_residual ? layers : 1)))};
}

}  // namespace

GptConfig decoded_model(const std::string& shape, bool on_gpu) {
  constexpr int kHeadSize = 128;
  const std::vector<int> sizes = parse_shape(shape, "WIDTHxHIDDENxLAYERS");
  require(sizes[0] % kHeadSize == 0, "the width must be a multiple of {}, not {}", kHeadSize,
          sizes[0]);
  return {.vocabulary = on_gpu ? 32000 : 256,
          .positions = on_gpu ? 256 : 16,
          .width = sizes[0],
          .heads = sizes[0] / kHeadSize,
          .layers = sizes[2],
          .family = Family::llama,
          .hidden = sizes[1]};
}

void randomize(const Context& context, InferenceGpt& model) {
  std::uint64_t seed = 0;
  for (const ParameterShape& parameter : model.parameters()) {
    NormalDraws draws = well_conditioned(parameter, model.config().layers);
    draws.seed = ++seed;
    const Tensor value = context.empty(f32, parameter.extents);
    fill_random(context, value, draws);
    model.set(context, parameter.name, value);
  }
}

}  // namespace octile::bench
