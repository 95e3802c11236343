#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "octile/runtime/functional/mx.h"
#include "octile/runtime/functional/sparse.h"
#include "octile/runtime/nn/inference_options.h"
#include "octile/runtime/nn/weight_policy.h"

namespace octile {

// A parameter's value in the form that one kernel reads.
struct HeldWeight {
  std::string name;  // differs from the parameter's only for a tied head's own copy
  const Parameter* source;
  DType element = f32;
  // One of these is defined.
  QuantizedTensor dense;
  SparseMatrix sparse;
  PackedMatrix packed;
  MxFormat rounding;      // of the values, if they have one
  Tensor channel_scales;  // f32 [rows], if each row has a factor besides the tensor's scale

  // Casts a matrix or a vector of any wider float type, and prunes it if it is sparse. Channel
  // scales become 1, or else the tensor scale of NVFP4.
  void set(const Context& context, const Tensor& value) const;
  [[nodiscard]] std::vector<NamedTensor> state() const;
};

// The weight policy of inference: there are no gradients and no master weights.
class InferenceWeights final : public WeightPolicy {
 public:
  struct HeldLinear {
    std::string name;
    const HeldWeight* weight;
    CastState input;  // with FP8; `amax` rises only during calibration
  };

  // `sparse` names the Linears that are held 2:4, and `rounded` those in the options' weight
  // format. The context must last until hold_rest().
  InferenceWeights(const Context& context, InferenceOptions options,
                   std::vector<std::string> sparse, std::vector<std::string> rounded = {});

  [[nodiscard]] std::shared_ptr<const LinearWeight> make(const Scope& scope,
                                                         const Request& request) override;
  // Once the layers are built: gives memory to the parameters that no Linear holds.
  void hold_rest(Parameters& parameters);

  InferenceOptions options;
  bool calibrating = false;
  InputObserver observer;
  CastState unread;  // where casts record, other than in calibration
  std::deque<HeldWeight> weights;
  std::deque<HeldLinear> linears;

 private:
  const HeldWeight& hold(std::string name, const Parameter& source, DType element,
                         bool is_sparse = false);
  const HeldWeight& hold_rounded(std::string name, const Request& request);
  void add_scales(HeldWeight& weight, WeightScaling scaling, int groups) const;
  const HeldWeight& hold_value(Parameter& parameter);

  const Context* context_;
  std::vector<std::string> sparse_, rounded_;
};

}  // namespace octile
