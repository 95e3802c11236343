#pragma once

#include "cli/command.h"

// Each is defined in the file of its name.
namespace octile::cli {

std::unique_ptr<Command> make_generate();
std::unique_ptr<Command> make_train();

}  // namespace octile::cli
