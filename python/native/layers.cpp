// The layers of runtime/nn, on parameters and scaling slots that Python owns. A layer is only a few
// pointers, so each forward pass builds its own, and no two passes share anything.
#include <array>
#include <bit>
#include <functional>

#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/nn/grouped_linear.h"
#include "octile/runtime/nn/transformer_layer.h"
#include "python/native/arguments.h"

namespace octile::python {
namespace {

// The BF16 or FP8 forms of a layer's matrices, for later passes to use again.
struct WeightCopies final : Object {
  std::vector<QuantizedTensor> matrices;
};

Tensor float_at(std::int64_t address) {
  return {{std::bit_cast<void*>(address), f32, 1, {1}, {1}}, nullptr};
}

Recipe recipe_of(const Arguments& arguments) {
  return {.scaling = static_cast<Recipe::Scaling>(arguments.integer("scaling")),
          .format = static_cast<Recipe::Format>(arguments.integer("format")),
          .power_of_two_scales = arguments.flag("power_of_two_scales")};
}

// One forward pass of a layer, and then any number of backward passes from it.
class Pass final : public Object {
 public:
  explicit Pass(const Arguments& arguments) : scaling_(recipe_of(arguments)) {}

  [[nodiscard]] Scope scope(const Arguments& arguments) {
    const Precision plain =
        arguments.tensor("x").element() == f32 ? Precision::fp32 : Precision::bf16;
    return Scope(parameters_, scaling_, arguments.flag("fp8") ? Precision::fp8 : plain)
        .with_style({arguments.flag("rms"), arguments.real("epsilon"), arguments.flag("biases")});
  }

  // Call this once the layer is built.
  void bind(const Context& context, const Arguments& arguments) {
    for (Parameter& parameter : parameters_) {
      (parameter.is_matrix() ? matrices_ : vectors_).push_back(&parameter);
    }
    packed_size_ = arguments.tensor("vectors").size();
    bind_vectors(arguments.tensor("vectors"), &Parameter::value);
    bind_matrices(arguments.tensors("matrices"));
    bind_slots(arguments.integers("slots"), arguments.tensor("sink"));

    const auto* copies = arguments.object<WeightCopies>("copies");
    for (std::size_t index = 0; index < matrices_.size(); ++index) {
      Parameter& matrix = *matrices_[index];
      matrix.frozen = arguments.integers("frozen")[index] != 0;
      if (!arguments.flag("fp8") && matrix.value.element() == bf16) matrix.working_copy.reset();
      if (!matrix.working_copy) continue;
      if (copies != nullptr) {
        matrix.working_copy->adopt(copies->matrices.at(index));
      } else {
        matrix.working_copy->allocate(context, matrix.extents[0], matrix.extents[1]);
      }
    }
  }

  template <class Layer>
  void keep(const Layer& layer, typename Layer::Saved saved) {
    backward_ = [layer, saved = std::move(saved)](const Context& context, const Tensor& d_y) {
      return layer.backward(context, saved, d_y);
    };
  }

  [[nodiscard]] std::unique_ptr<WeightCopies> copies(const Context& context, Mode mode) {
    auto copies = std::make_unique<WeightCopies>();
    for (Parameter* matrix : matrices_) {
      std::optional<WorkingCopy>& copy = matrix->working_copy;
      copies->matrices.push_back(copy ? copy->get(context, mode, matrix->value)
                                      : QuantizedTensor());
    }
    return copies;
  }

  // Replies with the input's gradient, the packed vectors' and each matrix's.
  void backward(const Context& context, const Arguments& arguments, Reply& reply) {
    bind_matrices(arguments.tensors("matrices"));  // a sharded weight may have moved
    const Tensor d_vectors = vectors_.empty() ? Tensor() : context.zeros(f32, {packed_size_});
    bind_vectors(d_vectors, &Parameter::gradient);
    reply.add(backward_(context, arguments.tensor("d_y"))).add(d_vectors);
    for (Parameter* matrix : matrices_) reply.add(take(matrix->gradient));
  }

 private:
  // One that is none must have a working copy already.
  void bind_matrices(const std::vector<Tensor>& values) {
    invariant(values.size() == matrices_.size(), "Python gave the wrong number of matrices");
    for (std::size_t index = 0; index < values.size(); ++index) {
      Parameter& matrix = *matrices_[index];
      matrix.value = values[index];
      require(!matrix.value || std::ranges::equal(matrix.value.extents(), matrix.extents),
              "'{}' must be {} by {}", matrix.name, matrix.extents[0], matrix.extents[1]);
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
  void bind_slots(Words words, const Tensor& sink) {
    if (scaling_.size() == 0) return;
    const Tensor unused = sink.slice(0, 0, 1);
    std::vector<ScalingState::BorrowedSlot> slots(words.empty() ? scaling_.size() : 0,
                                                  {unused, unused});
    for (; words.size() >= 3; words = words.subspan(3)) {
      slots.push_back({float_at(words[0]), float_at(words[1]), words[2] != 0});
    }
    scaling_.borrow(std::move(slots), sink);
  }

  Parameters parameters_;
  ScalingState scaling_;
  std::vector<Parameter*> matrices_, vectors_;
  std::int64_t packed_size_ = 0;  // of the vectors
  std::function<Tensor(const Context&, const Tensor& d_y)> backward_;
};

// Replies with the output, the pass if it is for training, and the weights' copies if asked.
template <class Build, class... Extra>
void run_forward(const Context& context, const Arguments& arguments, Reply& reply,
                 const Build& build, const Extra&... extra) {
  const Mode mode = arguments.flag("training") ? Mode::training : Mode::evaluation;
  const Tensor& x = arguments.tensor("x");
  auto pass = std::make_unique<Pass>(arguments);
  const auto layer = build(pass->scope(arguments), static_cast<int>(x.extent(1)));
  pass->bind(context, arguments);

  auto [y, saved] = [&] {
    if constexpr (std::is_same_v<decltype(layer), const LayerNorm>) {
      return layer.forward(context, x);
    } else {
      return layer.forward(context, mode, x, extra...);
    }
  }();
  pass->keep(layer, std::move(saved));
  auto copies = arguments.flag("wants_copies") ? pass->copies(context, mode) : nullptr;
  reply.add(y).add(mode == Mode::training ? std::move(pass) : nullptr).add(std::move(copies));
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
  // In the order of _mlp.py's table.
  static const std::array kActivations = {Activation::gelu_tanh(), Activation::relu(),
                                          Activation::squared_relu(), Activation::silu()};
  const Activation& function = kActivations.at(arguments.integer("activation"));
  return {arguments.size("hidden"), arguments.flag("gated") ? function.gated() : function};
}

void run_mlp(const Context& context, const Arguments& arguments, Reply& reply) {
  run_forward(context, arguments, reply, [&](const Scope& scope, int width) {
    return LayerNormMlp(scope, width, mlp_spec(arguments));
  });
}

void run_transformer_layer(const Context& context, const Arguments& arguments, Reply& reply) {
  const BlockSpec block{
      .attention = {.heads = {arguments.size("heads"), arguments.size("kv_heads"),
                              arguments.size("head_size")},
                    .options = {.window = static_cast<int>(arguments.integer("window"))}},
      .mlp = mlp_spec(arguments)};
  const auto build = [&](const Scope& scope, int width) {
    return TransformerLayer(scope, width, block);
  };
  run_forward(context, arguments, reply, build,
              Sequences{arguments.integer("batch"), arguments.integer("length"),
                        arguments.flag("sequence_first")});
}

void run_backward(const Context& context, const Arguments& arguments, Reply& reply) {
  arguments.object<Pass>("forward")->backward(context, arguments, reply);
}

}  // namespace

Functions layer_functions() {
  return {{"linear", run_linear},    {"grouped_linear", run_grouped_linear},
          {"norm", run_norm},        {"norm_linear", run_norm_linear},
          {"mlp", run_mlp},          {"transformer_layer", run_transformer_layer},
          {"backward", run_backward}};
}

}  // namespace octile::python
