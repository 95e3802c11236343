#include "octile/runtime/io/tensor_file.h"

#include <fmt/format.h>

#include <algorithm>

#include "octile/compiler/interpreter/number_formats.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/io/safetensors.h"

namespace octile::io {
namespace {

void require_match(const SafetensorsFile& file, const TensorRows& wanted) {
  const StoredTensor& stored = file.at(wanted.name);
  const Tensor& tensor = wanted.tensor;
  const bool convertible = stored.type_name() == name_of(tensor.element()) ||
                           (is_float(stored.element) && is_float(tensor.element()));
  require(convertible && stored.extents == wanted.extents,
          "'{}': tensor '{}' is {} [{}], but the model needs {} [{}]", file.path(), wanted.name,
          stored.type_name(), fmt::join(stored.extents, ", "), name_of(tensor.element()),
          fmt::join(wanted.extents, ", "));
}

void load(const Context& context, const StoredTensor& stored, const TensorRows& wanted) {
  const Tensor& tensor = wanted.tensor;
  if (tensor.size() == 0) return;
  const std::size_t row = stored.bytes.size() / stored.extents[0];
  const auto bytes = stored.bytes.subspan(wanted.first * row, tensor.extent(0) * row);
  if (stored.element == tensor.element()) {
    context.upload(tensor, bytes);
    return;
  }
  // The file need not align its tensors.
  const std::vector<std::byte> aligned(bytes.begin(), bytes.end());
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
  std::vector<TensorRows> whole;
  whole.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors)
    whole.push_back({name, {tensor.extents().begin(), tensor.extents().end()}, tensor});
  load_rows(context, path, whole);
}

void load_rows(const Context& context, const std::string& path,
               const std::vector<TensorRows>& tensors) {
  const SafetensorsFile file(path);
  for (const TensorRows& wanted : tensors) require_match(file, wanted);
  for (const StoredTensor& stored : file.tensors()) {
    require(std::ranges::find(tensors, stored.name, &TensorRows::name) != tensors.end(),
            "'{}' has a tensor '{}', which the model has no place for", path, stored.name);
  }
  for (const TensorRows& wanted : tensors) load(context, file.at(wanted.name), wanted);
}

}  // namespace octile::io
