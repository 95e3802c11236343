#include "octile/runtime/io/tensor_file.h"

#include <fmt/format.h>

#include <algorithm>

#include "octile/compiler/interpreter/number_formats.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/io/safetensors.h"

namespace octile::io {
namespace {

void require_match(const SafetensorsFile& file, const NamedTensor& wanted) {
  const StoredTensor& stored = file.at(wanted.name);
  const Tensor& tensor = wanted.tensor;
  const bool convertible = stored.type_name() == name_of(tensor.element()) ||
                           (is_float(stored.element) && is_float(tensor.element()));
  require(convertible && std::ranges::equal(stored.extents, tensor.extents()),
          "'{}': tensor '{}' is {} [{}], but the model needs {} [{}]", file.path(), wanted.name,
          stored.type_name(), fmt::join(stored.extents, ", "), name_of(tensor.element()),
          fmt::join(tensor.extents(), ", "));
}

void load(const Context& context, const StoredTensor& stored, const Tensor& tensor) {
  if (stored.element == tensor.element()) {
    context.upload(tensor, stored.bytes);
    return;
  }
  // The file need not align its tensors.
  const std::vector<std::byte> aligned(stored.bytes.begin(), stored.bytes.end());
  std::vector<float> values(tensor.size());
  interpreter::decode(stored.element, aligned.data(), values.data(), values.size());
  context.write(tensor, values);
}

}  // namespace

void save_tensors(const Context& context, const std::string& path,
                  const std::vector<NamedTensor>& tensors) {
  std::vector<TensorHeader> headers;
  headers.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    headers.push_back({name, tensor.element(), {tensor.extents().begin(), tensor.extents().end()}});
  }
  write_safetensors(path, headers, [&](std::size_t i, std::span<std::byte> bytes) {
    context.download(bytes, tensors[i].tensor);
  });
}

void load_tensors(const Context& context, const std::string& path,
                  const std::vector<NamedTensor>& tensors) {
  const SafetensorsFile file(path);
  for (const NamedTensor& wanted : tensors) require_match(file, wanted);
  for (const StoredTensor& stored : file.tensors()) {
    require(std::ranges::find(tensors, stored.name, &NamedTensor::name) != tensors.end(),
            "'{}' has a tensor '{}', which the model has no place for", path, stored.name);
  }
  for (const auto& [name, tensor] : tensors) load(context, file.at(name), tensor);
}

}  // namespace octile::io
