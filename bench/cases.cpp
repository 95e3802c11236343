#include "bench/cases.h"

#include <fmt/format.h>

#include <algorithm>

#include "bench/epilogue_cases.h"
#include "bench/gemm_sizes.h"
#include "bench/permutation_cases.h"
#include "octile/autotune/example_call.h"
#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"
#include "octile/ops/attention/attention.h"
#include "octile/ops/cast.h"
#include "octile/ops/gemm/example.h"
#include "octile/ops/gemm/gemm.h"
#include "octile/ops/layer_norm.h"
#include "octile/runtime/train/presets.h"
#include "octile/runtime/tuning/call_list.h"
#include "octile/runtime/tuning/scratch.h"

namespace octile::bench {
namespace {

using Sizes = std::vector<int>;

enum class Pass : std::uint8_t { fprop, dgrad, wgrad };
constexpr std::array kPasses = {Pass::fprop, Pass::dgrad, Pass::wgrad};

std::string_view family_of(DType element) { return is_fp8(element) ? "fp8" : name_of(element); }

std::string variant_of(DType element, Pass pass) {
  constexpr std::array<std::string_view, 3> kNames = {"fprop", "dgrad", "wgrad"};
  return fmt::format("{} {}", family_of(element), kNames[static_cast<int>(pass)]);
}

// FP8 operands are stored with k innermost in every pass, as their producers write both forms.
ops::GemmProblem gemm_problem(const Sizes& s, Pass pass, DType element) {
  ops::GemmProblem p{.m = s[0], .n = s[1], .k = s[2], .a = element, .b = element};
  p.output = pass == Pass::wgrad ? f32 : (is_fp8(element) ? bf16 : element);
  if (pass == Pass::fprop) return p;
  if (is_fp8(element)) {
    p.a = e5m2;
    p.promote = true;
  } else {
    p.a_transposed = pass == Pass::wgrad;
    p.b_transposed = true;
  }
  return p;
}

class Collector {
 public:
  explicit Collector(const Target& target)
      : has_fp8_(target.has_fp8()), half_(target.is_cpu() || target.has_bf16_mma() ? bf16 : f16) {}

  void gemm(const Sizes& sizes, Pass pass, std::string_view group) {
    for (const DType element : gemm_types()) {
      add(gemm_problem(sizes, pass, element), sizes, variant_of(element, pass),
          fmt::format("{} {}", family_of(element), group));
    }
  }

  void block_scaled(const Sizes& sizes, Pass pass) {
    if (!has_fp8_) return;
    ops::GemmProblem p = gemm_problem(sizes, pass, e4m3);
    p.a = e4m3, p.promote = p.block_scaled = true, p.b_row_scales = pass == Pass::wgrad;
    add(p, sizes, variant_of(e4m3, pass) + " blocks", "block-scaled");
  }

  // Each beside our dense kernel.
  void sparse(const Sizes& sizes) {
    for (const DType element : gemm_types()) {
      ops::GemmProblem p = gemm_problem(sizes, Pass::fprop, element);
      const std::string_view family = family_of(element);
      add(p, sizes, fmt::format("{} dense", family), fmt::format("{} dense", family));
      p.b_sparse = true;
      add(p, sizes, fmt::format("{} 2:4", family), fmt::format("{} sparse", family));
    }
  }

  // A GroupedLinear of s[0] experts on s[1] tokens in all, with s[2] outputs and s[3] inputs.
  void grouped_linear(const Sizes& s) {
    std::vector<double> even(s[0], 1), skewed(s[0]);
    for (int i = 0; i < s[0]; ++i) skewed[i] = 1.0 / (i + 1);
    const std::array<Sizes, 3> products = {
        Sizes{s[1], s[2], s[3]}, {s[1], s[3], s[2]}, {s[2], s[3], s[1]}};
    for (const DType element : gemm_types()) {
      for (const Pass pass : kPasses) {
        ops::GemmProblem p = gemm_problem(products[static_cast<int>(pass)], pass, element);
        p.groups = s[0], p.grouped_k = pass == Pass::wgrad;
        for (const bool is_even : {true, false}) {
          add(p, s, variant_of(element, pass) + (is_even ? " even" : " skewed"),
              fmt::format("{} grouped", family_of(element)));
          cases.back().integers["group_ends"] = ops::group_ends(is_even ? even : skewed, s[1]);
        }
      }
    }
  }

  void linear(int tokens, int outputs, int inputs, std::string_view group) {
    gemm({tokens, outputs, inputs}, Pass::fprop, group);
    gemm({tokens, inputs, outputs}, Pass::dgrad, group);
    gemm({outputs, inputs, tokens}, Pass::wgrad, group);
  }

  void attention(const Sizes& s) {
    const ops::AttentionShape shape{
        .batch = s[0], .heads = s[1], .length = s[2], .head_size = s[3], .element = half_};
    const std::string variant = fmt::format("{} causal", name_of(half_));
    add(ops::AttentionForward{shape}, s, variant, "attention forward");
    add(ops::AttentionBackward{shape}, s, variant, "attention backward");
    if (!has_fp8_ || shape.head_size % 16 != 0) return;
    ops::AttentionForward quarter{shape};
    quarter.fp8_operands = true;
    add(quarter, s, "fp8 causal", "fp8 attention forward");
  }

  void norm(const Sizes& s) {
    const std::string type(name_of(half_));
    ops::LayerNormForward forward{.rows = s[0], .width = s[1], .element = half_, .output = half_};
    add(forward, s, type, "norm forward");
    forward.output = e4m3;
    if (has_fp8_) add(forward, s, type + " to e4m3", "norm forward");
    ops::LayerNormBackward backward{.rows = s[0], .width = s[1], .element = half_};
    add(backward, s, type, "norm backward");
    backward.residual = true;
    add(backward, s, type + " + residual", "norm backward");
  }

  void cast(const Sizes& s) {
    require(has_fp8_, "FP8 casts need compute capability 8.9");
    add(ops::Cast{.rows = s[0], .columns = s[1]}, s, "e4m3 + amax", "cast");
    add(ops::Cast{.rows = s[0], .columns = s[1], .transposed_copy = true}, s,
        "e4m3 + amax + transpose", "cast and transpose");
  }

  void epilogues(const Sizes& s) {
    for (const DType element : gemm_types()) {
      std::ranges::move(epilogue_cases(s, element), std::back_inserter(cases));
    }
  }

  std::vector<Case> cases;

 private:
  [[nodiscard]] std::vector<DType> gemm_types() const {
    return has_fp8_ ? std::vector{e4m3, half_} : std::vector{half_};
  }

  void add(const autotune::AnyProblem& problem, const Sizes& sizes, std::string variant,
           std::string group) {
    cases.push_back(make_case(autotune::example_call(problem),
                              fmt::format("{}", fmt::join(sizes, "x")), std::move(variant),
                              std::move(group)));
  }

  bool has_fp8_;
  DType half_;
};

void gemm_suite(Collector& collector) {
  for (const int size : {2048, 4096, 8192})
    collector.gemm({size, size, size}, Pass::fprop, "suite");
  for (const std::string_view name : {"tutorial", "gpt2", "wide"}) {
    const train::RunConfig config = train::preset(name, false);
    const int tokens = config.tokens_per_step(), width = config.model.width;
    for (const int outputs : {3 * width, width, 4 * width}) {
      collector.linear(tokens, outputs, width, "suite");
    }
    collector.linear(tokens, width, 4 * width, "suite");
    // A head takes its tokens in chunks. The vocabulary is rounded up, as cuBLASLt prefers.
    collector.linear(4096, round_up(config.model.vocabulary, 96), width, "heads");
  }
  // Each is followed by the next shape that is a whole number of tiles.
  for (const Sizes& s : {Sizes{4097, 3000, 1001}, {1000, 5003, 2500}, {9999, 1111, 4100}}) {
    collector.gemm(s, Pass::fprop, "ragged");
    collector.gemm({round_up(s[0], 128), round_up(s[1], 128), round_up(s[2], 128)}, Pass::fprop,
                   "ragged");
  }
  for (const int m : {128, 64, 32, 16, 1}) collector.gemm({m, 8192, 8192}, Pass::fprop, "small m");
  // Shapes of no preset, which show how far the cost model carries.
  for (const Sizes& s : {Sizes{512, 4096, 4096},
                         {1024, 1024, 1024},
                         {8192, 14336, 4096},
                         {3072, 5120, 1280},
                         {65536, 512, 512},
                         {256, 11008, 4096}}) {
    collector.gemm(s, Pass::fprop, "other");
  }
  collector.gemm({6144, 1600, 6400}, Pass::dgrad, "other");
  collector.gemm({2048, 4096, 14336}, Pass::dgrad, "other");
  collector.gemm({1024, 1024, 65536}, Pass::wgrad, "other");
  collector.gemm({5120, 1280, 8192}, Pass::wgrad, "other");

  for (const Sizes& s :
       {Sizes{4096, 4096, 4096}, {8192, 8192, 8192}, {16384, 8192, 2048}, {32768, 768, 3072}}) {
    collector.block_scaled(s, Pass::fprop);
  }
  for (const Sizes& s :
       {Sizes{8192, 2048, 16384}, {6144, 2048, 16384}, {2048, 2048, 16384}, {3072, 768, 32768}}) {
    collector.block_scaled(s, Pass::wgrad);
  }
}

std::string_view form_of(std::string_view kind) {
  if (kind == "gemm" || kind == "sparse") return "MxNxK";
  if (kind == "epilogue") return "TOKENSxHIDDENxWIDTH";
  if (kind == "moe") return "GROUPSxMxNxK";
  return kind == "attention" ? "BATCHxHEADSxLENGTHxSIZE" : "ROWSxCOLUMNS";
}

std::vector<Sizes> suite_shapes(std::string_view kind, bool small) {
  if (kind == "gemm") return {{256, 256, 256}, {1024, 768, 768}};
  if (kind == "sparse") {
    if (small) return {{256, 256, 256}};
    return {{4096, 4096, 4096}, {8192, 8192, 8192}, {16, 8192, 8192}};
  }
  if (kind == "epilogue") {
    if (small) return {{256, 256, 128}};
    return {{16384, 8192, 2048}, {16384, 14336, 4096}};
  }
  if (kind == "moe") {
    if (small) return {{4, 1024, 256, 256}};
    return {{16, 32768, 4096, 2048}, {64, 65536, 1024, 4096}, {8, 16384, 3072, 768}};
  }
  if (kind == "attention") {
    if (small) return {{2, 4, 256, 64}};
    return {{32, 12, 1024, 64}, {8, 16, 2048, 128}, {2, 16, 8192, 128}, {16, 12, 256, 64}};
  }
  if (small) return {{4096, 768}};
  return {{32768, 768}, {32768, 3072}, {16384, 2048}, {16384, 8192}};
}

std::string shape_of(const autotune::Call& call) {
  if (call.problem.op() == ops::GemmProblem::kName) {
    const GemmSizes sizes(call);
    return fmt::format("{}x{}x{}", sizes.m, sizes.n, sizes.k);
  }
  const auto largest = std::ranges::max(
      call.arguments, {}, [](const auto& argument) { return dense_bytes(argument.value); });
  const Tensor tensor(std::get<ir::TensorView>(largest.value), nullptr);
  return fmt::format("{}", fmt::join(tensor.extents(), "x"));
}

}  // namespace

std::vector<int> parse_shape(std::string_view text, std::string_view form) {
  require(std::ranges::count(text, 'x') == std::ranges::count(form, 'x'),
          "--shape must look like {} here, not '{}'", form, text);
  std::vector<int> sizes;
  for (std::size_t first = 0; first <= text.size();) {
    const std::size_t end = std::min(text.find('x', first), text.size());
    sizes.push_back(
        parse_integer("each size in --shape", text.substr(first, end - first), 1, 1 << 24));
    first = end + 1;
  }
  return sizes;
}

Case make_case(autotune::Call call, std::string shape, std::string variant, std::string group) {
  return {{.op = std::string(call.problem.op()),
           .shape = std::move(shape),
           .variant = std::move(variant),
           .group = std::move(group),
           .flops = flops_of(call)},
          std::move(call)};
}

double flops_of(const autotune::Call& call) {
  if (call.problem.op() == ops::GemmProblem::kName) {
    const GemmSizes sizes(call);
    return 2.0 * sizes.m * sizes.n * sizes.k;
  }
  const auto forward_flops = [&](const ops::AttentionShape& shape) {
    const auto q = tensor_of(call, "q").extents;
    const bool has_window = shape.window != 0 || shape.window_ahead != 0;
    if (shape.is_ragged() || shape.mask || (has_window && !shape.causal)) return 0.0;
    const double length = static_cast<double>(q[2]);
    const double hidden = shape.window != 0 ? std::max(length - shape.window, 0.0) : 0;
    return (shape.causal ? 2.0 : 4.0) * q[0] * q[1] * (length * length - hidden * hidden) * q[3];
  };
  if (const auto p = call.problem.as<ops::AttentionForward>()) return forward_flops(*p);
  if (const auto p = call.problem.as<ops::AttentionBackward>()) return 2.5 * forward_flops(*p);
  return 0;
}

std::vector<Case> make_cases(std::string_view kind, const std::vector<std::string>& shapes,
                             const Target& target, bool small) {
  Collector collector(target);
  if (kind == "gemm" && shapes.empty() && !small) {
    gemm_suite(collector);
    return std::move(collector.cases);
  }

  std::vector<Sizes> all = shapes.empty() ? suite_shapes(kind, small) : std::vector<Sizes>();
  for (const std::string& shape : shapes) all.push_back(parse_shape(shape, form_of(kind)));
  for (const Sizes& sizes : all) {
    if (kind == "attention") {
      collector.attention(sizes);
    } else if (kind == "norm") {
      collector.norm(sizes);
    } else if (kind == "cast") {
      collector.cast(sizes);
    } else if (kind == "epilogue") {
      collector.epilogues(sizes);
    } else if (kind == "sparse") {
      collector.sparse(sizes);
    } else if (kind == "moe") {
      collector.grouped_linear(sizes);
    } else {
      for (const Pass pass : kPasses) collector.gemm(sizes, pass, "gemm");
      for (const Pass pass : {Pass::fprop, Pass::wgrad}) collector.block_scaled(sizes, pass);
    }
  }
  if (kind == "moe" && shapes.empty()) {
    std::ranges::move(permutation_cases(target, small), std::back_inserter(collector.cases));
  }
  return std::move(collector.cases);
}

Row describe_call(const autotune::Call& call) {
  const std::string op(call.problem.op()), name = call.problem.name();
  return make_case(call, tensor_bytes(call) == 0 ? "" : shape_of(call),
                   name == op ? "" : name.substr(op.size() + 1), op)
      .row;
}

std::vector<Case> listed_cases(const std::string& file) {
  std::vector<Case> cases;
  for (const autotune::Call& call : read_calls(file)) {
    if (tensor_bytes(call) != 0) cases.push_back({describe_call(call), call});
  }
  return cases;
}

}  // namespace octile::bench
