#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace octile::io {

class JsonView;

// Rewrites a text before it is split: Unicode's normal forms, Prepend and Replace.
class Normalizer {
 public:
  using Stage = std::function<std::string(std::string_view)>;

  explicit Normalizer(const JsonView& section);

  // The text itself if there is no stage, or else a view of `storage`.
  [[nodiscard]] std::string_view apply(std::string_view text, std::string& storage) const;

 private:
  std::vector<Stage> stages_;
};

}  // namespace octile::io
