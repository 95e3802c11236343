#include "cli/hub.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/python_worker.h"

namespace octile::cli {
namespace {

bool is_hub_word(std::string_view word) {
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
  };
  return !word.empty() && word.front() != '.' && std::ranges::all_of(word, is_allowed);
}

bool is_hub_name(const std::string& name) {
  const std::string repository = name.substr(0, name.find('@'));
  const std::size_t slash = repository.find('/');
  const std::string owner = repository.substr(0, slash);
  return slash != std::string::npos && is_hub_word(owner) &&
         is_hub_word(repository.substr(slash + 1)) && !io::exists(owner);
}

}  // namespace

std::string folder_of(const std::string& name, HubFiles wanted) {
  if (!is_hub_name(name)) return name;
  return PythonWorker(fmt::format("'{}' is no folder; downloading it", name))
      .call("download", {{"name", name}, {"weights", wanted == HubFiles::model}});
}

}  // namespace octile::cli
