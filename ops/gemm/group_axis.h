#pragma once

#include "octile/compiler/ir/builder.h"

// For tensors that have a leading axis only in a grouped product.
namespace octile::ops::gemm {

// `at`, behind a group's index if the tensor has that axis.
inline ir::Index in_group(bool has_axis, ir::Value group, ir::Index at) {
  if (has_axis) at.insert(at.begin(), group);
  return at;
}

// `rank` dynamic extents, behind the groups' if `has_axis`.
inline ir::Builder::Extents with_groups(bool has_axis, int rank) {
  ir::Builder::Extents extents(rank + static_cast<int>(has_axis), ir::dynamic);
  return extents;
}

}  // namespace octile::ops::gemm
