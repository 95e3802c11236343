#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "octile/compiler/ir/dtype.h"
#include "octile/runtime/io/file.h"

// The safetensors format: https://github.com/huggingface/safetensors
namespace octile::io {

struct TensorHeader {
  std::string name;
  DType element = f32;
  std::vector<std::int64_t> extents;
};

struct StoredTensor : TensorHeader {
  std::span<const std::byte> bytes;  // dense, and valid while the file is open
  // The file's name for a type that Octile lacks, such as "F64". `element` is then boolean, which
  // no reader of weights or state takes.
  std::string_view foreign_type;

  [[nodiscard]] std::string_view type_name() const {
    return foreign_type.empty() ? name_of(element) : foreign_type;
  }
};

// A mapped file, checked in full when it opens: its header holds at most 16 MiB, each tensor has a
// type of the format and at most 8 axes, and the tensors tile the rest of the file exactly.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(std::string path);

  [[nodiscard]] const std::string& path() const { return file_.path(); }
  // In the order of their data.
  [[nodiscard]] const std::vector<StoredTensor>& tensors() const { return tensors_; }
  // Rejects a name that the file lacks.
  [[nodiscard]] const StoredTensor& at(std::string_view name) const;

 private:
  MappedFile file_;
  std::vector<StoredTensor> tensors_;
};

// `fill(i, bytes)` supplies tensor i, so that only one is in memory at a time. Syncs the file.
void write_safetensors(const std::string& path, const std::vector<TensorHeader>& tensors,
                       const std::function<void(std::size_t, std::span<std::byte>)>& fill);

}  // namespace octile::io
