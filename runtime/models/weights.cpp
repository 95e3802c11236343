#include "octile/runtime/models/weights.h"

#include <fmt/format.h>

#include <algorithm>

#include "octile/compiler/support/error.h"
#include "octile/runtime/nn/layer_name.h"

namespace octile::models {

Weights weights_of(const Context& context, const Parameters& parameters) {
  Weights weights;
  for (const Parameter& parameter : parameters) {
    weights[parameter.name] = {parameter.value.element(), parameter.extents,
                               [&] { return HostTensor::of(context, parameter.value); }};
  }
  return weights;
}

void load(const Context& context, const Weights& weights, Parameters& parameters,
          const std::string& source) {
  std::map<std::string, Extents> shapes;
  for (const Parameter& parameter : parameters) shapes[parameter.name] = parameter.extents;
  require_fit(weights, shapes, source);
  for (const Parameter& parameter : parameters) {
    weights.at(parameter.name).read().upload(context, parameter.value);
  }
  parameters.changed();
}

void require_fit(const Weights& weights, const std::map<std::string, Extents>& model,
                 const std::string& source) {
  for (const auto& [name, extents] : model) {
    const auto found = weights.find(name);
    require(found != weights.end(), "'{}' has no tensor '{}'", source, name);
    require(found->second.extents == extents, "'{}': tensor '{}' is [{}], but the model needs [{}]",
            source, name, fmt::join(found->second.extents, ", "), fmt::join(extents, ", "));
  }
  for (const auto& [name, weight] : weights) {
    require(model.contains(name), "'{}' has a tensor '{}', which the model has no place for",
            source, name);
  }
}

std::vector<std::string> linears_covered(const GptConfig& config,
                                         const std::vector<std::string>& patterns) {
  std::vector<std::string> names;
  for (int block = 0; block < config.layers; ++block) {
    for (const std::string& name : linears_of_block(block)) {
      if (any_pattern_covers(patterns, name)) names.push_back(name);
    }
  }
  return names;
}

}  // namespace octile::models
