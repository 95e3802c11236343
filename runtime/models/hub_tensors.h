#pragma once

#include <map>
#include <string>
#include <vector>

#include "octile/runtime/models/weights.h"

namespace octile::models {

struct HubTensor : Weight {
  std::string folder, name, type;  // as its file has them, for messages

  // Each rejects anything else. The wide types are f32, f16 and bf16.
  void require_wide() const;
  void require_extents(const Extents& wanted) const;
};

// A tensor of a file that `owner` keeps open.
HubTensor hub_tensor(std::shared_ptr<const void> owner, const io::StoredTensor& stored,
                     std::string folder);

// The tensors of a Hugging Face folder that nothing has taken yet, by their names without the
// family's prefix.
class HubTensors {
 public:
  HubTensors(const std::string& folder, std::string prefix);

  [[nodiscard]] const std::string& folder() const { return folder_; }
  [[nodiscard]] std::string without_prefix(std::string_view name) const;
  [[nodiscard]] const std::map<std::string, HubTensor>& all() const { return left_; }
  [[nodiscard]] bool has(const std::string& name) const { return left_.contains(name); }

  // Rejects a name that is not there.
  HubTensor take(const std::string& name);
  void put(const std::string& name, HubTensor tensor);

 private:
  std::string folder_, prefix_;
  bool uses_prefix_ = false;
  std::map<std::string, HubTensor> left_;
};

}  // namespace octile::models
