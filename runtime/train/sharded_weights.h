#pragma once

#include <string_view>
#include <vector>

#include "octile/runtime/models/model.h"
#include "octile/runtime/ranks/collective.h"
#include "octile/runtime/train/optimizer.h"

namespace octile::train {

// This rank's rows of every matrix's master weight and gradient, for an optimizer to work on. The
// model keeps whole matrices in the activation type, and every rank keeps all the vectors.
class ShardedWeights {
 public:
  // The model must have no master weights. Gradients travel as `reduce_type`.
  ShardedWeights(const Context& context, Model& model, ranks::Collective& collective,
                 DType reduce_type);

  // Each matrix has as many rows as the largest share. Those past the end of the weight stay zero.
  [[nodiscard]] Parameters& parameters() { return shards_; }

  // Starts summing, for their owners, the gradients that the matrices under `prefix` now have. The
  // model is left with none, so that only two blocks' gradients are whole at any time.
  void scatter_gradients(const Context& context, std::string_view prefix);
  // Takes the optimizer's step, and gives the model the new weights of all ranks.
  void step(const Context& context, AdamW& optimizer);
  // Waits for what scatter_gradients() began, and adds it to the shards' gradients.
  void receive_gradients(const Context& context);

 private:
  struct Matrix {
    Parameter *whole, *shard;
  };

  // As many rows as all shards have together.
  [[nodiscard]] Tensor padded(const Context& context, const Matrix& matrix, DType element) const;
  [[nodiscard]] bool divides(const Matrix& matrix) const;
  [[nodiscard]] Tensor sum_of_squares(const Context& context,
                                      std::vector<QuantizedTensor> gradients) const;
  void gather_weights(const Context& context) const;

  Model& model_;
  ranks::Collective& collective_;
  DType reduce_type_;
  Parameters shards_;
  std::vector<Matrix> matrices_;
  std::vector<ranks::Shard> in_flight_;
  std::vector<Parameter*> receivers_;  // of each of those
};

}  // namespace octile::train
