#include "octile/runtime/train/gradient_reducer.h"

namespace octile::train {

using ranks::Combine;
using ranks::Reduction;

void GradientReducer::send_gradients(std::string_view prefix) {
  std::vector<Reduction> gradients;
  for (Parameter& parameter : model_.parameters()) {
    if (!parameter.is_matrix() || parameter.is_constant || !parameter.name.starts_with(prefix))
      continue;
    if (!taken_.insert(&parameter).second) continue;
    gradients.push_back({parameter.gradient_to_add_to(context_), Combine::sum});
  }
  if (!gradients.empty()) collective_.start(context_.stream(), gradients);
}

void GradientReducer::finish(const Tensor& loss) {
  const ScalingState& scaling = model_.scaling();
  std::vector<Reduction> rest = {{model_.parameters().packed_vectors().gradient, Combine::sum},
                                 {loss, Combine::sum}};
  if (!scaling.state().empty()) rest.push_back({scaling.histories()[0], Combine::max});
  rest.push_back({scaling.non_finite(), Combine::max});
  collective_.start(context_.stream(), rest);
  collective_.finish(context_.stream());
}

}  // namespace octile::train
