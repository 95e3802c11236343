#pragma once

#include <deque>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "octile/runtime/functional/sparse.h"
#include "octile/runtime/functional/token.h"
#include "octile/runtime/nn/inference_options.h"
#include "octile/runtime/nn/layer.h"

// The weights of an inference-only model, each held once, in the form that its kernel reads.
namespace octile {

struct ParameterShape {
  std::string name;
  std::vector<std::int64_t> extents;
};

struct FrozenWeight {
  std::string name;
  ParameterShape source;  // has another name only for a tied head
  DType element = f32;
  // One of these is defined.
  QuantizedTensor dense;
  SparseMatrix sparse;

  // Casts a matrix or a vector of any wider float type, and prunes it if it is sparse.
  void set(const Context& context, const Tensor& value);
  [[nodiscard]] std::vector<NamedTensor> state() const;
};

// What a Linear has besides its weight.
struct FrozenInput {
  std::string layer;
  const FrozenWeight* weight;
  CastState cast;  // with FP8; `amax` rises only during calibration
  Tensor ones;     // with FP8: E4M3, one for each 128 by 128 square of the weight
};

// Is shown a Linear's name and its input.
using InputObserver = std::function<void(const std::string&, const Tensor&)>;

// Owns what the layers refer to.
struct FrozenWeights {
  InferenceOptions options;
  bool calibrating = false;
  InputObserver observer;
  CastState unread;  // where other casts record
  std::deque<FrozenWeight> weights;
  std::deque<FrozenInput> linears;
};

// What a Scope is to layers that train, but it gives each weight its memory at once.
class FrozenScope {
 public:
  FrozenScope(const Context& context, FrozenWeights& owner, const Style& style)
      : context_(&context), owner_(&owner), style_(style) {}

  [[nodiscard]] FrozenScope operator/(std::string_view name) const;
  // For Linears that stay out of FP8, and for those that also stay dense.
  [[nodiscard]] FrozenScope without_fp8() const;
  [[nodiscard]] FrozenScope plain() const;

  [[nodiscard]] Tensor vector(std::string_view name, int size) const;
  [[nodiscard]] Prologue norm(int width) const;
  // Called "weight", in the activation type.
  [[nodiscard]] const FrozenWeight& table(int rows, int columns) const;
  // Called "weight" too, in the form that the options ask for.
  [[nodiscard]] const FrozenInput& linear(int rows, int columns) const;
  // The same for a weight that is `table`, or a copy of it in another form.
  [[nodiscard]] const FrozenInput& linear(const FrozenWeight& table) const;

  [[nodiscard]] const FrozenWeights& owner() const { return *owner_; }
  [[nodiscard]] const Style& style() const { return style_; }

 private:
  [[nodiscard]] DType activation() const { return activation_type(owner_->options.precision); }
  [[nodiscard]] DType linear_format() const;
  [[nodiscard]] bool is_sparse() const;
  [[nodiscard]] const FrozenWeight& add(std::string_view name, ParameterShape source, DType element,
                                        bool sparse = false) const;
  [[nodiscard]] const FrozenInput& add_linear(const FrozenWeight& weight) const;

  const Context* context_;
  FrozenWeights* owner_;
  Style style_;
  bool allows_fp8_ = true, allows_sparsity_ = true;
  std::string name_;
};

}  // namespace octile
