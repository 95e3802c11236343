#pragma once

#include "octile/compiler/nvptx/access.h"
#include "octile/compiler/nvptx/hazards.h"
#include "octile/compiler/nvptx/shared_memory.h"
#include "octile/compiler/nvptx/values.h"

namespace octile::nvptx {

// A load or a store through a tile of offsets from a pointer. It moves the longest vectors that
// the offsets, the mask and the layout allow, and computes an address and a mask for each alone.
class PointerAccess {
 public:
  PointerAccess(const Threads& threads, Values& values, const ir::Access& access, Reg pointer);

  Tile load(const LayoutPointer& layout);
  void store(const Tile& tile);
  void add(const Tile& tile);  // see ir::adds_vectors
  void copy_to(const Window& window);
  // Before a loop of such copies: computes the costly parts of their addresses that are known.
  void hoist(ir::Shape shape);

  // The value's `own` layout, which may be null, if stores from that coalesce.
  [[nodiscard]] LayoutPointer layout_to_store(ir::Shape shape, const LayoutPointer& own) const;
  // Known where the access covers one stretch of memory.
  [[nodiscard]] std::optional<Owners> owners(const RegisterLayout& layout) const;

 private:
  struct Vector {
    std::vector<int> registers;
    Address address;
    Reg is_wanted;
  };

  std::vector<Vector> vectors(const LayoutPointer& layout);
  // Within a run of this shape, a term's elements differ by a constant.
  [[nodiscard]] ir::Shape run_of(ir::ValueId term, int vector) const;
  [[nodiscard]] int vector_length(ir::Shape shape) const;
  void collect_terms(ir::ValueId id, std::vector<ir::ValueId>& terms) const;

  const Threads& threads_;
  Values& values_;
  const ir::Access& access_;
  Reg pointer_;
  DType element_;
  int axis_;  // along which the vectors lie
};

}  // namespace octile::nvptx
