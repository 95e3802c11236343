#include "octile/runtime/models/weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "octile/compiler/interpreter/number_formats.h"
#include "octile/compiler/support/error.h"

namespace octile::models {
namespace {

void load_some(const Context& context, const Weights& weights, Parameters& parameters,
               const std::string& source, bool constants) {
  std::vector<ParameterShape> shapes;
  for (const Parameter& parameter : parameters) {
    if (parameter.is_constant == constants) shapes.push_back({parameter.name, parameter.extents});
  }
  require_fit(weights, shapes, source);
  for (Parameter& parameter : parameters) {
    if (parameter.is_constant != constants) continue;
    parameter.store(
        context, [&](const Tensor& to) { weights.at(parameter.name).read().upload(context, to); });
  }
}

}  // namespace

bool holds_only_finite(const HostTensor& tensor) {
  std::array<float, 4096> values{};
  const std::size_t width = size_of(tensor.element), size = tensor.bytes.size() / width;
  for (std::size_t first = 0; first < size; first += values.size()) {
    const std::span part = std::span(values).first(std::min(values.size(), size - first));
    interpreter::decode(tensor.element, &tensor.bytes[first * width], part.data(), part.size());
    if (std::ranges::count_if(part, [](float x) { return !std::isfinite(x); }) > 0) return false;
  }
  return true;
}

Weights checked_finite(Weights weights, const std::string& source) {
  for (auto& entry : weights) {
    entry.second.read = [read = entry.second.read, name = entry.first, source] {
      HostTensor tensor = read();
      require(holds_only_finite(tensor), "'{}' is damaged: {} holds an infinity or a NaN", source,
              name);
      return tensor;
    };
  }
  return weights;
}

void Weight::add_to_rows(float factor, const std::vector<float>& row) {
  element = f32;
  read = [factor, row, read = read, extents = extents] {
    std::vector<float> values = read().values();
    for (std::size_t first = 0; first < values.size(); first += row.size()) {
      for (std::size_t i = 0; i < row.size(); ++i) values[first + i] += factor * row[i];
    }
    return HostTensor::of(f32, extents, std::move(values));
  };
}

void load(const Context& context, const Weights& weights, Parameters& parameters,
          const std::string& source) {
  load_some(context, weights, parameters, source, /*constants=*/false);
}

void load_constants(const Context& context, const Weights& weights, Parameters& parameters,
                    const std::string& source) {
  load_some(context, weights, parameters, source, /*constants=*/true);
}

void require_fit(const Weights& weights, const std::vector<ParameterShape>& model,
                 const std::string& source) {
  std::set<std::string_view> names;
  for (const auto& [name, extents] : model) {
    names.insert(name);
    const auto found = weights.find(name);
    require(found != weights.end(), "'{}' has no tensor '{}'", source, name);
    require(found->second.extents == extents, "'{}': tensor '{}' is [{}], but the model needs [{}]",
            source, name, fmt::join(found->second.extents, ", "), fmt::join(extents, ", "));
  }
  for (const auto& [name, weight] : weights) {
    require(names.contains(name), "'{}' has a tensor '{}', which the model has no place for",
            source, name);
  }
}

}  // namespace octile::models
