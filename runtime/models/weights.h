#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "octile/runtime/models/host_tensor.h"
#include "octile/runtime/nn/parameter.h"

namespace octile::models {

// One parameter's value, which is fetched only when it is needed.
struct Weight {
  DType element = f32;
  Extents extents;
  std::function<HostTensor()> read;

  // Adds `factor` times `row`, which repeats to fill the tensor. The result is f32.
  void add_to_rows(float factor, const std::vector<float>& row);
};

// A model's weights by the names of its parameters, wherever they lie. Readers of files make these,
// writers take them, and conversions wrap them, so only one need be in memory at a time.
using Weights = std::map<std::string, Weight>;

bool holds_only_finite(const HostTensor& tensor);
// Reading one of the result rejects an infinity or a NaN, naming `source`. The scores need not show
// such damage, since a cast to FP8 saturates.
Weights checked_finite(Weights weights, const std::string& source);

// Rejects, naming `source`, weights whose names and shapes are not exactly the model's.
void require_fit(const Weights& weights, const std::vector<ParameterShape>& model,
                 const std::string& source);
// Sets all but the constants. Nothing is written unless all of them fit.
void load(const Context& context, const Weights& weights, Parameters& parameters,
          const std::string& source);
void load_constants(const Context& context, const Weights& weights, Parameters& parameters,
                    const std::string& source);

}  // namespace octile::models
