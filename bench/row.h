#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

namespace octile::bench {

using Json = nlohmann::ordered_json;

// One measurement.
struct Row {
  std::string op, shape, variant;
  std::string group;  // the rows that share a mean
  std::string candidate;
  std::optional<double> ms;
  std::optional<double> untuned_ms;  // of the op's first choice
  std::string peer;
  std::optional<double> peer_ms;
  std::optional<double> error;  // relative, in the 2-norm
  double flops = 0, bytes = 0;  // of one run; bytes only count where there are no flops
  std::string failure;

  [[nodiscard]] std::optional<double> ratio() const;  // above 1 if we are faster
  // "1234 TFLOP/s" or "2900 GB/s", for a run that takes `milliseconds`.
  [[nodiscard]] std::string rate(std::optional<double> milliseconds) const;
};

Json or_null(std::optional<double> value);
Json to_json(const Row& row);
Row row_from_json(const Json& object);

}  // namespace octile::bench
