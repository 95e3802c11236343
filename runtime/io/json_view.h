#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace octile::io {

// A value in a JSON file that another program wrote. Whatever is amiss is rejected with the file's
// name and the way to the value. Keys are indexed, so an object may hold a whole vocabulary.
class JsonView {
 public:
  explicit JsonView(const std::string& path);
  // Of a value that came from the file at `path`, and may have been changed since.
  JsonView(nlohmann::json value, std::string path);
  // What the file holds.
  static nlohmann::json parse(const std::string& path);

  [[nodiscard]] const std::string& path() const { return path_; }
  // Null if the key is absent, or if this is null.
  [[nodiscard]] JsonView operator[](const std::string& key) const;
  [[nodiscard]] std::vector<std::string> keys() const;
  // None if this is null.
  [[nodiscard]] std::vector<JsonView> items() const;

  [[nodiscard]] nlohmann::ordered_json to_json() const;

  [[nodiscard]] bool is_null() const;
  [[nodiscard]] bool is_list() const;
  [[nodiscard]] bool is_text() const;
  [[nodiscard]] const std::string& text() const;
  [[nodiscard]] int integer(int least, int most) const;
  [[nodiscard]] double real(double least, double most) const;
  [[nodiscard]] bool boolean(bool if_null) const;

  // `supported` is in JSON, as in {"null", "false"}.
  void require_one_of(std::initializer_list<std::string_view> supported) const;
  void require_keys_among(std::initializer_list<std::string_view> known) const;
  // "'FILE': model.vocab " and then the complaint.
  [[noreturn]] void reject(std::string_view complaint) const;

 private:
  JsonView(const JsonView& parent, const nlohmann::json& value, std::string_view step);

  std::shared_ptr<const nlohmann::json> value_;
  std::string path_, way_;
};

}  // namespace octile::io
