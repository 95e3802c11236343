// A mask of one's own in Octile's attention kernels: tokens attend only within their document.
#include <fmt/ranges.h>

#include "octile/runtime/device/open.h"
#include "octile/runtime/functional/attention.h"
#include "octile/runtime/memory/runtime.h"

using namespace octile;

// `begins` and `ends` say, for each token, where its document does.
ops::AttentionMask same_document() {
  const auto define = [](ir::Builder& k) {
    const ir::Global begins = k.input("begins", i32, {ir::dynamic});
    const ir::Global ends = k.input("ends", i32, {ir::dynamic});
    const auto document_of = [=](const ops::attention::Sequence&, ir::Value token) {
      return ops::attention::Interval{begins.load({token}, token.shape()),
                                      ends.load({token}, token.shape())};
    };
    return ops::attention::Mask{.keys = document_of, .queries = document_of};
  };
  return {"same_document", define};
}

int main() {
  const Runtime runtime(open_device());
  const Context& context = runtime.context();
  const Tensor begins = context.empty(i32, {6}), ends = context.empty(i32, {6});
  context.write(begins, std::vector{0, 0, 0, 3, 3, 5});
  context.write(ends, std::vector{3, 3, 3, 5, 5, 6});
  // With queries of zero, a token gets the mean of the values that it sees: here, of their indices.
  const Tensor qkv = context.zeros(bf16, {6, 3 * 8});
  context.write(qkv.slice(1, 2 * 8, 1), std::vector<float>{0, 1, 2, 3, 4, 5});

  const AttentionOptions options{.mask = same_document(),
                                 .arguments = {{"begins", begins}, {"ends", ends}}};
  const Tensor y = causal_attention(context, qkv, {1, 6}, /*heads=*/1, {}, options).output;
  fmt::print("{}\n", fmt::join(context.read_floats(y.slice(1, 0, 1)), " "));  // 0 0.5 1 3 3.5 5
}
