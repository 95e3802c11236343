#pragma once

#include <cstdint>
#include <string>

namespace octile::cli {

enum class HubFiles : std::uint8_t { tokenizer, model };

// A path stays as it is. OWNER/NAME or OWNER/NAME@REVISION, where no folder OWNER exists, becomes
// that model's folder in the cache of `huggingface_hub`.
std::string folder_of(const std::string& name, HubFiles wanted);
inline std::string folder_of_model(const std::string& name) {
  return folder_of(name, HubFiles::model);
}

}  // namespace octile::cli
