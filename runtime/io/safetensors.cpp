#include "octile/runtime/io/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>
#include <numeric>
#include <optional>

#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/io/json.h"
#include "octile/runtime/io/json_text.h"

namespace octile::io {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

constexpr std::uint64_t kMaxHeaderBytes = 16 << 20;
constexpr std::size_t kMaxAxes = 8;
constexpr std::string_view kMetadata = "__metadata__";
// In the order of DType.
constexpr std::array<std::string_view, 11> kTypeNames = {
    "BOOL", "I32", "U32", "I64", "F32", "F16", "BF16", "F8_E4M3", "F8_E5M2", "I8", "U8"};

struct ForeignType {
  std::string_view name;
  int bits;
};
constexpr auto kForeignTypes = std::to_array<ForeignType>({{"F4", 4},
                                                           {"F6_E2M3", 6},
                                                           {"F6_E3M2", 6},
                                                           {"F8_E8M0", 8},
                                                           {"F8_E4M3FNUZ", 8},
                                                           {"F8_E5M2FNUZ", 8},
                                                           {"I16", 16},
                                                           {"U16", 16},
                                                           {"U64", 64},
                                                           {"F64", 64},
                                                           {"C64", 64}});

// Its keys are indexed, since a file may hold very many tensors.
using Header = nlohmann::json;

Header parse_header(std::string_view text, const std::string& path) {
  Header header = parse_strict_json(text, path, {.most = KeyRules::kAny});
  require(header.is_object(), "the header of '{}' is not valid JSON", path);
  return header;
}

// Nothing if it overflows, or ends inside a byte.
std::optional<std::uint64_t> byte_count(std::span<const std::int64_t> extents, int element_bits) {
  std::uint64_t bits = element_bits;
  for (const std::int64_t extent : extents) {
    if (__builtin_mul_overflow(bits, extent, &bits)) return std::nullopt;
  }
  return bits % 8 == 0 ? std::optional(bits / 8) : std::nullopt;
}

std::uint64_t byte_count(const TensorHeader& tensor) {
  return byte_count(tensor.extents, 8 * size_of(tensor.element)).value();
}

bool holds_counts(const Header& entry, const char* key, std::size_t least, std::size_t most) {
  if (!entry.contains(key)) return false;
  const Header& list = entry[key];
  const auto is_count = [](const Header& item) {
    return item.is_number_unsigned() && item.get<std::int64_t>() >= 0;
  };
  return list.is_array() && least <= list.size() && list.size() <= most &&
         std::all_of(list.begin(), list.end(), is_count);
}

StoredTensor parse_entry(const std::string& name, const Header& entry,
                         std::span<const std::byte> data, const std::string& path) {
  require(entry.contains("dtype") && entry["dtype"].is_string() &&
              holds_counts(entry, "shape", 0, kMaxAxes) &&
              holds_counts(entry, "data_offsets", 2, 2),
          "'{}': tensor '{}' needs a dtype, a shape of up to {} sizes, and two data_offsets", path,
          name, kMaxAxes);
  const auto type_name = entry["dtype"].get<std::string>();
  StoredTensor tensor{{name, boolean, entry["shape"].get<std::vector<std::int64_t>>()}};
  int bits = 0;
  if (const auto* own = std::ranges::find(kTypeNames, type_name); own != kTypeNames.end()) {
    tensor.element = static_cast<DType>(own - kTypeNames.begin());
    bits = 8 * size_of(tensor.element);
  } else {
    const auto* type = std::ranges::find(kForeignTypes, type_name, &ForeignType::name);
    require(type != kForeignTypes.end(), "'{}': tensor '{}' has the unknown type {}", path, name,
            type_name);
    tensor.foreign_type = type->name;
    bits = type->bits;
  }

  const auto [begin, end] = entry["data_offsets"].get<std::array<std::uint64_t, 2>>();
  require(begin <= end && byte_count(tensor.extents, bits) == end - begin,
          "'{}': the data_offsets of tensor '{}' do not fit its shape and type", path, name);
  require(end <= data.size(), "'{}' is cut short: tensor '{}' ends {} bytes after the file does",
          path, name, end - data.size());
  tensor.bytes = data.subspan(begin, end - begin);
  return tensor;
}

}  // namespace

SafetensorsFile::SafetensorsFile(std::string path) : file_(std::move(path)) {
  const std::string& name = file_.path();
  const std::string_view text = file_.text();
  std::uint64_t header_bytes = 0;
  constexpr std::size_t kPrefix = sizeof header_bytes;
  require(!text.starts_with("version https://git-lfs"),
          "'{}' is a Git LFS pointer, not the file itself; run 'git lfs pull'", name);
  require(text.size() > kPrefix && text[kPrefix] == '{', "'{}' is not a safetensors file", name);
  std::memcpy(&header_bytes, text.data(), kPrefix);
  require(header_bytes <= kMaxHeaderBytes, "'{}' claims a header of {} bytes, and the limit is {}",
          name, header_bytes, kMaxHeaderBytes);
  require(header_bytes <= text.size() - kPrefix, "'{}' is cut short, inside its header", name);

  const Header header = parse_header(text.substr(kPrefix, header_bytes), name);
  const auto data = file_.bytes().subspan(kPrefix + header_bytes);
  for (const auto& entry : header.items()) {
    if (entry.key() == kMetadata) continue;
    tensors_.push_back(parse_entry(entry.key(), entry.value(), data, name));
  }

  std::ranges::sort(tensors_, {}, [](const StoredTensor& tensor) {
    return std::pair(tensor.bytes.data(), tensor.bytes.size());
  });
  std::size_t covered = 0;
  for (const StoredTensor& tensor : tensors_) {
    require(tensor.bytes.data() == data.data() + covered,
            "'{}': tensor '{}' overlaps the one before it, or leaves a gap", name, tensor.name);
    covered += tensor.bytes.size();
  }
  require(covered == data.size(), "'{}' has {} bytes that belong to no tensor", name,
          data.size() - covered);
}

const StoredTensor& SafetensorsFile::at(std::string_view name) const {
  const auto found = std::ranges::find(tensors_, name, &StoredTensor::name);
  require(found != tensors_.end(), "'{}' has no tensor '{}'", path(), name);
  return *found;
}

void write_safetensors(const std::string& path, const std::vector<TensorHeader>& tensors,
                       const std::function<void(std::size_t, std::span<std::byte>)>& fill) {
  // Widest type first, which leaves every tensor aligned with no padding.
  std::vector<std::size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](std::size_t i) { return std::pair(-size_of(tensors[i].element), i); });

  Json header = {{kMetadata, {{"format", "pt"}}}};
  std::uint64_t offset = 0;
  for (const std::size_t i : order) {
    const TensorHeader& tensor = tensors[i];
    require(static_cast<std::size_t>(tensor.element) < kTypeNames.size(),
            "Octile stores no {} tensor, which '{}' is", name_of(tensor.element), tensor.name);
    invariant(!header.contains(tensor.name), "two tensors share a name");
    const std::uint64_t begin = std::exchange(offset, offset + byte_count(tensor));
    header[tensor.name] = {{"dtype", kTypeNames.at(static_cast<std::size_t>(tensor.element))},
                           {"shape", tensor.extents},
                           {"data_offsets", {begin, offset}}};
  }
  std::string text = to_text(header);
  const std::uint64_t header_bytes = round_up(text.size(), 8);
  text.resize(header_bytes, ' ');

  OutputFile file(path);
  file.write(std::as_bytes(std::span(&header_bytes, 1)));
  file.write(text);
  std::vector<std::byte> bytes;
  for (const std::size_t i : order) {
    bytes.resize(byte_count(tensors[i]));
    fill(i, bytes);
    file.write(bytes);
  }
  file.sync();
}

}  // namespace octile::io
