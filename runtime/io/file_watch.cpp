#include "octile/runtime/io/file_watch.h"

#include <sys/mman.h>

#include <csignal>
#include <filesystem>

#include "octile/compiler/support/error.h"
#include "octile/compiler/support/notice.h"

namespace octile::io {
namespace {

constexpr std::chrono::milliseconds kBetweenLooks(10);

// While one of these lives, a SIGBUS in the mapping turns it into zeros, and raises the flag.
class BusErrorTrap {
 public:
  BusErrorTrap(std::string_view mapping, std::atomic<bool>& flag) : mapping_(mapping), flag_(flag) {
    [[maybe_unused]] static const int kInstalled = install();
    current = this;
  }
  BusErrorTrap(const BusErrorTrap&) = delete;
  BusErrorTrap& operator=(const BusErrorTrap&) = delete;
  ~BusErrorTrap() { current = nullptr; }

 private:
  static int install() {
    struct sigaction action{};
    action.sa_sigaction = handle;
    action.sa_flags = SA_SIGINFO;
    return sigaction(SIGBUS, &action, &previous);
  }

  static void handle(int signal, siginfo_t* info, void* /*context*/) {
    if (current != nullptr && current->absorb(static_cast<const char*>(info->si_addr))) return;
    sigaction(signal, &previous, nullptr);
    raise(signal);
  }

  bool absorb(const char* address) const {
    if (address < mapping_.data() || address >= mapping_.data() + mapping_.size()) return false;
    flag_ = true;
    return mmap(const_cast<char*>(mapping_.data()), mapping_.size(), PROT_READ,
                MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
  }

  static inline thread_local const BusErrorTrap* current = nullptr;
  static inline struct sigaction previous{};
  std::string_view mapping_;
  std::atomic<bool>& flag_;
};

}  // namespace

FileWatch::FileWatch(const MappedFile& file)
    : file_(file), absolute_path_(std::filesystem::absolute(file.path())) {
  stat(absolute_path_.c_str(), &opened_);
}

void FileWatch::read(const std::function<void()>& work) const {
  const BusErrorTrap trap(file_.text(), is_cut_short_);
  work();
  if (const Clock::time_point now = Clock::now(); now >= next_look_.load()) {
    next_look_ = now + kBetweenLooks;
    look_for_changes();
  }
  require(!is_cut_short_, "'{}' was cut short while in use, or can no longer be read",
          file_.path());
}

// By name, since a corpus may have more files than a process may keep open.
void FileWatch::look_for_changes() const {
  struct stat now{};
  if (!S_ISREG(opened_.st_mode) || stat(absolute_path_.c_str(), &now) != 0) return;
  if (now.st_dev != opened_.st_dev || now.st_ino != opened_.st_ino) return;
  if (now.st_size < opened_.st_size) {
    is_cut_short_ = true;
    return;
  }
  const bool is_same = now.st_mtim.tv_sec == opened_.st_mtim.tv_sec &&
                       now.st_mtim.tv_nsec == opened_.st_mtim.tv_nsec;
  if (is_same || has_changed_.exchange(true)) return;
  print_notice(
      fmt::format("'{}' has changed while in use, and is read as it is now", file_.path()));
}

}  // namespace octile::io
