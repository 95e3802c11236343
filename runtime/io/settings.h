#pragma once

#include <cstdint>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "octile/compiler/support/text.h"
#include "octile/runtime/io/json.h"

// Members of a struct as settings: keys of JSON files, and often flags too.
namespace octile::io {

// A setting's value as someone wrote it. `label` says where, for messages.
struct Assignment {
  std::string key, label;
  std::vector<std::string> values;

  [[nodiscard]] const std::string& only_value() const;
};
using Assignments = std::vector<Assignment>;

// The one that counts, which is the last; null if there is none.
const Assignment* find_assignment(const Assignments& assignments, std::string_view key);

// How one member is read from text and written as JSON. It refers to that member.
struct Codec {
  enum class Form : std::uint8_t { single, list, object };

  std::string value;  // as in "--steps N"; a switch has none
  std::function<void(const Assignment&)> read;
  std::function<Json()> write;
  Form form = Form::single;
};

struct Binding {
  std::string key;
  Codec codec;
  std::string help;  // a setting with none has no flag

  [[nodiscard]] std::string flag() const;
};
using Bindings = std::vector<Binding>;

// From a JSON object in the file `path`. Rejects a key that is not bound.
Assignments parse_assignments(const Json& object, const std::string& path,
                              const Bindings& bindings);
void apply(const Assignments& assignments, const Bindings& bindings);
Json to_json(const Bindings& bindings);

namespace codec {

template <class Integer>
Codec integer(Integer& member, std::int64_t least, std::int64_t most) {
  return {"N",
          [=, &member](const Assignment& given) {
            member = parse_integer(given.label, given.only_value(), least, most);
          },
          [&member] { return Json(member); }};
}

// For a float, or an optional one.
template <class Real>
Codec real(Real& member, double least, double most) {
  return {"X",
          [=, &member](const Assignment& given) {
            member = static_cast<float>(parse_real(given.label, given.only_value(), least, most));
          },
          [&member] {
            const std::optional<float> value = member;
            return value ? Json(shortest(*value)) : Json();
          }};
}

Codec real(double& member, double least, double most);

Codec choice(std::string& member, const std::vector<std::string>& names);
std::string alternatives(const std::vector<std::string>& names);

// `names` are in the order of the enumeration.
template <class Enum>
Codec choice(Enum& member, const std::vector<std::string>& names) {
  return {alternatives(names),
          [=, &member](const Assignment& given) {
            member = static_cast<Enum>(index_of_choice(given.label, given.only_value(), names));
          },
          [=, &member] { return Json(names[static_cast<std::size_t>(member)]); }};
}

Codec toggle(bool& member);
Codec list(std::vector<std::string>& member, std::string value);
Codec object(Json& member);

}  // namespace codec
}  // namespace octile::io
