// The only file that includes CLI11, which is slow to compile.
#include "cli/command.h"

#include <fmt/format.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"
#include "octile/runtime/device/out_of_memory.h"

namespace octile::cli {
namespace {

void declare_common(Flags& flags, CommonFlags& common) {
  flags.text("--device", "auto|cpu|cuda[:N]", common.device, "Where to run");
  flags.text("--arch", "sm_XX", common.arch, "Compile for this architecture, not the GPU's own");
  flags.toggle("--json", common.json, "Print JSON Lines; the last line is the summary");
}

[[noreturn]] void reject_extra(const CLI::App& app, const std::string& extra) {
  std::vector<std::string> known;
  if (extra.starts_with('-')) {
    for (const CLI::Option* option : app.get_options()) {
      for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
    }
    reject_unknown("flag", extra.substr(0, extra.find('=')), known);
  }
  for (const CLI::App* command : app.get_subcommands({})) known.push_back(command->get_name());
  if (!known.empty()) reject_unknown("command", extra, known);
  reject("unexpected argument '{}'; see 'octile {} --help'", extra, app.get_name());
}

}  // namespace

void Flags::toggle(const std::string& name, bool& to, const std::string& help) {
  app_->add_flag_callback(name, [&to] { to = true; }, help);
}

void Flags::text(const std::string& name, const std::string& value, std::string& to,
                 const std::string& help) {
  custom(name, value, false, [&to](const std::string& given) { to = given; }, help);
}

void Flags::path(const std::string& name, const std::string& value, std::string& to,
                 const std::string& help) {
  const auto take = [name, &to](const std::string& given) {
    require(!given.empty(), "{} is empty; give a path, or leave the flag out", name);
    to = given;
  };
  custom(name, value, false, take, help);
}

void Flags::texts(const std::string& name, const std::string& value, std::vector<std::string>& to,
                  const std::string& help) {
  custom(name, value, true, [&to](const std::string& given) { to.push_back(given); }, help);
}

void Flags::choice(const std::string& name, const std::vector<std::string>& choices,
                   std::string& to, const std::string& help) {
  const auto take = [=, &to](const std::string& given) {
    to = choices[index_of_choice(name, given, choices)];
  };
  custom(name, fmt::format("{}", fmt::join(choices, "|")), false, take, help);
}

void Flags::integer(const std::string& name, std::int64_t least, std::int64_t most,
                    std::int64_t& to, const std::string& help) {
  const auto take = [=, &to](const std::string& given) {
    to = parse_integer(name, given, least, most);
  };
  custom(name, "N", false, take, help);
}

void Flags::real(const std::string& name, double least, double most, double& to,
                 const std::string& help) {
  const auto take = [=, &to](const std::string& given) {
    to = parse_real(name, given, least, most);
  };
  custom(name, "X", false, take, help);
}

void Flags::custom(const std::string& name, const std::string& value, bool several,
                   const std::function<void(const std::string&)>& take, const std::string& help) {
  if (value.empty()) {
    // A preset or a config file may have switched it on. Help does not list the negations.
    app_->add_flag_callback(name, [take] { take("true"); }, help)->trigger_on_parse();
    app_->add_flag_callback("--no-" + name.substr(2), [take] { take("false"); })
        ->trigger_on_parse()
        ->group("");
    return;
  }
  const auto take_all = [take](const CLI::results_t& values) {
    for (const std::string& given : values) take(given);
    return true;
  };
  CLI::Option* option = app_->add_option(name, take_all, help)->type_name(value);
  if (several) {
    option->expected(1, -1)->allow_extra_args()->take_all();
  } else {
    option->take_last();
  }
}

void dispatch(const std::vector<CommandEntry>& commands, int argc, char** argv) {
  CLI::App app("Trains transformers in FP8, with kernels that it compiles as it runs.", "octile");
  app.set_version_flag("--version", "octile " OCTILE_VERSION);
  app.allow_extras()->require_subcommand(0, 1);
  app.get_formatter()->column_width(38);

  CommonFlags common;
  std::vector<std::unique_ptr<Command>> instances;
  for (const CommandEntry& entry : commands) {
    Flags flags(*app.add_subcommand(entry.name, entry.summary));
    instances.emplace_back(entry.create())->declare(flags);
    declare_common(flags, common);
  }

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return;
  } catch (const CLI::ParseError& error) {
    reject("{}", error.what());
  }
  if (app.remaining_size() != 0) reject_extra(app, app.remaining().front());

  for (std::size_t i = 0; i < commands.size(); ++i) {
    const CLI::App& chosen = *app.get_subcommand(commands[i].name);
    if (!chosen.parsed()) continue;
    if (chosen.remaining_size() != 0) reject_extra(chosen, chosen.remaining().front());
    with_memory_remedy(commands[i].memory_remedy, [&] { instances[i]->run(common); });
    return;
  }
  reject("no command was given; 'octile --help' lists them");
}

}  // namespace octile::cli
