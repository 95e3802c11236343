#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "bench/row.h"
#include "octile/runtime/models/gpt_config.h"

namespace octile::bench {

// Batched generation, from a Llama model with random weights. docs/benchmarks.md has the rows.
struct BatchSuite {
  // `sizes` is WIDTHxHIDDENxLAYERS, or empty. Keeps the rows whose "op variant" contains `only`.
  BatchSuite(const Device& device, std::string sizes, std::string only);

  std::string shape, only;
  GptConfig model;
  bool is_full_size;  // on the CPU, batches and lengths are tiny
};

struct BatchResult {
  Row row;  // its peer copies the bytes of weights and cache that a step reads
  std::optional<double> tokens_per_s;
  // For a script to give a peer the same work: the tokens into and out of each request.
  std::vector<std::pair<std::int64_t, std::int64_t>> lengths;
};

void measure_batches(const Context& context, const BatchSuite& suite,
                     const std::function<void(const BatchResult&)>& report);

Json to_json(const BatchResult& result);
std::string summary_line(const BatchResult& result);

}  // namespace octile::bench
