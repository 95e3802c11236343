#include "octile/compiler/ir/parser.h"

#include <fmt/core.h>

#include "octile/autotune/registry.h"
#include "octile/autotune/shorthand.h"
#include "octile/compiler/ir/printer.h"
#include "tests/support/random_kernel.h"
#include "tests/support/rejects.h"

namespace octile::ir {
namespace {

void expect_round_trip(const Kernel& kernel) {
  const std::string text = print(kernel);
  EXPECT_EQ(print(parse(text, "printed.ir").at(0)), text);
}

// `lines` start at line 5.
std::vector<Kernel> parse_body(std::string_view lines) {
  return parse(fmt::format("kernel k warps=4 cluster=1 occupancy=0 {{\n"
                           "  inout x: f32[*] align=4\n"
                           "  %0: i32[1x4] = iota\n"
                           "  %1: f32 = 1.5\n"
                           "{}\n}}\n",
                           lines),
               "k.ir");
}

TEST(Parser, ReadsEveryOpAsItIsPrinted) {
  for (const Target& target : {Target::gpu(80), Target::gpu(90)}) {
    for (const std::string& op : autotune::op_names()) {
      SCOPED_TRACE(op);
      const ops::Plan plan = autotune::expand({op}).list_candidates(target).front().build();
      for (const Kernel& kernel : plan.kernels) expect_round_trip(kernel);
    }
  }
}

TEST(Parser, ReadsRandomKernelsAsTheyArePrinted) {
  for (const int seed : random_kernel_seeds()) {
    expect_round_trip(random_kernel(seed, Target::gpu(90))->k.finish());
  }
}

TEST(Parser, KeepsEveryCharacterOfALabel) {
  Builder k("k");
  k.print("a \"b\" // c:1\\\n\t\x01 \xff é \u200b \U000e0001", k.constant(1));
  expect_round_trip(k.finish());
}

TEST(Parser, ALineComesFromWhereItsCommentSaysOrElseFromTheText) {
  const Region body = parse_body("\n// nothing\nsync // my file.py:12\r\nsync // why").at(0).body;
  EXPECT_EQ(to_string(body.at(2).where), "my file.py:12");
  EXPECT_EQ(to_string(body.at(3).where), "k.ir:8");
}

TEST(Parser, RejectsBadTextByItsLine) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"%2: f32 = add %1, %7", "%7 is not defined"},
      {"%2: f32 = neg %2", "%2 is not defined"},
      {"%1: f32 = 2", "%1 is defined twice"},
      {"%-1: f32 = 2", "%-1 is not from 0 to"},
      {"$0 = %1", "$0 is not defined"},
      {"%2: f64 = 2", "unknown type 'f64'"},
      {"%2: f32[4] = neg %1", "expected a shape like 4x8"},
      {"%2: i32 = 1.5", "expected a number in range, but found '1.5'"},
      {"%2: u32 = -1", "the number -1 is no u32"},
      {"%2: f32 = cube %1", "no operation named 'cube' gives a value"},
      {"%2: i32 = reduce mean %0", "unknown combiner 'mean'"},
      {"store %1 to y[%0]", "'y' is no parameter"},
      {"store %1 x[%0]", "expected 'to', but found 'x'"},
      {"sync now", "expected the end of the line, but found 'now'"},
      {"async_wait", "the line ends too soon"},
      {"print \"a, %1", "the quotes are not closed"},
      {"print \"\\q\", %1", "unknown escape"},
      // A Builder could make none of these.
      {"%2: f32 = add %1", "add takes 2 operands, not 1"},
      {"%2: i32 = neg %1", "neg cannot turn f32 into i32"},
      {"%2: i8 = cast %1", "cast cannot turn f32 into i8"},
      {"%2: f32[2x2] = neg %1", "this gives f32, not f32[2x2]"},
      {"%2: f32[2x2] = 1", "a constant is one number"},
      {"%2: i32[2x2] = iota", "this gives i32[2x1]"},
      {"%2: i32[1x4] = transpose %0", "this gives i32[4x1]"},
      {"%2: i32[1x2] = reduce add %0", "a reduction cannot turn 1x4 into 1x2"},
      {"%2: i64[1x4] = scan %0 along 1", "this gives i32[1x4]"},
      {"%2: f32 = argument x", "'x' is a tensor, not a number"},
      {"%2: f32[1x4] = load x[%0]", "'x' is a pointer, so each access must be in bounds"},
      {"variable $0: i32 = %1", "the variable holds i32"},
  };
  for (const auto& [line, message] : cases) {
    EXPECT_REJECTS(parse_body(line), "k.ir:5: ");
    EXPECT_REJECTS(parse_body(line), message);
  }
  EXPECT_REJECTS(parse("// empty\n", "k.ir"), "k.ir holds no kernel");
  std::string nested;
  for (int depth = 0; depth < 1000; ++depth) nested += "if %1 {\n";
  EXPECT_REJECTS(parse_body("if %1 {"), "the text ends before its last '}'");
  EXPECT_REJECTS(parse_body(nested), "regions nest over 200 deep");
}

}  // namespace
}  // namespace octile::ir
