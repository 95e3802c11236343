#pragma once

#include <functional>
#include <string>
#include <vector>

#include "octile/runtime/ranks/world.h"
#include "octile/runtime/train/train_state.h"

namespace octile::train {

// A TrainState's tensors as a checkpoint holds them: whole, however the ranks share them. So a run
// resumes on any number of ranks.
class SavedState {
 public:
  SavedState(const Context& context, TrainState& state, const ranks::World& world);

  // Every rank calls this, and `work` runs on the leader. Meanwhile the others send it their rows
  // of each tensor that it reads, so that it holds only one at a time. All share its failure.
  void on_leader(const std::function<void()>& work) const;
  // These may be read only within on_leader().
  [[nodiscard]] models::Weights weights() const;
  void write_optimizer(const std::string& path) const;

  void load_optimizer(const std::string& path) const;

 private:
  struct Entry {
    std::string name;
    Tensor tensor;
    const Parameter* sharded = nullptr;  // the matrix that it has this rank's rows of, if any

    [[nodiscard]] models::Extents extents() const;
  };

  [[nodiscard]] models::HostTensor read(std::size_t entry) const;

  Context context_;
  const ranks::World& world_;
  std::vector<Entry> entries_;  // the weights, and then the optimizer's
  std::size_t weight_count_;
};

}  // namespace octile::train
