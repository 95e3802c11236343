#include "bench/cublas.h"

#include <algorithm>

#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/device/shared_library.h"

namespace octile::bench {

using namespace cublas;

namespace {

constexpr std::uint64_t kWorkspaceBytes = 64 << 20;
constexpr int kAlgorithms = 8;

void check(Status status, std::string_view action) {
  if (status == kSuccess) return;
  throw Error(fmt::format("cuBLASLt failed with status {} when {}", status, action));
}

template <class Object, class... Parameters>
std::shared_ptr<Object> create(Status (*make)(Object**, Parameters...), Status (*destroy)(Object*),
                               std::type_identity_t<Parameters>... arguments) {
  Object* object = nullptr;
  check(make(&object, arguments...), "setting up");
  return {object, destroy};
}

// Scales have no leading dimension to pass: their rows must be padded to 16 bytes and no further.
bool is_packed(const Tensor& scales) { return scales.stride(0) == round_up(scales.extent(1), 4); }

// cuBLAS is column-major, so it sees each of our matrices transposed.
std::shared_ptr<OpaqueLayout> layout_of(const Api& api, const Tensor& matrix) {
  return create(api.cublasLtMatrixLayoutCreate, api.cublasLtMatrixLayoutDestroy,
                cuda_type_code(matrix.element()), matrix.extent(1), matrix.extent(0),
                matrix.stride(0));
}

}  // namespace

// It computes c^T = b * a^T, so its first operand is our second.
struct Cublas::Product {
  Product(const Api& api, const ops::GemmProblem& problem, const Scratch& scratch)
      : operation(create(api.cublasLtMatmulDescCreate, api.cublasLtMatmulDescDestroy,
                         kComputeFloat32, kFloat32)),
        first(layout_of(api, scratch.tensor("b"))),
        second(layout_of(api, scratch.tensor("a"))),
        result(layout_of(api, scratch.tensor("c"))) {
    const auto set = [&](int attribute, auto value) {
      is_supported &= api.cublasLtMatmulDescSetAttribute(operation.get(), attribute,
                                                         static_cast<const void*>(&value),
                                                         sizeof value) == kSuccess;
    };
    set(kTransposeA, problem.b_transposed ? kAsStored : kTransposed);
    set(kTransposeB, problem.a_transposed ? kTransposed : kAsStored);
    if (!is_fp8(problem.a)) return;
    set(kScaleOfA, scratch.tensor("b_inverse_scale").data());
    set(kScaleOfB, scratch.tensor("a_inverse_scale").data());
    set(kFastAccumulation, static_cast<std::int8_t>(!problem.promote && !problem.block_scaled));
    if (!problem.block_scaled) return;
    set(kScaleModeOfA, problem.b_row_scales ? kRowScales : kBlockScales);
    set(kScaleModeOfB, kRowScales);
  }

  std::shared_ptr<OpaqueOperation> operation;
  std::shared_ptr<OpaqueLayout> first, second, result;
  bool is_supported = true;  // older releases lack block scales
};

std::unique_ptr<Cublas> Cublas::open(const Context& context) {
  const auto library = SharedLibrary::open({"libcublasLt.so.13", "libcublasLt.so.12",
                                            "/usr/local/cuda/lib64/libcublasLt.so.13",
                                            "/usr/local/cuda/lib64/libcublasLt.so.12"});
  if (!library) return nullptr;
  Api api;
#define OCTILE_RESOLVE(name, ...) library->resolve(#name, api.name);
  OCTILE_CUBLAS_FUNCTIONS(OCTILE_RESOLVE)
#undef OCTILE_RESOLVE
  return std::make_unique<Cublas>(context, api);
}

Cublas::Cublas(const Context& context, const Api& api)
    : context_(context),
      api_(api),
      handle_(create(api.cublasLtCreate, api.cublasLtDestroy)),
      workspace_(context.empty(f32, {kWorkspaceBytes / sizeof(float)})) {}

std::optional<Peer> Cublas::peer(const ops::GemmProblem& problem, const Scratch& scratch) const {
  if (is_fp8(problem.output) || problem.groups > 0) return std::nullopt;
  if (problem.a_tensor_scale || problem.b_tensor_scale) return std::nullopt;
  if (problem.block_scaled && !(is_packed(scratch.tensor("a_inverse_scale")) &&
                                is_packed(scratch.tensor("b_inverse_scale"))))
    return std::nullopt;
  const Product product(api_, problem, scratch);
  if (!product.is_supported) return std::nullopt;
  const auto preference =
      create(api_.cublasLtMatmulPreferenceCreate, api_.cublasLtMatmulPreferenceDestroy);
  check(api_.cublasLtMatmulPreferenceSetAttribute(preference.get(), kWorkspaceLimit,
                                                  &kWorkspaceBytes, sizeof kWorkspaceBytes),
        "being offered a workspace");
  std::array<Heuristic, kAlgorithms> heuristics{};
  int found = 0;
  const Status status = api_.cublasLtMatmulAlgoGetHeuristic(
      handle_.get(), product.operation.get(), product.first.get(), product.second.get(),
      product.result.get(), product.result.get(), preference.get(), kAlgorithms, heuristics.data(),
      &found);
  if (status != kSuccess) return std::nullopt;

  std::vector<Runner> runners;
  for (const Heuristic& heuristic : std::span(heuristics).first(found)) {
    const auto multiply = [this, product, &scratch, algorithm = heuristic.algorithm](int run) {
      const float one = 1, zero = 0;
      void* c = scratch.tensor("c", run).data();
      return api_.cublasLtMatmul(
          handle_.get(), product.operation.get(), &one, scratch.tensor("b", run).data(),
          product.first.get(), scratch.tensor("a", run).data(), product.second.get(), &zero, c,
          product.result.get(), c, product.result.get(), &algorithm, workspace_.data(),
          kWorkspaceBytes, context_.stream().native_handle());
    };
    if (heuristic.status != kSuccess || multiply(0) != kSuccess) continue;
    runners.emplace_back([multiply](int run) { check(multiply(run), "multiplying"); });
  }
  if (runners.empty()) return std::nullopt;
  const Runner best = fastest_runner(context_, runners, scratch);
  return Peer{"cuBLASLt", best, best};
}

}  // namespace octile::bench
