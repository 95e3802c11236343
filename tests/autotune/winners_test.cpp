#include <gmock/gmock.h>

#include <sstream>

#include "octile/autotune/embedded.h"
#include "octile/autotune/registry.h"

namespace octile::autotune {
namespace {

AnyProblem parse_problem(const std::string& name) {
  std::istringstream words(name);
  std::string op;
  words >> op;
  FieldSettings fields;
  for (std::string key, value; std::getline(words >> std::ws, key, '=') >> value;) {
    fields.emplace_back(key, value);
  }
  return make_problem(op, fields);
}

// A row whose problem or candidate has been renamed is passed over in silence, and costs speed.
TEST(ShippedWinners, AreAllStillOffered) {
  std::istringstream table{std::string(shipped_winners())};
  int rows = 0;
  for (std::string arch; table >> arch; ++rows) {
    Target target = Target::parse(arch);
    std::string name, winner;
    std::getline(table >> target.multiprocessors >> std::ws, name, '\t') >> winner;
    const AnyProblem problem = parse_problem(name);
    EXPECT_EQ(problem.name(), name);
    EXPECT_TRUE(std::ranges::count(problem.list_candidates(target), winner, &ops::Candidate::name))
        << "not offered: " << name << '\t' << winner;
  }
  EXPECT_GT(rows, 0);
}

}  // namespace
}  // namespace octile::autotune
