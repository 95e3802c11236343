#pragma once

#include <optional>
#include <string>
#include <vector>

namespace octile {

// A library opened at run time. It stays loaded, since NVIDIA's keep threads of their own.
class SharedLibrary {
 public:
  // The first of `names` that the loader can open.
  static std::optional<SharedLibrary> open(const std::vector<std::string>& names);

  // Throws InputError if the library lacks the symbol.
  template <class Function>
  void resolve(const char* symbol, Function*& function) const {
    function = reinterpret_cast<Function*>(address_of(symbol));
  }
  // With symbolic links followed.
  [[nodiscard]] std::string path() const;

 private:
  explicit SharedLibrary(void* handle) : handle_(handle) {}
  [[nodiscard]] void* address_of(const char* symbol) const;

  void* handle_;
};

}  // namespace octile
