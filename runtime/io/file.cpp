#include "octile/runtime/io/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"

namespace octile::io {
namespace {

constexpr std::size_t kMaxPipedBytes = std::size_t{1} << 30;

[[noreturn]] void cannot_read(const std::string& path) {
  const int cause = errno;
  const std::string message = fmt::format("cannot read '{}': {}", path, std::strerror(cause));
  if (cause == ENOENT) throw InputError(message);
  throw UnreadableFile(message);
}

[[noreturn]] void cannot_write(const std::string& path) {
  throw Error(fmt::format("cannot write '{}': {}", path, std::strerror(errno)));
}

std::string drain(const Descriptor& pipe, const std::string& path) {
  std::string contents;
  std::array<char, 1 << 16> chunk{};
  while (const ssize_t count = read(pipe.number(), chunk.data(), chunk.size())) {
    if (count < 0) cannot_read(path);
    contents.append(chunk.data(), count);
    require(contents.size() <= kMaxPipedBytes, "'{}' gives more than {}; save it as a file first",
            path, format_bytes(kMaxPipedBytes));
  }
  return contents;
}

}  // namespace

Descriptor::Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  std::swap(number_, other.number_);
  return *this;
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

MappedFile::MappedFile(std::string path) : path_(std::move(path)) {
  const Descriptor file(open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (!file || fstat(file.number(), &status) != 0) cannot_read(path_);
  require(!S_ISDIR(status.st_mode), "'{}' is a folder, not a file", path_);

  if (!S_ISREG(status.st_mode) || status.st_size == 0) {
    piped_ = drain(file, path_);
    contents_ = piped_;
    return;
  }
  void* memory = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (memory == MAP_FAILED) cannot_read(path_);
  contents_ = {static_cast<const char*>(memory), static_cast<std::size_t>(status.st_size)};
}

MappedFile::~MappedFile() {
  if (contents_.data() != piped_.data()) {
    munmap(const_cast<char*>(contents_.data()), contents_.size());
  }
}

OutputFile::OutputFile(std::string path, Mode mode) : path_(std::move(path)) {
  const int flags = O_WRONLY | O_CREAT | O_CLOEXEC | (mode == Mode::append ? O_APPEND : O_TRUNC);
  descriptor_ = Descriptor(open(path_.c_str(), flags, 0666));
  if (!descriptor_) cannot_write(path_);
}

void OutputFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_.number(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) cannot_write(path_);
    bytes = bytes.subspan(count);
  }
}

void OutputFile::sync() {
  if (fsync(descriptor_.number()) != 0) cannot_write(path_);
}

std::string file_in(std::string_view folder, std::string_view name) {
  return fmt::format("{}{}{}", folder, folder.ends_with('/') ? "" : "/", name);
}

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

void write_file(const std::string& path, std::string_view contents) {
  OutputFile file(path);
  file.write(contents);
  file.sync();
}

void sync_folder(const std::string& path) {
  const Descriptor folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // Some network file systems cannot sync a folder, and say so with EINVAL.
  if (!folder || (fsync(folder.number()) != 0 && errno != EINVAL)) cannot_write(path);
}

}  // namespace octile::io
