#include "octile/runtime/tuning/call_list.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <limits>
#include <nlohmann/json.hpp>

#include "octile/autotune/example_call.h"
#include "octile/autotune/files.h"
#include "octile/autotune/registry.h"
#include "octile/compiler/support/error.h"
#include "octile/compiler/support/notice.h"
#include "octile/compiler/support/overloaded.h"
#include "octile/ops/parsed.h"
#include "octile/runtime/io/file.h"
#include "octile/runtime/io/json_text.h"

namespace octile {
namespace {

using namespace autotune;
using Json = nlohmann::ordered_json;

// What a function can be made again from. For one of a user's in C++, that is nothing.
std::string_view source_of(ops::FunctionId id) {
  return id.is_built_in() ? id.text() : ops::ir_of(id);
}

bool can_be_rebuilt(const AnyProblem& problem) {
  const auto has_source = [](const Field& field) {
    const auto* function = std::get_if<ops::FunctionId>(&field.value);
    return function == nullptr || !source_of(*function).empty();
  };
  return (is_registered(problem.op()) || problem.as<ops::ParsedKernel>()) &&
         std::ranges::all_of(problem.fields(), has_source);
}

Json describe(const AnyProblem& problem) {
  Json entry = {{"op", problem.op()}};
  for (const Field& field : problem.fields()) {
    if (field.is_default) continue;
    entry[std::string(field.name)] =
        std::visit(Overloaded{[](DType type) { return Json(name_of(type)); },
                              [](ops::FunctionId id) { return Json(source_of(id)); },
                              [](auto x) { return Json(x); }},
                   field.value);
  }
  return entry;
}

Json describe(const ir::ArgumentValue& value) {
  constexpr float kLargest = std::numeric_limits<float>::max();  // JSON has no infinity
  return std::visit(
      Overloaded{[](const ir::TensorView& tensor) {
                   const auto axes = [&](const auto& all) {
                     return std::vector(all.begin(), all.begin() + tensor.rank);
                   };
                   return Json{{"type", name_of(tensor.element)},
                               {"extents", axes(tensor.extents)},
                               {"strides", axes(tensor.strides)}};
                 },
                 [&](float real) { return Json(std::max(-kLargest, std::min(kLargest, real))); },
                 [](std::int64_t integer) { return Json(integer); }},
      value);
}

ir::ArgumentValue read_argument(const std::string& name, const Json& value) {
  if (value.is_number_integer()) return value.get<std::int64_t>();
  if (value.is_number()) return value.get<float>();
  const std::vector<std::int64_t> extents = value.at("extents"), strides = value.at("strides");
  require(!extents.empty() && extents.size() <= ir::kMaxRank && strides.size() == extents.size(),
          "'{}' needs 1 to {} extents, and as many strides", name, ir::kMaxRank);
  ir::TensorView tensor{.element = parse_dtype(value.at("type").get<std::string>()),
                        .rank = static_cast<int>(extents.size())};
  for (int axis = 0; axis < tensor.rank; ++axis) {
    constexpr double kMostElements = 1e15;
    require(extents[axis] >= 0 && strides[axis] >= 0 &&
                static_cast<double>(extents[axis]) * strides[axis] < kMostElements,
            "'{}' has an extent or a stride that is negative or too large", name);
    tensor.extents[axis] = extents[axis];
    tensor.strides[axis] = strides[axis];
  }
  return tensor;
}

Call read_call(const Json& entry) {
  require(entry.is_object() && entry.contains("op") && entry["op"].is_string(),
          R"(it must be an object such as {{"op": "gemm", "m": 512, "n": 512, "k": 512}})");
  if (entry["op"].get<std::string>() == ops::ParsedKernel::kName) {
    require(entry.contains("ir") && entry["ir"].is_string(), "a kernel needs its text, as 'ir'");
    return Call(ops::ParsedKernel{ops::ParsedKernel::Code::parse(entry["ir"].get<std::string>())});
  }
  FieldSettings settings;
  for (const auto& item : entry.items()) {
    if (item.key() == "op" || item.key() == "arguments") continue;
    const Json& value = item.value();
    settings.emplace_back(item.key(), value.is_string() ? value.get<std::string>() : value.dump());
  }
  const AnyProblem problem = make_problem(entry["op"].get<std::string>(), settings);
  if (!entry.contains("arguments")) return example_call(problem);
  Call call(problem);
  for (const auto& item : entry["arguments"].items()) {
    call.arguments.push_back({item.key(), read_argument(item.key(), item.value())});
  }
  return call;
}

Json read_list(const std::string& file) {
  Json list = io::parse_json_as<Json>(io::read_json_text(file, io::kLargeJsonBytes), file);
  require(list.is_array(), "'{}' does not hold a JSON list", file);
  return list;
}

// Every write replaces the file, so a lock counts only if the file still has its name. The folder
// will not do, as a run may hold the lock on that.
io::Descriptor lock_file(const std::string& file) {
  for (;;) {
    io::Descriptor held(open(file.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0666));
    if (!held) throw std::system_error(errno, std::generic_category());
    flock(held.number(), LOCK_EX);
    struct stat locked{}, named{};
    if (fstat(held.number(), &locked) != 0) throw std::system_error(errno, std::generic_category());
    if (stat(file.c_str(), &named) == 0 && named.st_ino == locked.st_ino) return held;
  }
}

void add_to_file(const std::string& file, const Call& call) {
  require(!std::filesystem::exists(file) || std::filesystem::is_regular_file(file),
          "it is not a regular file");
  const io::Descriptor lock = lock_file(file);
  const bool is_new = std::filesystem::is_empty(file);

  Json entry = describe(call.problem);
  std::string text = "[\n";
  for (Json listed : is_new ? Json::array() : read_list(file)) {
    require(listed.contains("op"), "it lists something other than problems");
    text += listed.dump() + ",\n";
    listed.erase("arguments");
    if (listed == entry) return;
  }
  for (const auto& [name, value] : call.arguments) entry["arguments"][name] = describe(value);
  publish_file(file, text + entry.dump() + "\n]\n");
}

}  // namespace

std::vector<Call> read_calls(const std::string& file) {
  std::vector<Call> calls;
  for (const Json& entry : read_list(file)) {
    try {
      calls.push_back(read_call(entry));
    } catch (const InputError& error) {
      reject("{}, entry {}: {}", file, calls.size() + 1, error.what());
    } catch (const Json::exception&) {
      reject("{}, entry {}: each argument must be a number, or have a type, extents and strides",
             file, calls.size() + 1);
    }
  }
  return calls;
}

void record_call(const std::string& file, const Call& call) {
  if (!can_be_rebuilt(call.problem)) return;
  try {
    add_to_file(file, call);
  } catch (const std::runtime_error& error) {
    static std::atomic<bool> warned = false;
    if (warned.exchange(true)) return;
    print_notice(fmt::format("cannot record shapes in {}: {}", file, error.what()));
  }
}

}  // namespace octile
