#include "octile/compiler/ir/splice.h"

#include <gmock/gmock.h>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/ir/parser.h"
#include "tests/support/rejects.h"

namespace octile::ir {
namespace {

ElementFunction function_of(const std::string& body) {
  const std::string head = R"(kernel f warps=4 cluster=1 occupancy=0 {
    scalar a: i32
    input table: f32[?, ?] align=4
    scalar b: i32
    output y: f32[?] align=4
    %0: i32 = argument a
    %1: i32 = argument b
  )";
  return ElementFunction(parse(head + body + "\n}", "f.ir").front());
}

TEST(Splice, EachResultHasTheShapeOfTheArgumentsThatItReads) {
  const ElementFunction f = function_of(R"(%2: f32 = load table[%0, %1]
    %3: f32 = cast %1
    store %2 to y[%0]
    store %3 to y[%0])");
  Builder k("caller");
  const std::vector<Global> inputs = f.declare_inputs(k);
  const auto shapes = [&](Value a, Value b) {
    const std::vector<Value> results = f.splice(k, {a, b}, inputs);
    return std::pair(results.at(0).shape(), results.at(1).shape());
  };
  EXPECT_EQ(shapes(k.row_indices(4), k.column_indices(8)), std::pair(Shape{4, 8}, Shape{1, 8}));
  EXPECT_EQ(shapes(k.column_indices(8), k.constant(0)), std::pair(Shape{1, 8}, Shape{}));
  EXPECT_REJECTS(static_cast<void>(f.splice(k, {k.constant(0)}, inputs)), "is not given 'b'");
  EXPECT_EQ(k.finish().parameters.size(), 1);
}

TEST(Splice, RejectsWhatIsNotOnOneElementByItsLine) {
  for (const char* body : {"%2: i32[1x4] = iota", "%2: i32 = program_id 0", "fence",
                           "%2: f32 = load table[%0, %1] in_bounds"}) {
    EXPECT_REJECTS(function_of(body), "f.ir:8");
  }
}

}  // namespace
}  // namespace octile::ir
