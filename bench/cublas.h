#pragma once

#include <memory>
#include <optional>

#include "bench/cublas_api.h"
#include "bench/peer.h"
#include "octile/ops/gemm/gemm.h"

namespace octile::bench {

// cuBLASLt, opened at run time, as the peer of our GEMM.
class Cublas {
 public:
  // Null if the library is not installed. `context` is on a GPU.
  static std::unique_ptr<Cublas> open(const Context& context);
  Cublas(const Context& context, const cublas::Api& api);

  // Writes `c` from `a` and `b` in `scratch`, with the problem's accumulation and no epilogue,
  // by the fastest of the heuristic's top eight algorithms. None if it has no algorithm for them.
  [[nodiscard]] std::optional<Peer> peer(const ops::GemmProblem& problem,
                                         const Scratch& scratch) const;

 private:
  struct Product;

  Context context_;
  cublas::Api api_;
  std::shared_ptr<cublas::OpaqueHandle> handle_;
  Tensor workspace_;
};

}  // namespace octile::bench
