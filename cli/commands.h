#pragma once

#include "cli/command.h"

// Each is defined in the file of its name.
namespace octile::cli {}  // namespace octile::cli
