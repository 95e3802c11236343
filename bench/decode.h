#pragma once

#include <functional>
#include <string>
#include <vector>

#include "bench/step.h"
#include "octile/runtime/nn/inference_options.h"

namespace octile::bench {

// Generation at batch 1, from a Llama model with random weights in one of their forms.
struct DecodeResult {
  // `ms` is a token's time as a user sees it, and `bytes` those of the Linears' weights, which its
  // peer copies. `error` is that of the last scores, against a pass over the whole sequence.
  Row row;
  double graph_ms = 0;          // the device's part of `ms`
  std::size_t block_bytes = 0;  // `bytes` less the head's
  // Over those of BF16, if that was measured.
  std::optional<double> speed_over_bf16, bytes_over_bf16;
  StepResults step;  // only its profile
};

struct WeightForm {
  std::string name;
  InferenceOptions options;
};

struct DecodeSuite {
  // `sizes` is WIDTHxHIDDENxLAYERS, or empty. Keeps the forms whose name contains `only`.
  DecodeSuite(const Device& device, std::string sizes, const std::string& only);

  std::string shape;
  GptConfig model;
  std::vector<WeightForm> forms;
};

void measure_decode(const Context& context, const DecodeSuite& suite,
                    const std::function<void(const DecodeResult&)>& report);

Json to_json(const DecodeResult& result);
std::string summary_line(const DecodeResult& result);

}  // namespace octile::bench
