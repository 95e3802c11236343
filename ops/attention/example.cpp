#include <bit>
#include <cmath>

#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/attention/attention.h"
#include "octile/ops/attention/block_lists.h"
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
    if (tensor.name.starts_with("cu_seqlens")) return {p.batch + 1};
    if (tensor.name.starts_with("spans")) return {2, p.batch};
    if (tensor.name.ends_with("_blocks")) {
      const int blocks = ceil_div(p.length, kListedBlock);
      return {1, blocks, attention::BlockList::kHeader + blocks};
    }
    if (tensor.name == "v_transposed") return {p.batch, p.heads / p.group, p.head_size, p.length};
    const bool is_shared = tensor.name.ends_with('k') || tensor.name.ends_with('v');
    return {p.packed ? 1 : p.batch, is_shared ? p.heads / p.group : p.heads, p.length, p.head_size};
  };
  return {bucketed, sizes};
}

// Documents are of very unequal lengths: here the nth is 1/n as long as the first.
std::vector<std::int32_t> typical_starts(std::size_t count, std::int64_t tokens) {
  std::vector<double> sums(count);
  for (std::size_t i = 1; i < count; ++i) sums[i] = sums[i - 1] + 1.0 / i;
  std::vector<std::int32_t> starts(count);
  for (std::size_t i = 1; i < count; ++i) starts[i] = std::lround(tokens * (sums[i] / sums.back()));
  return starts;
}

// Each list has every block, and only its first is partial. All are if a score function might give
// no number for what the mask hides.
std::vector<std::int32_t> typical_lists(const AttentionShape& p, const ir::TensorView& table) {
  const auto blocks = static_cast<std::int32_t>(table.extents[2]) - attention::BlockList::kHeader;
  std::vector<std::int32_t> lists;
  for (std::int64_t list = 0; list < table.extents[0] * table.extents[1]; ++list) {
    lists.insert(lists.end(), {blocks, p.score ? blocks : 1});
    for (std::int32_t block = 0; block < blocks; ++block) lists.push_back(block);
  }
  return lists;
}

}  // namespace

Example<AttentionForward> example(const AttentionForward& p) { return attention_example(p); }
Example<AttentionBackward> example(const AttentionBackward& p) { return attention_example(p); }

ExampleData example_data(const AttentionShape& p, std::string_view name,
                         const TensorLookup& tensor) {
  const auto count = [&] { return static_cast<std::size_t>(element_count(tensor(name))); };
  const auto rows = [&] {
    return static_cast<std::int32_t>(tensor(name.ends_with('q') ? "q" : "k").extents[2]);
  };
  if (name == "key_blocks" || name == "query_blocks") return {typical_lists(p, tensor(name))};
  if (name == "lengths") return {std::vector(count(), rows())};
  if (name == "cu_seqlens_q" || name == "cu_seqlens_k") return {typical_starts(count(), rows())};
  if (name != "spans_q" && name != "spans_k") return {};
  std::vector<std::int32_t> spans(count() / 2, 0);
  spans.resize(count(), rows());
  return {spans};
}

}  // namespace octile::ops
