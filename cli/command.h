#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace octile::cli {

// Declares a command's flags. A name without dashes is a positional argument. `value` is what the
// help shows after the name, as in "--steps N". A variable keeps its value if its flag is absent.
class Flags {
 public:
  explicit Flags(CLI::App& app) : app_(&app) {}

  void toggle(const std::string& name, bool& to, const std::string& help);
  void text(const std::string& name, const std::string& value, std::string& to,
            const std::string& help);
  // Rejects an empty one, which an unset shell variable gives, and which would read as no flag.
  void path(const std::string& name, const std::string& value, std::string& to,
            const std::string& help);
  // Takes several values, and may be repeated.
  void texts(const std::string& name, const std::string& value, std::vector<std::string>& to,
             const std::string& help);
  void choice(const std::string& name, const std::vector<std::string>& choices, std::string& to,
              const std::string& help);
  void integer(const std::string& name, std::int64_t least, std::int64_t most, std::int64_t& to,
               const std::string& help);
  void real(const std::string& name, double least, double most, double& to,
            const std::string& help);
  // For values that the library parses: `take` is called with each. With no `value`, the flag is
  // a switch that stands for "true".
  void custom(const std::string& name, const std::string& value, bool several,
              const std::function<void(const std::string&)>& take, const std::string& help);

 private:
  CLI::App* app_;
};

// The flags that every command takes.
struct CommonFlags {
  std::string device = "auto";  // auto, cpu, cuda or cuda:N
  std::string arch;             // empty unless given
  bool json = false;
};

// One subcommand. It fails by throwing: InputError gives exit status 2, anything else 1.
class Command {
 public:
  virtual ~Command() = default;

  virtual void declare(Flags& flags) = 0;
  virtual void run(const CommonFlags& common) = 0;
};

struct CommandEntry {
  std::string name, summary;
  std::unique_ptr<Command> (*create)();
  std::string memory_remedy = "give --device cpu";  // for when the device runs out
};

// Runs the command that the arguments choose, or prints the help that they ask for.
void dispatch(const std::vector<CommandEntry>& commands, int argc, char** argv);

}  // namespace octile::cli
