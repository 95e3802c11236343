#include "octile/runtime/models/hub_rope.h"

#include <cmath>

namespace octile::models {
namespace {

using io::JsonView;

double positive(const JsonView& value) {
  return value.real(1 / HubConfig::kLargestReal, HubConfig::kLargestReal);
}

double positive(const JsonView& value, double if_null) {
  return value.is_null() ? if_null : positive(value);
}

// As Python's `value or otherwise`.
double nonzero(const JsonView& value, double otherwise) {
  const double given = value.is_null() ? 0 : value.real(0, HubConfig::kLargestReal);
  return given != 0 ? given : otherwise;
}

JsonView first_given(const JsonView& first, const JsonView& second) {
  return first.is_null() ? second : first;
}

JsonView parameters_of(HubConfig& config) {
  const JsonView older = config["rope_scaling"], newer = config["rope_parameters"];
  return older.is_null() || older.keys().empty() ? newer : older;
}

int original_positions(const HubRope& rope) {
  const JsonView given = first_given(rope.outer_original_positions,
                                     rope.parameters["original_max_position_embeddings"]);
  return given.is_null() ? rope.positions : given.integer(1, HubConfig::kLargestSize);
}

double extension_factor(const HubRope& rope) {
  return positive(rope.parameters["factor"], 1.0 * rope.positions / original_positions(rope));
}

Yarn read_yarn(const HubRope& rope) {
  const JsonView& given = rope.parameters;
  const double factor = extension_factor(rope);
  const auto magnitude = [&](double slope) {
    return factor <= 1 ? 1 : 0.1 * slope * std::log(factor) + 1;
  };
  const double slope = nonzero(given["mscale"], 0), common = nonzero(given["mscale_all_dim"], 0);
  const double scale =
      slope != 0 && common != 0 ? magnitude(slope) / magnitude(common) : magnitude(1);
  return {.factor = factor,
          .original_positions = original_positions(rope),
          .beta_fast = nonzero(given["beta_fast"], Yarn().beta_fast),
          .beta_slow = nonzero(given["beta_slow"], Yarn().beta_slow),
          .truncate = given["truncate"].boolean(true),
          .scale = positive(given["attention_factor"], scale)};
}

LongRope read_long_rope(const HubRope& rope) {
  const auto factors = [&](const char* key) {
    std::vector<double> values;
    for (const JsonView& item : rope.parameters[key].items()) values.push_back(positive(item));
    return values;
  };
  const double factor = extension_factor(rope);
  const int original = original_positions(rope);
  const double scale = factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(original));
  return {factors("short_factor"), factors("long_factor"), original,
          positive(rope.parameters["attention_factor"], scale)};
}

}  // namespace

HubRope::HubRope(HubConfig& config)
    : parameters(parameters_of(config)),
      outer_theta(config["rope_theta"]),
      outer_fraction(config["partial_rotary_factor"]),
      outer_original_positions(config["original_max_position_embeddings"]),
      positions(config.size("max_position_embeddings")) {}

std::string HubRope::type() const {
  const JsonView name = first_given(parameters["rope_type"], parameters["type"]);
  if (name.is_null()) return "default";
  if (long_rope_aliases.contains(name.text())) return "longrope";
  name.require_one_of({R"("default")", R"("linear")", R"("llama3")", R"("yarn")", R"("longrope")"});
  return name.text();
}

Rotary HubRope::rotary() const {
  Rotary rotary{positive(first_given(parameters["rope_theta"], outer_theta), Rotary().theta)};
  if (type() != "llama3") return rotary;
  rotary.factor = parameters["factor"].real(1, HubConfig::kLargestReal);
  rotary.low_frequency_factor = positive(parameters["low_freq_factor"]);
  rotary.high_frequency_factor = positive(parameters["high_freq_factor"]);
  rotary.original_positions = original_positions(*this);
  return rotary;
}

RopeSpec HubRope::spec(int head_size) const {
  const std::string kind = type();
  if (!parameters.is_null()) {
    parameters.require_keys_among({"rope_type", "type", "rope_theta", "partial_rotary_factor",
                                   "factor", "low_freq_factor", "high_freq_factor",
                                   "original_max_position_embeddings", "attention_factor",
                                   "beta_fast", "beta_slow", "mscale", "mscale_all_dim", "truncate",
                                   "finetuned", "short_factor", "long_factor"});
  }
  const JsonView fraction = first_given(parameters["partial_rotary_factor"], outer_fraction);
  if (!may_be_partial) fraction.require_one_of({"null", "1", "1.0"});
  const int dimensions =
      static_cast<int>(head_size * (fraction.is_null() ? 1 : fraction.real(0, 1)));

  const double theta = rotary().theta;
  if (kind == "linear") return linear_rope(theta, dimensions, positive(parameters["factor"]));
  if (kind == "yarn") return yarn_rope(theta, dimensions, read_yarn(*this));
  if (kind == "longrope") return long_rope(theta, dimensions, read_long_rope(*this));
  return make_rope(rotary(), dimensions);
}

}  // namespace octile::models
