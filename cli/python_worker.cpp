#include "cli/python_worker.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "octile/compiler/support/error.h"

namespace octile::cli {
namespace {

namespace fs = std::filesystem;

// The working folder is left off the path, since a user's files must not stand in for modules.
constexpr const char* kProgram = R"(
import sys
sys.path[:] = filter(None, sys.argv[1:] + sys.path)
try:
    from octile._data.worker import serve
except ImportError:
    print('{"missing": "octile"}')
else:
    serve()
)";

fs::path own_folder() { return fs::read_symlink("/proc/self/exe").parent_path(); }

// That of the build or the wheel that this command is part of, or else none.
std::string package_folder() {
  for (const fs::path& folder : {own_folder() / "python-source", own_folder() / "../.."}) {
    if (io::exists(folder / "octile/_data")) return folder;
  }
  return "";
}

std::string choose_python() {
  const char* chosen = std::getenv("OCTILE_PYTHON");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  const fs::path installed = own_folder() / "data-extra/bin/python";
  return io::exists(installed) ? installed.string() : "python3";
}

}  // namespace

PythonWorker::PythonWorker(std::string purpose)
    : purpose_(std::move(purpose)), python_(choose_python()) {
  // A socket, unlike a pipe, can be written to with no SIGPIPE.
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw Error(fmt::format("cannot start Python: {}", std::strerror(errno)));
  }
  socket_ = io::Descriptor(ends[0]);
  const io::Descriptor theirs(ends[1]);

  std::string flag = "-c", program = kProgram, package = package_folder();
  std::array<char*, 5> arguments = {python_.data(), flag.data(), program.data(), package.data()};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, theirs.number(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, theirs.number(), STDOUT_FILENO);
  const int error =
      posix_spawnp(&process_, python_.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) reject_without_extra(fmt::format("cannot be run ({})", std::strerror(error)));
}

PythonWorker::~PythonWorker() {
  socket_ = io::Descriptor();
  waitpid(process_, nullptr, 0);
}

Json PythonWorker::call(const std::string& function, const Json& arguments) {
  send_line(io::to_text({{"function", function}, {"arguments", arguments}}) + "\n");
  std::optional<ProgressBar> bar;
  for (Json reply = receive();; reply = receive()) {
    if (reply.contains("result")) return reply["result"];
    if (reply.contains("error")) reject("{}", reply["error"].get<std::string>());
    if (reply.contains("failure")) throw Error(reply["failure"].get<std::string>());
    if (reply.contains("missing")) reject_without_extra("lacks " + reply["missing"].dump());
    if (!bar) bar.emplace(reply.at("label"), reply.at("total"));
    bar->update(reply.at("done"));
  }
}

// If the worker has gone, its last reply says why.
void PythonWorker::send_line(const std::string& line) const {
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t count = send(socket_.number(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return;
    rest.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

Json PythonWorker::receive() {
  std::array<char, 1 << 12> buffer{};
  while (received_.find('\n') == std::string::npos) {
    const ssize_t count = read(socket_.number(), buffer.data(), buffer.size());
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) throw Error(fmt::format("{} failed, since '{}' stopped", purpose_, python_));
    received_.append(buffer.data(), count);
  }
  const std::string line = received_.substr(0, received_.find('\n') + 1);
  received_.erase(0, line.size());
  return io::parse_json(line, fmt::format("the output of '{}'", python_));
}

void PythonWorker::reject_without_extra(const std::string& cause) const {
  reject(
      "{} needs Octile's data extra, and '{}' {}; use scripts/run, or pip install '.[data]' in "
      "Octile's source, or set OCTILE_PYTHON to a Python that has it",
      purpose_, python_, cause);
}

}  // namespace octile::cli
