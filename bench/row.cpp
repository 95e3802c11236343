#include "bench/row.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace octile::bench {
namespace {

std::optional<double> number(const Json& value) {
  return value.is_number() ? std::optional(value.get<double>()) : std::nullopt;
}

}  // namespace

std::optional<double> Row::ratio() const {
  return ms && peer_ms ? std::optional(*peer_ms / *ms) : std::nullopt;
}

std::string Row::rate(std::optional<double> milliseconds) const {
  if (!milliseconds || flops + bytes == 0) return "";
  return flops > 0 ? fmt::format("{:.4g} TFLOP/s", flops / *milliseconds * 1e-9)
                   : fmt::format("{:.4g} GB/s", bytes / *milliseconds * 1e-6);
}

Json or_null(std::optional<double> value) { return value ? Json(*value) : Json(); }

Json to_json(const Row& row) {
  Json object = {{"op", row.op},
                 {"shape", row.shape},
                 {"variant", row.variant},
                 {"group", row.group},
                 {"ms", or_null(row.ms)},
                 {"peer", row.peer.empty() ? Json() : Json(row.peer)},
                 {"peer_ms", or_null(row.peer_ms)},
                 {"ratio", or_null(row.ratio())},
                 {"error", or_null(row.error)},
                 {"candidate", row.candidate},
                 {"untuned_ms", or_null(row.untuned_ms)},
                 {"flops", row.flops},
                 {"bytes", row.bytes}};
  if (!row.failure.empty()) object["failure"] = row.failure;
  return object;
}

Row row_from_json(const Json& object) {
  return {.op = object["op"],
          .shape = object["shape"],
          .variant = object["variant"],
          .group = object["group"],
          .candidate = object["candidate"],
          .ms = number(object["ms"]),
          .untuned_ms = number(object["untuned_ms"]),
          .peer = object["peer"].is_null() ? "" : object["peer"].get<std::string>(),
          .peer_ms = number(object["peer_ms"]),
          .error = number(object["error"]),
          .flops = object["flops"],
          .bytes = object["bytes"],
          .failure = object.value("failure", "")};
}

}  // namespace octile::bench
