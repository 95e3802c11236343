#include "octile/ops/epilogue/rope.h"

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"
#include "octile/ops/attention/attention.h"
#include "octile/ops/epilogue/built_in.h"
#include "octile/ops/rotary.h"

namespace octile::ops::built_in {
namespace {

using namespace ir;
using enum SideOperand::Kind;

std::string_view stem(bool inverse) { return inverse ? "inverse_rope_" : "rope_"; }

}  // namespace

Step rope(Pairing pairs, bool inverse) {
  std::string name = fmt::format("{}{}", stem(inverse), pairs.period);
  if (pairs.unpaired() != 0) name += fmt::format("_{}", pairs.distance);
  // The angles do not depend on the head, so the heads of a tile share their sines.
  const auto rotate = [inverse](const Tiles& x, const StepSite& site) {
    const Value positions = site.input("positions");
    const Rotation rotation = Rotation(inverse ? -positions : positions, site.input("frequencies"))
                                  .scaled(site.input("rope_scale"));
    const Value rotates = site.columns() < cast(i32, site.input("rope_columns"));
    return Tiles{select(rotates, rotation.apply(x[0], -x[1]), x[0]),
                 select(rotates, rotation.apply(x[1], x[0]), x[1])};
  };
  return built_in_step({.name = std::move(name),
                        .inputs = {{"positions", per_row},
                                   {"frequencies", per_pair},
                                   {"rope_scale", scalar},
                                   {"rope_columns", scalar}},
                        .takes = 2,
                        .gives = 2,
                        .keeps_zero = true,
                        .instructions = 5,
                        .pairs = pairs},
                       rotate);
}

std::optional<Step> rope_named(std::string_view name) {
  const bool inverse = name.starts_with(stem(true));
  if (!name.starts_with(stem(inverse))) return {};
  name.remove_prefix(stem(inverse).size());
  const auto number = [](std::string_view what, std::string_view text) {
    return static_cast<int>(parse_integer(what, text, 1, kLargestHead));
  };
  const std::size_t end = name.find('_');
  const int head_size = number("RoPE's head size", name.substr(0, end));
  const int pairs = end == name.npos ? 0 : number("RoPE's pairs", name.substr(end + 1));
  return rope({head_size, rope_pairs(head_size, pairs, 1)}, inverse);
}

}  // namespace octile::ops::built_in
