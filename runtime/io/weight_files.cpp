#include "octile/runtime/io/weight_files.h"

#include <algorithm>
#include <tuple>

#include "octile/compiler/support/error.h"
#include "octile/runtime/io/json_view.h"

namespace octile::io {
namespace {

bool is_extra_state(std::string_view name) { return name.ends_with("_extra_state"); }

}  // namespace

WeightFiles::WeightFiles(const std::string& folder) {
  const std::string single = file_in(folder, "model.safetensors");
  const std::string index = single + ".index.json";
  if (exists(single)) {  // `transformers` too prefers it to an index
    open(single);
  } else if (exists(index)) {
    open_shards(folder, index);
  } else {
    const std::string pickle = file_in(folder, "pytorch_model.bin");
    require(!exists(pickle) && !exists(pickle + ".index.json"),
            "'{}' has its weights only as a pickle, which Octile never reads; get them as "
            "safetensors",
            folder);
    reject("'{}' has neither model.safetensors nor model.safetensors.index.json", folder);
  }
}

void WeightFiles::open(const std::string& path) {
  for (const StoredTensor& tensor : files_.emplace_back(path).tensors()) {
    if (!is_extra_state(tensor.name)) tensors_[tensor.name] = &tensor;
  }
}

void WeightFiles::open_shards(const std::string& folder, const std::string& index) {
  const JsonView places = JsonView(index)["weight_map"];
  std::map<std::string, std::vector<std::string>> shards;
  for (const std::string& name : places.keys()) {
    if (is_extra_state(name)) continue;
    const std::string shard = places[name].text();
    if (shard.find('/') != std::string::npos) places[name].reject("must be a file in this folder");
    shards[shard].push_back(name);
  }
  for (const auto& [shard, names] : shards) {
    open(file_in(folder, shard));
    const SafetensorsFile& file = files_.back();
    for (const std::string& name : names) std::ignore = file.at(name);
    for (const StoredTensor& tensor : file.tensors()) {
      require(is_extra_state(tensor.name) || std::ranges::binary_search(names, tensor.name),
              "'{}' has a tensor '{}', which '{}' does not put there", file.path(), tensor.name,
              index);
    }
  }
}

}  // namespace octile::io
