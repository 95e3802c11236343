#include "bench/cusparse.h"

#include <algorithm>
#include <cstring>

#include "bench/cublas_api.h"
#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"
#include "octile/compiler/support/notice.h"
#include "octile/runtime/device/shared_library.h"

namespace octile::bench {
namespace {

// Room for any of the library's structures, in any release.
struct alignas(16) Opaque {
  std::array<std::byte, 16384> bytes{};
};

constexpr int kByColumns = 1, kByRows = 2, kHalfSparse = 0, kFloat32Sums = 2;
constexpr int kDefaultAlgorithm = 0, kAlgorithmId = 0, kAlgorithmCount = 1;
constexpr unsigned kOperandAlignment = 16;

class Cusparse {
 public:
  explicit Cusparse(const SharedLibrary& library) : library_(library) { call("Init", &handle_); }
  ~Cusparse() { entry<int(Opaque*)>("Destroy")(&handle_); }
  Cusparse(const Cusparse&) = delete;
  Cusparse& operator=(const Cusparse&) = delete;

  // Arguments must have the parameters' own sizes.
  template <class... Arguments>
  void on_handle(const char* name, Arguments... arguments) {
    call(name, &handle_, arguments...);
  }

  // Calls `destroy` on it in the end.
  std::shared_ptr<Opaque> object(const char* destroy) const {
    return {new Opaque, [release = entry<int(Opaque*)>(destroy)](Opaque* made) {
              release(made);
              delete made;
            }};
  }

 private:
  template <class Function>
  Function* entry(const char* name) const {
    Function* function = nullptr;
    library_.resolve(fmt::format("cusparseLt{}", name).c_str(), function);
    return function;
  }

  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const {
    if (const int status = entry<int(Arguments...)>(name)(arguments...)) {
      throw Error(fmt::format("cusparseLt{} failed with status {}", name, status));
    }
  }

  SharedLibrary library_;
  Opaque handle_;
};

// `b` with its zeros put back, for the peer to compress in its own way.
Tensor dense_weights(const Context& context, const Scratch& scratch) {
  const Tensor kept = scratch.tensor("b");
  const std::vector<std::int32_t> positions = context.read_integers(scratch.tensor("b_positions"));
  const std::int64_t rows = kept.extent(0), size = size_of(kept.element());
  std::vector<std::byte> from(kept.size() * size), to(2 * from.size());
  context.download(from, kept);
  for (std::int64_t i = 0; i < kept.size(); ++i) {
    const std::int64_t row = i / kept.extent(1), column = i % kept.extent(1);
    const int place =
        (positions[column / 16 * rows + row] ^ ir::kPositionFlip) >> column % 16 * 2 & 3;
    std::memcpy(&to[(i / 2 * 4 + place) * size], &from[i * size], size);
  }
  Tensor dense = context.empty(kept.element(), {rows, 2 * kept.extent(1)});
  context.upload(dense, to);
  return dense;
}

// It computes c^T = b * a^T. Stored by columns, that is `c`.
struct SparseProduct {
  SparseProduct(const SharedLibrary& library, const Tensor& weights, const Scratch& scratch,
                int order)
      : api(library) {
    const Tensor a = scratch.tensor("a"), c = scratch.tensor("c");
    api.on_handle("StructuredDescriptorInit", sparse.get(), weights.extent(0), weights.extent(1),
                  weights.stride(0), kOperandAlignment, cuda_type_code(weights.element()), kByRows,
                  kHalfSparse);
    api.on_handle("DenseDescriptorInit", dense.get(), a.extent(0), a.extent(1), a.stride(0),
                  kOperandAlignment, cuda_type_code(a.element()), kByRows);
    api.on_handle("DenseDescriptorInit", result.get(), c.extent(1), c.extent(0),
                  order == kByColumns ? c.stride(0) : c.extent(0), kOperandAlignment,
                  cuda_type_code(c.element()), order);
    api.on_handle("MatmulDescriptorInit", &operation, cublas::kAsStored, cublas::kTransposed,
                  sparse.get(), dense.get(), result.get(), result.get(), kFloat32Sums);
  }

  std::shared_ptr<Opaque> new_selection() {
    std::shared_ptr<Opaque> selection = std::make_shared<Opaque>();
    api.on_handle("MatmulAlgSelectionInit", selection.get(), &operation, kDefaultAlgorithm);
    return selection;
  }

  Cusparse api;
  std::shared_ptr<Opaque> sparse = api.object("MatDescriptorDestroy");
  std::shared_ptr<Opaque> dense = api.object("MatDescriptorDestroy");
  std::shared_ptr<Opaque> result = api.object("MatDescriptorDestroy");
  Opaque operation;
};

// One algorithm, with as many copies of its compressed weights as the Scratch rotates.
struct SparseAlgorithm {
  std::shared_ptr<SparseProduct> product;
  std::shared_ptr<Opaque> selection, plan;
  std::vector<Tensor> weights;
  Tensor workspace;
};

Runner make_runner(const Context& context, const std::shared_ptr<SparseProduct>& product, int id,
                   const Tensor& weights, const Scratch& scratch) {
  Cusparse& api = product->api;
  const auto memory = [&](std::size_t bytes) {
    return context.empty(f32, {static_cast<std::int64_t>(bytes / sizeof(float) + 1)});
  };
  SparseAlgorithm one{product, product->new_selection(), api.object("MatmulPlanDestroy")};
  api.on_handle("MatmulAlgSetAttribute", one.selection.get(), kAlgorithmId, &id, sizeof id);
  api.on_handle("MatmulPlanInit", one.plan.get(), &product->operation, one.selection.get());
  std::size_t workspace = 0, compressed = 0, temporary = 0;
  api.on_handle("MatmulGetWorkspace", one.plan.get(), &workspace);
  api.on_handle("SpMMACompressedSize", one.plan.get(), &compressed, &temporary);
  one.workspace = memory(std::max(workspace, temporary));
  for (int copy = 0; copy < scratch.copies(); ++copy) {
    one.weights.push_back(memory(compressed));
    api.on_handle("SpMMACompress", one.plan.get(), weights.data(), one.weights.back().data(),
                  one.workspace.data(), context.stream().native_handle());
  }
  return [one, &scratch, &stream = context.stream()](int run) {
    const float alpha = 1, beta = 0;
    auto handle = stream.native_handle();
    void* c = scratch.tensor("c", run).data();
    one.product->api.on_handle(
        "Matmul", one.plan.get(), &alpha, one.weights[run % one.weights.size()].data(),
        scratch.tensor("a", run).data(), &beta, c, c, one.workspace.data(), &handle, 1);
  };
}

std::vector<Runner> all_runners(const Context& context,
                                const std::shared_ptr<SparseProduct>& product,
                                const Tensor& weights, const Scratch& scratch) {
  int count = 0;
  product->api.on_handle("MatmulAlgGetAttribute", product->new_selection().get(), kAlgorithmCount,
                         &count, sizeof count);
  std::vector<Runner> runners;
  std::string refusal = "cuSPARSELt has no algorithm";
  for (int id = 0; id < count; ++id) {
    try {
      Runner runner = make_runner(context, product, id, weights, scratch);
      runner(0);
      runners.push_back(std::move(runner));
    } catch (const Error& error) {
      refusal = error.what();
    }
  }
  context.stream().synchronize();
  if (runners.empty()) throw Error(refusal);
  return runners;
}

}  // namespace

std::optional<Peer> cusparse_peer(const Context& context, const Scratch& scratch) try {
  const auto library = SharedLibrary::open({"libcusparseLt.so.0"});
  if (!library) throw Error("libcusparseLt.so.0 was not found");
  const Tensor weights = dense_weights(context, scratch);
  const auto best = [&](int order) {
    const auto product = std::make_shared<SparseProduct>(*library, weights, scratch, order);
    return fastest_runner(context, all_runners(context, product, weights, scratch), scratch);
  };
  const Runner same = best(kByColumns);
  return Peer{"cuSPARSELt", fastest_runner(context, {same, best(kByRows)}, scratch), same};
} catch (const Error& error) {
  print_notice(fmt::format("{}: timing a sparse GEMM with no peer", error.what()));
  return std::nullopt;
}

}  // namespace octile::bench
