#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "bench/step.h"

// A step's profile as text, JSON and HTML.
namespace octile::bench {

// The table of a profile: its rows, then each op's total.
std::vector<std::string> profile_lines(const StepResults& step);
Json profile_json(const StepResults& step);  // an array of its rows, each with its `uses`
std::string html_report(const StepResults& step, std::string_view headline);

}  // namespace octile::bench
