#include "octile/runtime/io/settings.h"

#include <fmt/format.h>

#include <algorithm>

#include "octile/compiler/support/error.h"

namespace octile::io {
namespace {

std::string with_separator(std::string name, char separator) {
  std::ranges::replace_if(name, [](char c) { return c == '-' || c == '_'; }, separator);
  return name;
}

// Numbers may be quoted, and a list of one may be just its item.
std::vector<std::string> values_of(const Json& value, const Codec& codec,
                                   const std::string& label) {
  if (codec.form == Codec::Form::object) {
    require(value.is_object(), "{} must be an object", label);
    return {value.dump()};
  }
  std::vector<std::string> values;
  for (const Json& item : value.is_array() ? value : Json::array({value})) {
    require(item.is_primitive(), "{} cannot hold an {}", label, item.type_name());
    values.push_back(item.is_string() ? item.get<std::string>() : item.dump());
  }
  return values;
}

}  // namespace

const std::string& Assignment::only_value() const {
  require(values.size() == 1, "{} takes one value, not {}", label, values.size());
  return values.front();
}

const Assignment* find_assignment(const Assignments& assignments, std::string_view key) {
  const auto last =
      std::ranges::find(assignments.rbegin(), assignments.rend(), key, &Assignment::key);
  return last == assignments.rend() ? nullptr : &*last;
}

std::string Binding::flag() const { return help.empty() ? "" : "--" + with_separator(key, '-'); }

Assignments parse_assignments(const Json& object, const std::string& path,
                              const Bindings& bindings) {
  require(object.is_object(), "'{}' must hold an object, such as {{\"width\": 256}}", path);
  std::vector<std::string> keys(bindings.size());
  std::ranges::transform(bindings, keys.begin(), &Binding::key);

  Assignments assignments;
  for (const auto& item : object.items()) {
    const Binding& binding = bindings[index_of_choice(fmt::format("key in '{}':", path),
                                                      with_separator(item.key(), '_'), keys)];
    if (item.value().is_null()) continue;
    require(find_assignment(assignments, binding.key) == nullptr, "'{}' gives the key '{}' twice",
            path, binding.key);
    const std::string label = fmt::format("\"{}\" (in '{}')", item.key(), path);
    assignments.push_back({binding.key, label, values_of(item.value(), binding.codec, label)});
  }
  return assignments;
}

void apply(const Assignments& assignments, const Bindings& bindings) {
  for (const Assignment& given : assignments) {
    const auto binding = std::ranges::find(bindings, given.key, &Binding::key);
    invariant(binding != bindings.end(), "an assignment names no setting");
    binding->codec.read(given);
  }
}

Json to_json(const Bindings& bindings) {
  Json object;
  for (const Binding& binding : bindings) object[binding.key] = binding.codec.write();
  return object;
}

namespace codec {

Codec real(double& member, double least, double most) {
  return {"X",
          [=, &member](const Assignment& given) {
            member = parse_real(given.label, given.only_value(), least, most);
          },
          [&member] { return Json(member); }};
}

std::string alternatives(const std::vector<std::string>& names) {
  return fmt::format("{}", fmt::join(names, "|"));
}

Codec choice(std::string& member, const std::vector<std::string>& names) {
  return {alternatives(names),
          [=, &member](const Assignment& given) {
            member = names[index_of_choice(given.label, given.only_value(), names)];
          },
          [&member] { return Json(member); }};
}

Codec toggle(bool& member) {
  return {"", choice(member, {"false", "true"}).read, [&member] { return Json(member); }};
}

Codec list(std::vector<std::string>& member, std::string value) {
  return {std::move(value), [&member](const Assignment& given) { member = given.values; },
          [&member] { return Json(member); }, Codec::Form::list};
}

Codec object(Json& member) {
  return {
      "JSON",
      [&member](const Assignment& given) { member = parse_json(given.only_value(), given.label); },
      [&member] { return member; }, Codec::Form::object};
}

}  // namespace codec
}  // namespace octile::io
