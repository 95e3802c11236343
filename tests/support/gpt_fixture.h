#pragma once

#include <map>

#include "octile/runtime/models/gpt.h"
#include "octile/runtime/train/optimizer.h"
#include "tests/support/op_fixture.h"

namespace octile {

// A model, its optimizer and a batch of uniformly random tokens.
struct GptHarness {
  using Values = std::map<std::string, std::vector<float>>;

  GptHarness(const Context& context, const GptConfig& config, const GptOptions& options, int batch,
             int length);

  void draw_batch(std::uint64_t seed);
  void forward_backward(float weight = 1);
  // Can be captured.
  void step();
  float evaluate();
  void copy_weights_from(const GptHarness& other);

  [[nodiscard]] float loss() const { return context.read_floats(loss_sum)[0]; }
  [[nodiscard]] Values gradients() const;
  // All that a checkpoint holds.
  [[nodiscard]] std::vector<NamedTensor> state() const;
  // The same on the host, less the optimizer's counts.
  [[nodiscard]] Values snapshot() const;

  const Context& context;
  Gpt model;
  AdamW optimizer;
  Tensor batch, tokens, targets, loss_sum;
};

struct Likeness {
  double cosine, norm_ratio;
};
Likeness likeness(const std::vector<float>& actual, const std::vector<float>& expected);

}  // namespace octile
