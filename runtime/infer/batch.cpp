#include "octile/runtime/infer/batch.h"

#include "octile/runtime/infer/engine.h"

namespace octile::infer {

std::vector<Completion> generate_batch(const Context& context, const InferenceModel& model,
                                       std::vector<Request> requests, const BatchOptions& options,
                                       const CompletionObserver& on_completion) {
  std::vector<Completion> completions(requests.size());
  for (Engine engine(context, model, std::move(requests), options); !engine.is_done();) {
    for (auto& [index, completion] : engine.step()) {
      if (on_completion) on_completion(index, completion);
      completions[index] = std::move(completion);
    }
  }
  return completions;
}

}  // namespace octile::infer
