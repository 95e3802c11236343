#pragma once

#include <utility>
#include <vector>

#include "octile/runtime/infer/batch_runner.h"

// Internal: generate_batch(), a step at a time.
namespace octile::infer {

// Throws InputError unless a model of this spec can answer the request, with these options.
void validate(const Request& request, const ModelSpec& spec, const BatchOptions& options);

class Engine {
 public:
  using Finished = std::vector<std::pair<std::size_t, Completion>>;  // by request

  // The context and the model must outlive it, and the model must not change.
  Engine(const Context& context, const InferenceModel& model, std::vector<Request> requests,
         const BatchOptions& options);

  [[nodiscard]] bool is_done() const { return scheduler_.is_done(); }
  // One pass of the model. May throw NonFiniteScores.
  Finished step();

  [[nodiscard]] const BatchLimits& limits() const { return limits_; }
  [[nodiscard]] std::int64_t preemptions() const { return scheduler_.preemptions(); }

 private:
  [[nodiscard]] ops::SampleSettings next_draw(const Sequence& sequence) const;
  void append(Sequence& sequence, std::int32_t token, Finished& finished);

  const ModelSpec* spec_;
  std::vector<Request> requests_;
  BatchLimits limits_;
  Scheduler scheduler_;
  BatchRunner runner_;
};

}  // namespace octile::infer
