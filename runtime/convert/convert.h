#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "octile/runtime/models/stored_model.h"

// Shrinks a stored model: by 2:4 pruning, and then by narrower weights, which data can calibrate.
namespace octile::convert {

// A converted model, or one of three kinds of Hugging Face folder: plain, or an FP8 checkpoint with
// that `quant_method`.
enum class Format : std::uint8_t { octile, transformers, compressed_tensors, fp8 };

struct ConvertOptions {
  std::vector<std::string> sparse;     // patterns of the Linears to prune
  std::optional<Precision> precision;  // without it, each weight keeps its type
  std::vector<std::string> keep_bf16;  // patterns of the Linears that FP8 or FP4 leaves out
  std::vector<std::int32_t> tokens;    // to calibrate and to measure on, if any
  int length = 0;                      // of a window of them; 0 for the model's context
  bool static_scales = false;          // the tokens also fix the scales of FP8 inputs
  Format format = Format::octile;      // any other needs a precision
  std::optional<WeightScaling> weight_scaling;  // of compressed-tensors; by channel without it
  MxFormat fp4;  // for the Linears, with BF16 as the precision of the rest
};

// The model as a step left it. The first is called "original".
struct ConvertStep {
  std::string name;
  std::int64_t bytes = 0;  // of the weights, as they are stored
  std::optional<double> perplexity;
};

// How a front end follows a conversion.
class ConvertObserver {
 public:
  virtual ~ConvertObserver() = default;

  // Every check of the input has passed.
  virtual void on_start() {}
  // A pass over the tokens has come this far.
  virtual void on_progress(const std::string& /*pass*/, std::int64_t /*done*/) {}
  virtual void on_step(const ConvertStep& /*step*/) {}
};

// `out` must be new or empty, and is left so by a failure. Returns the steps.
std::vector<ConvertStep> shrink(const Context& context, models::StoredModel model,
                                const ConvertOptions& options, const std::string& out,
                                ConvertObserver& observer);

}  // namespace octile::convert
