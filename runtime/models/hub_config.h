#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "octile/ops/activation.h"
#include "octile/runtime/io/json_view.h"

namespace octile::models {

// A config.json of Hugging Face's `transformers`, as a family reads it. It notes which keys were
// asked for, so that the user can be told of the others.
class HubConfig {
 public:
  static constexpr int kLargestSize = 1 << 24;
  static constexpr int kMostLayers = 1 << 10;
  static constexpr double kLargestReal = 1e30;

  // A key that `file` lacks has its value in `defaults`, or else is null.
  HubConfig(io::JsonView file, io::JsonView defaults);

  io::JsonView operator[](const std::string& key);

  // With no `if_null`, a null is rejected.
  int size(const std::string& key, std::optional<int> if_null = {});
  double positive(const std::string& key, std::optional<double> if_null = {});
  bool flag(const std::string& key) { return (*this)[key].boolean(false); }
  // Of a key's two names, the one that the file uses.
  std::string either(const std::string& preferred, const std::string& other);
  int layer_count(const std::string& key) { return (*this)[key].integer(1, kMostLayers); }
  // By its name in `transformers`, and not gated.
  ops::Activation activation(const std::string& key);

  // For a key that `transformers` does not use for this family either.
  void ignore(const std::string& key) { asked_.insert(key); }
  // For a rate of noise in training, which Octile leaves out.
  void note_dropout(const std::string& key);

  [[nodiscard]] bool has_dropout() const { return has_dropout_; }
  // Those that nothing asked for, but for the ones that bear on no model's results.
  [[nodiscard]] std::vector<std::string> unknown_keys() const;

 private:
  io::JsonView file_, defaults_;
  std::set<std::string> given_, asked_;
  bool has_dropout_ = false;
};

}  // namespace octile::models
