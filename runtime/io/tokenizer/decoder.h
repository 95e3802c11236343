#pragma once

#include <functional>
#include <string>
#include <vector>

namespace octile::io {

class JsonView;

// Turns tokens back into text, one at a time. It has state, so each text takes a fresh copy.
class Decoder {
 public:
  // Rewrites the pieces that have come since its last call, and may hold some back until the last.
  using Stage = std::function<void(std::vector<std::string>& pieces, bool is_last)>;

  explicit Decoder(const JsonView& section);

  // The text that no later token can change. It is always valid UTF-8.
  [[nodiscard]] std::string push(const std::string& token) { return run({token}, false); }
  // The rest.
  [[nodiscard]] std::string finish() { return run({}, true); }

 private:
  std::string run(std::vector<std::string> pieces, bool is_last);

  std::vector<Stage> stages_;
};

}  // namespace octile::io
