#pragma once

#include "cli/command.h"

// Each is defined in the file of its name.
namespace octile::cli {

std::unique_ptr<Command> make_bench();
std::unique_ptr<Command> make_cache();
std::unique_ptr<Command> make_compile();
std::unique_ptr<Command> make_convert();
std::unique_ptr<Command> make_eval();
std::unique_ptr<Command> make_generate();
std::unique_ptr<Command> make_info();
std::unique_ptr<Command> make_prepare();
std::unique_ptr<Command> make_train();
std::unique_ptr<Command> make_warmup();

}  // namespace octile::cli
