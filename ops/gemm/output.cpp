#include "octile/ops/gemm/output.h"

#include "octile/compiler/ir/functions.h"
#include "octile/ops/gemm/group_axis.h"

namespace octile::ops::gemm {

using namespace ir;

Output::Output(const Global& c, const GemmProblem& problem)
    : p_(problem),
      c_(c),
      quantizer_(c.builder(), "c", p_.output, p_.c_blocks,
                 orientation_of(true, p_.transposed_copy)) {
  if (p_.transposed_copy) {
    transposed_ = c.builder().output("c_transposed", p_.output, {dynamic, dynamic});
  }
}

Output::Run::Run(const Output& output, Shape chunk)
    : output_(output), quantizer_(output.quantizer_.start(chunk, /*amax_by_row=*/true)) {}

void Output::Run::store(Value tile, const Position& at, schedule::TileWriter& writer) const {
  const Global& c = output_.c_;
  const Index index = in_group(output_.p_.grouped_k, at.group, {at.row, at.column});
  if (output_.p_.accumulate) return writer.add(c, index, tile);
  if (output_.takes_amax()) quantizer_.record(tile, c.extent(0) - at.row);
  quantizer_.write(tile, {at.row, at.column}, [&](Value elements, bool is_transposed) {
    if (!is_transposed) return writer.store(c, index, elements);
    writer.store(*output_.transposed_, {at.column, at.row}, transpose(elements));
  });
}

}  // namespace octile::ops::gemm
