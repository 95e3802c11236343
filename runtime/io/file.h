#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "octile/compiler/support/error.h"

namespace octile::io {

// A file exists, but the system would not give its bytes, which says nothing about them.
class UnreadableFile : public InputError {
 public:
  using InputError::InputError;
};

// An open file, closed when this goes.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept;
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor();

  explicit operator bool() const { return number_ >= 0; }
  [[nodiscard]] int number() const { return number_; }

 private:
  int number_;
};

// A whole file, read-only. A pipe is read into memory instead. Failures are InputErrors.
class MappedFile {
 public:
  explicit MappedFile(std::string path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string_view text() const { return contents_; }
  [[nodiscard]] std::span<const std::byte> bytes() const {
    return std::as_bytes(std::span(contents_));
  }

 private:
  std::string path_;
  std::string_view contents_;
  std::string piped_;
};

// Unbuffered. Failures, such as a full disk, are Errors that name the file.
class OutputFile {
 public:
  enum class Mode { truncate, append };
  explicit OutputFile(std::string path, Mode mode = Mode::truncate);

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  // Returns once the contents would survive a power cut.
  void sync();

 private:
  std::string path_;
  Descriptor descriptor_;
};

std::string file_in(std::string_view folder, std::string_view name);
bool exists(const std::string& path);

// Returns once the contents would survive a power cut.
void write_file(const std::string& path, std::string_view contents);

// Makes the creations and renames in a folder survive a power cut.
void sync_folder(const std::string& path);

}  // namespace octile::io
