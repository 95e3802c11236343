#include "octile/runtime/io/json_view.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "octile/compiler/support/error.h"
#include "octile/runtime/io/json_text.h"

namespace octile::io {
namespace {

using nlohmann::json;

constexpr std::size_t kMaxQuoted = 120;

}  // namespace

// As in Python, the last of a repeated key counts.
json JsonView::parse(const std::string& path) {
  return parse_json_as<json>(read_json_text(path, kLargeJsonBytes), path,
                             {.most = KeyRules::kAny, .may_repeat = true});
}

JsonView::JsonView(const std::string& path) : JsonView(parse(path), path) {}

JsonView::JsonView(json value, std::string path)
    : value_(std::make_shared<json>(std::move(value))), path_(std::move(path)) {
  require(value_->is_object(), "'{}' does not hold a JSON object", path_);
}

JsonView::JsonView(const JsonView& parent, const json& value, std::string_view step)
    : value_(parent.value_, &value), path_(parent.path_), way_(parent.way_ + std::string(step)) {}

JsonView JsonView::operator[](const std::string& key) const {
  static const json kNull;
  if (!is_null() && !value_->is_object()) reject("must be an object");
  const auto found = value_->find(key);
  return {*this, found == value_->end() ? kNull : *found, way_.empty() ? key : "." + key};
}

std::vector<std::string> JsonView::keys() const {
  if (!value_->is_object()) reject("must be an object");
  std::vector<std::string> keys;
  for (const auto& entry : value_->items()) keys.push_back(entry.key());
  return keys;
}

std::vector<JsonView> JsonView::items() const {
  if (!is_null() && !is_list()) reject("must be a list");
  std::vector<JsonView> items;
  for (const json& item : *value_)
    items.push_back({*this, item, fmt::format("[{}]", items.size())});
  return items;
}

nlohmann::ordered_json JsonView::to_json() const { return *value_; }

bool JsonView::is_null() const { return value_->is_null(); }
bool JsonView::is_list() const { return value_->is_array(); }
bool JsonView::is_text() const { return value_->is_string(); }

const std::string& JsonView::text() const {
  if (!value_->is_string()) reject("must be a string");
  return value_->get_ref<const std::string&>();
}

int JsonView::integer(int least, int most) const {
  if (!value_->is_number_integer() || value_->get<double>() < least || value_->get<double>() > most)
    reject(fmt::format("must be a whole number from {} to {}", least, most));
  return value_->get<int>();
}

double JsonView::real(double least, double most) const {
  if (!value_->is_number() || value_->get<double>() < least || value_->get<double>() > most)
    reject(fmt::format("must be a number from {} to {}", least, most));
  return value_->get<double>();
}

bool JsonView::boolean(bool if_null) const {
  if (is_null()) return if_null;
  if (!value_->is_boolean()) reject("must be true or false");
  return value_->get<bool>();
}

void JsonView::require_one_of(std::initializer_list<std::string_view> supported) const {
  const std::string given = value_->dump(-1, ' ', /*ensure_ascii=*/true);
  if (std::ranges::find(supported, given) != supported.end()) return;
  reject(fmt::format("is {}, and Octile supports only {}", given.substr(0, kMaxQuoted),
                     fmt::join(supported, " or ")));
}

void JsonView::require_keys_among(std::initializer_list<std::string_view> known) const {
  for (const std::string& key : keys()) {
    if (std::ranges::find(known, key) == known.end())
      (*this)[key].reject("is an option that Octile does not know");
  }
}

void JsonView::reject(std::string_view complaint) const {
  octile::reject("'{}': {} {}", path_, way_, complaint);
}

}  // namespace octile::io
