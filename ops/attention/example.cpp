#include <bit>

#include "octile/compiler/support/error.h"
#include "octile/ops/attention/attention.h"
#include "octile/ops/tensor_layout.h"

namespace octile::ops {
namespace {

template <class P>
Example<P> attention_example(const P& p) {
  require(p.group > 0 && p.heads % p.group == 0, "{} heads do not form groups of {}", p.heads,
          p.group);
  P bucketed = p;
  bucketed.batch = static_cast<int>(std::bit_ceil(static_cast<unsigned>(p.batch)));
  bucketed.length = token_bucket(p.length);
  const auto sizes = [p](const ir::Parameter& tensor) -> Extents {
    if (tensor.name == "v_transposed") return {p.batch, p.heads / p.group, p.head_size, p.length};
    const bool is_shared = tensor.name.ends_with('k') || tensor.name.ends_with('v');
    return {p.batch, is_shared ? p.heads / p.group : p.heads, p.length, p.head_size};
  };
  return {bucketed, sizes};
}

}  // namespace

Example<AttentionForward> example(const AttentionForward& p) { return attention_example(p); }
Example<AttentionBackward> example(const AttentionBackward& p) { return attention_example(p); }

ExampleData example_data(const AttentionShape&, std::string_view name, const TensorLookup& tensor) {
  if (name != "lengths") return {};
  const auto length = static_cast<std::int32_t>(tensor("q").extents[2]);
  return {std::vector(static_cast<std::size_t>(element_count(tensor(name))), length)};
}

}  // namespace octile::ops
