#include "octile/ops/gemm/output.h"

#include "octile/compiler/ir/functions.h"
#include "octile/ops/gemm/group_axis.h"

namespace octile::ops::gemm {

using namespace ir;

Output::Output(const Global& c, const GemmProblem& problem) : p_(problem), c_(c) {
  Builder& k = c.builder();
  if (is_fp8(p_.output)) slot_.emplace(k, "c");
  if (p_.transposed_copy) transposed_ = k.output("c_transposed", p_.output, {dynamic, dynamic});
}

Output::Run::Run(const Output& output, Shape chunk) : output_(output) {
  if (output.slot_) to_fp8_.emplace(output.c_.builder(), *output.slot_, chunk.rows);
}

void Output::Run::store(Value tile, const Position& at, schedule::TileWriter& writer) const {
  const Global& c = output_.c_;
  if (to_fp8_) tile = to_fp8_->scale(tile, c.extent(0) - at.row);
  const Index index = in_group(output_.p_.grouped_k, at.group, {at.row, at.column});
  if (output_.p_.accumulate) return writer.add(c, index, tile);
  writer.store(c, index, cast(c.element(), tile));
  if (output_.transposed_) {
    writer.store(*output_.transposed_, {at.column, at.row}, transpose(cast(c.element(), tile)));
  }
}

void Output::Run::finish() const {
  if (to_fp8_) to_fp8_->finish();
}

}  // namespace octile::ops::gemm
