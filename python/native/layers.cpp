// The layers of runtime/nn, on parameters and scaling slots that Python owns. A layer is only a few
// pointers, so each forward pass builds its own, and no two passes share anything.
#include <algorithm>
#include <array>
#include <bit>
#include <functional>

#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/functional/operands.h"
#include "octile/runtime/nn/grouped_linear.h"
#include "octile/runtime/nn/transformer_layer.h"
#include "python/native/adapter.h"
#include "python/native/arguments.h"
#include "python/native/loss.h"
#include "python/native/non_finite.h"

namespace octile::python {
namespace {

// Python keeps a matrix's BF16 or FP8 copy as these, for later passes to use again.
constexpr std::array kCopyParts = {&QuantizedTensor::data, &QuantizedTensor::transposed,
                                   &QuantizedTensor::inverse_scale,
                                   &QuantizedTensor::transposed_inverse_scale};

Tensor float_at(std::int64_t address) {
  return {{std::bit_cast<void*>(address), f32, 1, {1}, {1}}, nullptr};
}

// The host takes less time over a cast here than over one that autograd follows.
Tensor vector_as(const Context& context, DType element, const Tensor& vector) {
  if (!vector || vector.element() == element) return vector;
  Tensor copy = context.empty(element, {vector.size()});
  cast(context, as_matrix(vector), into(as_matrix(copy)));
  return copy;
}

Recipe recipe_of(const Arguments& arguments) {
  return {.scaling = static_cast<Recipe::Scaling>(arguments.integer("scaling")),
          .format = static_cast<Recipe::Format>(arguments.integer("format")),
          .power_of_two_scales = arguments.flag("power_of_two_scales"),
          .fast_accumulation = arguments.flag("fast_accumulation"),
          .stochastic_rounding = arguments.flag("stochastic_rounding"),
          .hadamard_transform = arguments.flag("hadamard_transform"),
          .square_weight_blocks = arguments.flag("square_weight_blocks")};
}

Precision precision_of(const Arguments& arguments) {
  if (arguments.flag("fp8")) return Precision::fp8;
  return arguments.tensor("x").element() == f32 ? Precision::fp32 : Precision::bf16;
}

// One of a layer's matrices, and what Python holds of it.
struct Matrix {
  Parameter* parameter;
  SplitMatrix source;
  std::optional<Quantizer> recast;  // if each pass casts it for itself

  [[nodiscard]] bool is_read_in_place(DType format) const {
    return source.is_whole() && source.pieces.front() && source.pieces.front().element() == format;
  }

  void require_extents() const {
    const std::int64_t rows = parameter->extents[0], columns = parameter->extents[1];
    std::int64_t given = 0;
    bool fits = true;
    for (const Tensor& piece : source.pieces) {
      fits = fits && piece.rank() == 2 && piece.extent(1) == columns;
      given += piece.extent(0);
    }
    require(fits && given == rows, "'{}' must be {} by {}", parameter->name, rows, columns);
  }

  // A scale that comes from the weight itself would only be found again, so that is left to each
  // cast where the weight would have to be joined for it.
  void fix_scale(const Context& context) {
    const Quantizer& quantizer = parameter->working_copy->quantizer();
    recast = quantizer.can_fuse() || source.is_whole()
                 ? quantizer.with_static_scale(context, source.pieces.front())
                 : quantizer;
  }

  void cast(const Context& context, const Quantizer& quantizer, Use use) const {
    parameter->working_copy->adopt(source.quantize(context, quantizer, use));
  }

  void adopt(const Context& context, std::span<const Tensor> parts) const {
    WorkingCopy& held = *parameter->working_copy;
    // For its format alone: a recording gives no memory to what no kernel uses.
    QuantizedTensor copy = held.quantizer().allocate(context, Mode::evaluation,
                                                     parameter->extents[0], parameter->extents[1]);
    for (std::size_t index = 0; index < kCopyParts.size(); ++index)
      copy.*kCopyParts.at(index) = parts[index];
    held.adopt(copy);
  }

  [[nodiscard]] QuantizedTensor copy(const Context& context) const {
    std::optional<WorkingCopy>& held = parameter->working_copy;
    return held ? held->get(context, Mode::training, parameter->value) : QuantizedTensor();
  }
};

// One forward pass of a layer, and then any number of backward passes from it.
class Pass final : public Object {
 public:
  Pass(const Context& context, const Arguments& arguments)
      : mode_(arguments.flag("training") ? Mode::training : Mode::evaluation),
        precision_(precision_of(arguments)),
        scaling_(recipe_of(arguments)) {
    scaling_.borrow_rounding_seed(arguments.tensor("rounding_seed"));
    weights_.has_bf16_gradients =
        std::ranges::all_of(arguments.tensors("matrices"),
                            [](const Tensor& piece) { return piece && piece.element() == bf16; });
    // Each matrix has two, which may be none.
    const std::vector<Tensor>& factors = arguments.tensors("adapters");
    for (std::size_t index = 0; index < factors.size(); index += 2) {
      std::optional<Adapter>& adapter = weights_.adapters.emplace_back();
      if (!factors[index]) continue;
      adapter.emplace(context, LowRankUpdate{factors[index], factors[index + 1]}, precision_,
                      scaling_.recipe(), arguments.tensor("sink"));
    }
  }

  [[nodiscard]] Mode mode() const { return mode_; }

  [[nodiscard]] Scope scope(const Arguments& arguments) {
    return Scope(parameters_, scaling_, precision_)
        .with_style({arguments.flag("rms"), arguments.real("epsilon"), arguments.flag("biases")})
        .with_weights(weights_);
  }

  // Call this once the layer is built.
  void bind(const Context& context, const Arguments& arguments) {
    for (Parameter& parameter : parameters_) {
      if (parameter.is_matrix()) {
        add_matrix(parameter, arguments);
      } else {
        vectors_.push_back(&parameter);
      }
    }
    given_vectors_ = arguments.tensor("vectors");
    bind_vectors(vector_as(context, f32, given_vectors_), &Parameter::value);
    bind_pieces(arguments.tensors("matrices"));
    bind_slots(context, arguments.integers("slots"), arguments.tensor("sink"));

    const std::span<const Tensor> copies = arguments.tensors("copies");
    for (std::size_t index = 0; index < matrices_.size(); ++index) {
      Matrix& matrix = matrices_[index];
      std::optional<WorkingCopy>& copy = matrix.parameter->working_copy;
      if (copy && matrix.is_read_in_place(copy->quantizer().format())) copy.reset();
      if (!copy) {
        matrix.parameter->value = matrix.source.joined(context, activation_type(precision_));
      } else if (!copies.empty()) {
        matrix.adopt(context, copies.subspan(index * kCopyParts.size()));
      } else if (arguments.flag("recast_weights")) {
        matrix.fix_scale(context);
        matrix.cast(context, *matrix.recast, Use::plain_only(mode_));
      } else {
        matrix.cast(context, copy->quantizer(), mode_);
      }
    }
  }

  template <class Layer>
  void keep(const Context& context, const Layer& layer, typename Layer::Saved saved) {
    drop_used_weights(context);
    backward_ = [layer, saved = std::move(saved)](const Context& context, const Tensor& d_y) {
      return layer.backward(context, saved, d_y);
    };
  }

  void add_copies(const Context& context, Reply& reply) const {
    for (const Matrix& matrix : matrices_) {
      const QuantizedTensor copy = matrix.copy(context);
      for (const auto part : kCopyParts) reply.add(copy.*part);
    }
  }

  // Replies with the input's gradient, the packed vectors', each matrix's and each factor's.
  void backward(const Context& context, const Arguments& arguments, Reply& reply) {
    Gradients gradients{.vectors = vectors_.empty() ? Tensor()
                                                    : context.zeros(f32, {given_vectors_.size()})};
    bind_vectors(gradients.vectors, &Parameter::gradient);
    if (sinks_) lend_backward_sink(context);
    for (Matrix& matrix : matrices_) {
      if (matrix.recast) matrix.cast(context, *matrix.recast, Use::transposed_only());
    }

    gradients.input = backward_(context, arguments.tensor("d_y"));
    drop_used_weights(context);
    for (Matrix& matrix : matrices_) gradients.matrices.push_back(take(matrix.parameter->gradient));
    for (std::optional<Adapter>& adapter : weights_.adapters) {
      const auto [down, up] = adapter ? adapter->take_gradients() : LowRankUpdate();
      gradients.matrices.insert(gradients.matrices.end(), {down, up});
    }
    if (sinks_ && gradients.input.size() > 0) {
      propagate_non_finite(context, forward_flag_, scaling_.non_finite(), gradients);
    }
    reply.add(gradients.input).add(vector_as(context, given_vectors_.element(), gradients.vectors));
    for (const Tensor& matrix : gradients.matrices) reply.add(matrix);
  }

 private:
  void add_matrix(Parameter& parameter, const Arguments& arguments) {
    const std::size_t index = matrices_.size();
    Matrix& matrix = matrices_.emplace_back(Matrix{&parameter});
    matrix.source.pieces.resize(arguments.integers("pieces")[index]);
    const bool is_adapted = !weights_.adapters.empty() && weights_.adapters[index];
    if (is_adapted) matrix.source.update = weights_.adapters[index]->update();
    parameter.frozen = is_adapted || arguments.integers("frozen")[index] != 0;
  }

  // A backward pass reads only the transposed FP8 weight, and may make even that itself.
  void drop_used_weights(const Context& context) {
    for (Matrix& matrix : matrices_) {
      if (std::optional<WorkingCopy>& copy = matrix.parameter->working_copy)
        copy->adopt(matrix.recast ? QuantizedTensor() : Linear::save(matrix.copy(context)));
    }
  }

  // Those of a matrix that the pass has a copy of may be none.
  void bind_pieces(std::span<const Tensor> given) {
    for (Matrix& matrix : matrices_) {
      std::vector<Tensor>& pieces = matrix.source.pieces;
      invariant(pieces.size() <= given.size(), "Python gave too few matrices");
      std::ranges::copy(given.first(pieces.size()), pieces.begin());
      given = given.subspan(pieces.size());
      if (pieces.front()) matrix.require_extents();
    }
  }

  // `packed` has them in order, each starting on a 16-byte boundary.
  void bind_vectors(const Tensor& packed, Tensor Parameter::* part) {
    constexpr std::int64_t kAlignment = 4;
    std::int64_t offset = 0;
    for (Parameter* vector : vectors_) {
      vector->*part = packed.slice(0, offset, vector->extents[0]);
      offset += round_up(vector->extents[0], kAlignment);
    }
    require(offset == packed.size(), "the gains and biases have {} elements where {} are needed",
            packed.size(), offset);
  }

  // A slot is the addresses of its scale and its amax, and whether it has a history. Each Linear
  // has those of its input, its gradient and its weight. Recipes with no state give none.
  void bind_slots(const Context& context, Words words, const Tensor& shared_sink) {
    if (scaling_.size() == 0) return;
    const Tensor unused = shared_sink.slice(0, 0, 1);
    if (words.empty()) slots_.assign(scaling_.size(), {unused, unused});
    for (; words.size() >= 3; words = words.subspan(3)) {
      slots_.push_back({float_at(words[0]), float_at(words[1]), words[2] != 0});
    }
    if (mode_ == Mode::training) sinks_ = context.zeros(f32, {4});
    scaling_.borrow(slots_, sinks_ ? sinks_.slice(0, 0, 2) : shared_sink);
    forward_flag_ = scaling_.non_finite();
  }

  void lend_backward_sink(const Context& context) {
    const Tensor sink = sinks_.slice(0, 2, 2);
    if (std::exchange(has_run_backward_, true))
      context.stream().zero(sink.data(), sink.span_bytes());
    scaling_.borrow(slots_, sink);
  }

  Mode mode_;
  Precision precision_;
  Parameters parameters_;
  ScalingState scaling_;
  AdaptedWeights weights_;
  std::vector<Matrix> matrices_;
  std::vector<Parameter*> vectors_;
  Tensor given_vectors_;  // packed, in f32 or BF16
  std::vector<ScalingState::BorrowedSlot> slots_;
  Tensor sinks_;  // in FP8 training, the forward pass's and then the backward pass's
  Tensor forward_flag_;
  bool has_run_backward_ = false;
  std::function<Tensor(const Context&, const Tensor& d_y)> backward_;
};

// Replies with the output, the weights' copies if asked, and the pass if it is for training.
template <class Build, class... Extra>
void run_forward(const Context& context, const Arguments& arguments, Reply& reply,
                 const Build& build, const Extra&... extra) {
  const Tensor& x = arguments.tensor("x");
  auto pass = std::make_unique<Pass>(context, arguments);
  const Mode mode = pass->mode();
  const auto layer = build(pass->scope(arguments), static_cast<int>(x.extent(1)));
  pass->bind(context, arguments);

  auto [y, saved] = [&] {
    if constexpr (std::is_same_v<decltype(layer), const LayerNorm>) {
      return layer.forward(context, x);
    } else {
      return layer.forward(context, mode, x, extra...);
    }
  }();
  reply.add(y);
  if (arguments.flag("wants_copies")) pass->add_copies(context, reply);
  if (mode == Mode::evaluation) return;
  pass->keep(context, layer, std::move(saved));
  reply.pass = std::move(pass);
}

LinearOptions linear_options(const Arguments& arguments) {
  return {.save_original_input = arguments.flag("save_original_input")};
}

void run_linear(const Context& context, const Arguments& arguments, Reply& reply) {
  run_forward(context, arguments, reply, [&](const Scope& scope, int width) {
    return Linear(scope, width, arguments.size("outputs"), linear_options(arguments));
  });
}

void run_grouped_linear(const Context& context, const Arguments& arguments, Reply& reply) {
  const Tensor& sizes = arguments.tensor("sizes");
  const auto build = [&](const Scope& scope, int width) {
    return GroupedLinear(scope, static_cast<int>(sizes.size()), width, arguments.size("outputs"),
                         linear_options(arguments));
  };
  run_forward(context, arguments, reply, build, sizes);
}

void run_norm(const Context& context, const Arguments& arguments, Reply& reply) {
  run_forward(context, arguments, reply,
              [](const Scope& scope, int width) { return LayerNorm(scope, width); });
}

void run_norm_linear(const Context& context, const Arguments& arguments, Reply& reply) {
  run_forward(context, arguments, reply, [&](const Scope& scope, int width) {
    return LayerNormLinear(scope, width, arguments.size("outputs"));
  });
}

MlpSpec mlp_spec(const Arguments& arguments) {
  using ops::Activation;
  // In the order of _block.py's ACTIVATIONS.
  static const std::array kActivations = {Activation::gelu_tanh(), Activation::relu(),
                                          Activation::squared_relu(), Activation::silu(),
                                          Activation::gelu()};
  const Activation& function = kActivations.at(arguments.integer("activation"));
  return {arguments.size("hidden"), arguments.flag("gated") ? function.gated() : function};
}

void run_mlp(const Context& context, const Arguments& arguments, Reply& reply) {
  run_forward(context, arguments, reply, [&](const Scope& scope, int width) {
    return LayerNormMlp(scope, width, mlp_spec(arguments));
  });
}

// `seeds` has two words for each place where a block drops out.
DropoutOptions dropout_of(const Arguments& arguments, std::string_view rate, int place) {
  const Tensor& seeds = arguments.tensor("seeds");
  return {arguments.real(rate), seeds ? seeds.slice(0, 2 * place, 2) : Tensor()};
}

// The arguments are the fields of _block.py's Block.
BlockSpec block_spec(const Arguments& arguments) {
  BlockSpec block{
      .attention = {.heads = {arguments.size("heads"), arguments.size("kv_heads"),
                              arguments.size("head_size")},
                    .qkv_bias = arguments.flag("qkv_bias"),
                    .projection_bias = arguments.flag("projection_bias"),
                    .qk_norm = static_cast<QkNorm>(arguments.integer("qk_norm")),
                    .options = {.window = arguments.size("window"),
                                .scale = arguments.real("softmax_scale"),
                                .soft_cap = arguments.real("soft_cap"),
                                .causal = arguments.flag("causal"),
                                .dropout = dropout_of(arguments, "attention_dropout", 0)},
                    .qk_norm_follows_rope = arguments.flag("qk_norm_follows_rope"),
                    .qk_norm_epsilon = arguments.real("qk_norm_epsilon")},
      .mlp = mlp_spec(arguments),
      .residual = {arguments.flag("pre_norm"), arguments.flag("post_norm"),
                   arguments.real("residual_scale")},
      .attention_output_dropout = dropout_of(arguments, "hidden_dropout", 1),
      .mlp_output_dropout = dropout_of(arguments, "hidden_dropout", 2)};
  block.mlp.bias = arguments.flag("mlp_bias");
  block.mlp.experts = {arguments.size("experts"), arguments.size("top_k"),
                       arguments.flag("normalizes_routing")};
  return block;
}

Sequences sequences_of(const Arguments& arguments) {
  return {.batch = arguments.integer("batch"),
          .length = arguments.integer("length"),
          .sequence_first = arguments.flag("sequence_first"),
          .cu_seqlens = arguments.tensor("cu_seqlens").view(),
          .query_spans = arguments.tensor("query_spans").view(),
          .key_spans = arguments.tensor("key_spans").view(),
          .positions = arguments.tensor("positions").view()};
}

void run_transformer_layer(const Context& context, const Arguments& arguments, Reply& reply) {
  const auto build = [&](const Scope& scope, int width) {
    return TransformerLayer(scope, width, block_spec(arguments));
  };
  run_forward(context, arguments, reply, build, sequences_of(arguments),
              Rope{arguments.tensor("frequencies"), arguments.real("rope_scale")});
}

void run_backward(const Context& context, const Arguments& arguments, Reply& reply) {
  arguments.object<Pass>("forward").backward(context, arguments, reply);
}

}  // namespace

Functions layer_functions() {
  return {{"linear", run_linear},
          {"grouped_linear", run_grouped_linear},
          {"norm", run_norm},
          {"norm_linear", run_norm_linear},
          {"mlp", run_mlp},
          {"transformer_layer", run_transformer_layer},
          {"backward", run_backward},
          {"linear_cross_entropy", run_linear_cross_entropy},
          {"scale_gradient", run_scale_gradient}};
}

}  // namespace octile::python
