#include "octile/runtime/train/gradient_reducer.h"

namespace octile::train {

using ranks::Combine;
using ranks::Reduction;

void GradientReducer::send_gradients(std::string_view prefix) {
  const std::vector<Reduction> gradients = take_gradients(prefix);
  if (!gradients.empty()) collective_.start(context_.stream(), gradients);
}

void GradientReducer::finish(const Tensor& loss) {
  const ScalingState& scaling = model_.scaling();
  std::vector<Reduction> rest = take_gradients("");
  rest.push_back({model_.parameters().packed_vectors().gradient, Combine::sum});
  rest.push_back({loss, Combine::sum});
  if (!scaling.state().empty()) rest.push_back({scaling.histories()[0], Combine::max});
  rest.push_back({scaling.non_finite(), Combine::max});
  collective_.start(context_.stream(), rest);
  collective_.finish(context_.stream());
}

std::vector<Reduction> GradientReducer::take_gradients(std::string_view prefix) {
  std::vector<Reduction> gradients;
  for (Parameter& parameter : model_.parameters()) {
    if (!parameter.is_matrix() || !parameter.name.starts_with(prefix)) continue;
    if (parameter.is_constant || parameter.master_rows) continue;
    if (!taken_.insert(&parameter).second) continue;
    gradients.push_back({parameter.gradient_to_add_to(context_), Combine::sum});
  }
  return gradients;
}

}  // namespace octile::train
