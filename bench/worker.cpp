#include "bench/worker.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "octile/compiler/support/error.h"

namespace octile::bench {
namespace {

[[noreturn]] void serve(int pipe, const std::function<void(const Worker::Send&)>& work) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  work([pipe](const Json& message) {
    dprintf(pipe, "%s\n", message.dump(-1, ' ', false, Json::error_handler_t::replace).c_str());
  });
  _exit(0);  // the parent's objects are not ours to destroy
}

}  // namespace

Worker::Worker(const std::function<void(const Send&)>& work) {
  std::fflush(nullptr);
  std::array<int, 2> ends{};
  if (::pipe(ends.data()) != 0) throw Error("cannot open a pipe to the benchmark's worker");
  process_ = fork();
  if (process_ == 0) serve(ends[1], work);
  close(ends[1]);
  pipe_ = ends[0];
  if (process_ > 0) return;
  close(pipe_);
  throw Error("cannot start the benchmark's worker process");
}

Worker::~Worker() {
  kill(process_, SIGKILL);
  waitpid(process_, nullptr, 0);
  close(pipe_);
}

Json Worker::receive(std::optional<std::chrono::seconds> patience) {
  std::size_t end = 0;
  while ((end = received_.find('\n')) == std::string::npos) {
    pollfd wanted{.fd = pipe_, .events = POLLIN};
    timed_out_ = poll(&wanted, 1, patience ? static_cast<int>(patience->count() * 1000) : -1) == 0;
    std::array<char, 4096> buffer{};
    const ssize_t count = timed_out_ ? 0 : read(pipe_, buffer.data(), buffer.size());
    if (count <= 0) return nullptr;
    received_.append(buffer.data(), count);
  }
  Json message = Json::parse(received_.substr(0, end));
  received_.erase(0, end + 1);
  return message;
}

}  // namespace octile::bench
