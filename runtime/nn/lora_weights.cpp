#include "octile/runtime/nn/lora_weights.h"

#include <cmath>

#include "octile/compiler/support/error.h"
#include "octile/ops/epilogue/built_in.h"
#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/nn/layer_name.h"
#include "octile/runtime/nn/low_rank.h"

namespace octile {
namespace {

using Sections = std::vector<LoraOptions::Section>;
constexpr std::size_t kMostSections = 3;

Parameter& add_factor(const Scope& scope, const char* name, std::int64_t rows, std::int64_t columns,
                      float deviation) {
  Parameter& factor = scope.matrix(name, static_cast<int>(rows), static_cast<int>(columns));
  factor.deviation = deviation;
  factor.element = f32;
  if (scope.activation() != f32) factor.working_copy.emplace(Quantizer(scope.activation()));
  return factor;
}

Tensor working_value(const Context& context, Parameter& factor) {
  if (!factor.working_copy) return factor.value;
  return factor.working_copy->get(context, Mode::training, factor.value).data;
}

Epilogue with_update(Epilogue epilogue, const Tensor& left, const Tensor& right) {
  epilogue.update = {left, right};
  return epilogue;
}

EpilogueSteps keep_diagonal_blocks(Sections sections, int rank, std::int64_t outputs) {
  if (sections.front().outputs == outputs) return {};
  sections.resize(kMostSections);
  std::vector<EpilogueSteps::Operand> operands = {static_cast<float>(rank)};
  for (const auto& [first, count] : sections)
    operands.insert(operands.end(), {static_cast<float>(first), static_cast<float>(first + count)});
  return EpilogueSteps(ops::built_in::block_diagonal(), std::move(operands));
}

bool lie_in_order(const Sections& sections, std::int64_t outputs) {
  std::int64_t end = 0;
  for (const auto& [first, count] : sections) {
    if (first < end || count < 1) return false;
    end = first + count;
  }
  return end > 0 && end <= outputs;
}

class AdaptedWeight final : public WrappedWeight {
 public:
  // `down` starts with the variance that PEFT gives it, and `up` at zero.
  AdaptedWeight(std::shared_ptr<const LinearWeight> base, const Scope& scope,
                const Parameter& weight, const Sections& sections, const LoraOptions& options)
      : WrappedWeight(std::move(base)),
        down_(&add_factor(scope, LoraOptions::kDown, std::ssize(sections) * options.rank,
                          weight.extents[1], 1 / std::sqrt(3.0F * weight.extents[1]))),
        up_(&add_factor(scope, LoraOptions::kUp, weight.extents[0], down_->extents[0], 0)),
        products_(scope, options.scale),
        diagonal_(keep_diagonal_blocks(sections, options.rank, weight.extents[0])) {}

  void multiply(const Context& context, Mode mode, const QuantizedTensor& x,
                const Epilogue& epilogue, const Destination& y,
                const Groups& groups) const override {
    const Tensor projected = products_.project(context, x, working_value(context, *down_));
    inner().multiply(context, mode, x,
                     with_update(epilogue, projected, working_value(context, *up_)), y, groups);
    if (mode == Mode::training) projected_ = projected;
  }

  void backpropagate(const Context& context, const QuantizedTensor& x, const QuantizedTensor& d_y,
                     const Epilogue& epilogue, const Destination& d_x,
                     const Tensor& group_ends) const override {
    const Tensor d_up = up_->gradient_to_add_to(context);
    const Tensor d_projected =
        products_.backward(context, x, take(projected_), working_value(context, *up_), d_y,
                           {down_->gradient_to_add_to(context), d_up, /*accumulate=*/true});
    if (!diagonal_.operands().empty()) cast(context, d_up, diagonal_, into(d_up));

    const Tensor down = working_value(context, *down_);
    const Tensor transposed = context.empty(down.element(), {down.extent(1), down.extent(0)});
    transpose(context, down, transposed);
    inner().backpropagate(context, x, d_y, with_update(epilogue, d_projected, transposed), d_x,
                          group_ends);
  }

 private:
  Parameter *down_, *up_;
  LowRankProducts products_;
  EpilogueSteps diagonal_;
  // The layers save only their operands. A Model's backward pass follows its own forward pass.
  mutable Tensor projected_;
};

}  // namespace

LoraWeights::LoraWeights(LoraOptions options, const Recipe& recipe, bool saves_memory)
    : options_(std::move(options)),
      saves_memory_(saves_memory),
      scaling_(without_history(recipe)) {}

std::shared_ptr<const LinearWeight> LoraWeights::make(const Scope& scope, const Request& request) {
  const Scope own = scope.with_scaling(scaling_);
  Parameter& weight = request.weight;
  weight.is_constant = true;
  if (scope.activation() != f32) {
    const Quantizer quantizer = own.weight_quantizer(request.groups);
    // The head's weight is read for each chunk of tokens.
    const bool keeps_one = saves_memory_ && !request.is_shared && !quantizer.has_blocks();
    weight.working_copy.emplace(quantizer,
                                keeps_one ? Use::plain_only(Mode::training) : Mode::training);
    // A tied head's weight is also the embedding's table.
    weight.has_value = weight.name != qualified(scope.name(), "weight");
  }

  std::shared_ptr<const LinearWeight> base = trainable_weights().make(scope, request);
  const auto found = options_.sections.find(scope.name());
  if (found == options_.sections.end()) return base;
  const Sections& sections = found->second;
  require(request.groups == 1 && !request.is_shared, "{} cannot have an adapter", scope.name());
  require(sections.size() <= kMostSections && lie_in_order(sections, weight.extents[0]),
          "the sections of {} must be at most {}, and lie in order among its {} outputs",
          scope.name(), kMostSections, weight.extents[0]);
  return std::make_shared<AdaptedWeight>(std::move(base), own, weight, sections, options_);
}

void LoraWeights::freeze_rest(const Context& context, Parameters& parameters, DType activation) {
  std::size_t adapters = 0;
  for (Parameter& parameter : parameters) {
    const std::string kind = ParameterName(parameter.name).kind;
    adapters += kind == LoraOptions::kUp ? 1 : 0;
    if (kind == LoraOptions::kUp || kind == LoraOptions::kDown) continue;
    parameter.frozen = parameter.is_constant = true;
    if (parameter.is_matrix()) parameter.element = activation;
  }
  require(adapters == options_.sections.size(), "the LoRA options name a Linear that is not there");
  scaling_.allocate(context);
}

}  // namespace octile
