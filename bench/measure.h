#pragma once

#include <memory>

#include "bench/cases.h"
#include "bench/cublas.h"
#include "octile/runtime/memory/runtime.h"
#include "octile/runtime/tuning/tuning_run.h"

namespace octile::bench {

// Measures cases beside their peers: cuBLASLt or cuSPARSELt for a GEMM, and a copy for what is
// bound by memory.
class Bench {
 public:
  Bench(Runtime& runtime, bool with_cublas);

  // Finishes the tuning, checks its winner and times that against the first choice and the peer.
  Row measure(const Case& one, TuningRun& tuning, const TuningRun::Guard& guard);

 private:
  [[nodiscard]] std::optional<Peer> find_peer(const Context& context,
                                              const ops::GemmProblem& problem,
                                              const Scratch& scratch) const;

  Runtime* runtime_;
  Runtime host_;
  std::unique_ptr<Cublas> cublas_;
  std::optional<double> copy_bytes_per_ms_;  // measured when first needed
};

}  // namespace octile::bench
