#pragma once

#include <deque>
#include <map>
#include <string>

#include "octile/runtime/io/safetensors.h"

namespace octile::io {

// The tensors of a Hugging Face folder: its model.safetensors, or else the shards that its
// model.safetensors.index.json lists. The index and the shards must agree. The `_extra_state`
// entries, in which FP8 layers keep their scaling state, are left out.
class WeightFiles {
 public:
  using Tensors = std::map<std::string, const StoredTensor*>;

  explicit WeightFiles(const std::string& folder);

  [[nodiscard]] const Tensors& tensors() const { return tensors_; }

 private:
  void open(const std::string& path);
  void open_shards(const std::string& folder, const std::string& index);

  std::deque<SafetensorsFile> files_;
  Tensors tensors_;
};

}  // namespace octile::io
