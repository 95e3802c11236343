#pragma once

#include <string>
#include <vector>

#include "octile/autotune/problem.h"

// A JSON list of problems, which docs/tuning.md describes.
namespace octile {

// An entry with no "arguments" gets those of example_call. Throws InputError.
std::vector<autotune::Call> read_calls(const std::string& file);

// Adds the call unless the file lists its problem. Threads and processes may share the file.
// Trouble with it costs one warning, and a file that holds something else is left as it is.
void record_call(const std::string& file, const autotune::Call& call);

}  // namespace octile
