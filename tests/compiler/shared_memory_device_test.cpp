// Shared buffers, asynchronous copies and `mma` in one logical thread, against host loops.
#include "octile/compiler/nvptx/compile.h"
#include "tests/compiler/plain_kernels.h"

namespace octile::ir {
namespace {

// Without a GPU, the kernel must at least lower.
void run_and_lower(Trial& trial, const Context& context) {
  trial.run(context);
  if (!context.device().info().is_gpu())
    EXPECT_NO_THROW(nvptx::compile(trial.kernel(), Target::gpu(90)));
}

TEST_P(PlainKernels, SharedBuffersKeepTheirElements) {
  for (const DType type : {e4m3, bf16, f32}) {
    Trial trial(warps_);
    Builder& k = trial.k;
    const Array x = exact_values(type, shape_, 1);
    const Array y = exact_values(type, shape_.transposed(), 2);
    const Array source = exact_values(type, {rows_, columns_ * 2 / 3 + 1}, 3);
    const Shared buffer = k.shared("buffer", {type, shape_}, 3);
    const SharedTile middle = buffer[trial.scalar(i32, 1)];
    buffer[0].store(trial.tile(x));
    middle.transposed().store(trial.tile(y));
    k.async_load(trial.input(source), {-1, 0}, buffer[2]);
    k.async_commit();
    k.async_wait(0);
    k.sync();

    trial.expect(labelled("plain", type), buffer[0].load(), x);
    trial.expect(labelled("transposed load", type), buffer[0].transposed().load(),
                 [&](int r, int c) { return x(c, r); });
    trial.expect(labelled("transposed store", type), middle.load(),
                 [&](int r, int c) { return y(c, r); });
    trial.expect(labelled("clipped copy", type), buffer[2].load(), [&](int r, int c) {
      return r > 0 && c < source.shape().columns ? source(r - 1, c) : 0;
    });
    run_and_lower(trial, context());
  }
}

using SharedMemory = DeviceTest;

// Rows of 32, 64 and 128 bytes take each swizzle, and the others several panels.
TEST_F(SharedMemory, ViewsAddressEverySwizzle) {
  for (const int columns : {16, 32, 64, 96, 256}) {
    Trial trial(4);
    const Array x = exact_values(bf16, {40, columns}, 4);
    const Array patch = exact_values(bf16, {11, 8}, 5);
    const SharedTile whole = trial.k.shared("buffer", {bf16, x.shape()})[0];
    whole.store(trial.tile(x));
    trial.k.sync();
    const int left = columns - 8;
    whole.rows(trial.scalar(i32, 3) * 8, 11)
        .columns(trial.scalar(i32, left / 8) * 8, 8)
        .store(trial.tile(patch));
    trial.k.sync();

    const Array patched(bf16, x.shape(), [&](int r, int c) {
      return r >= 24 && r < 35 && c >= left ? patch(r - 24, c - left) : x(r, c);
    });
    trial.expect("whole", whole.load(), patched);
    trial.expect("corner", whole.rows(16, 23).columns(columns - 16, 13).transposed().load(),
                 [&](int r, int c) { return patched(16 + c, columns - 16 + r); });
    run_and_lower(trial, context());
  }
}

struct Product {
  DType type;
  int m, n, k, warps;
};

// Every way in which an operand may be stored.
TEST_F(SharedMemory, FeedsMmaInEveryOrientation) {
  for (const Product& p : {Product{bf16, 64, 64, 64, 4},
                           {f16, 128, 128, 32, 4},
                           {bf16, 64, 24, 48, 4},
                           {bf16, 128, 32, 16, 8},
                           {f16, 16, 8, 8, 1},
                           {f32, 64, 16, 5, 4},
                           {e4m3, 64, 40, 256, 4},
                           {e5m2, 32, 16, 32, 1}}) {
    SCOPED_TRACE(fmt::format("{} {}x{}x{}", name_of(p.type), p.m, p.n, p.k));
    Trial trial(p.warps);
    Builder& k = trial.k;
    const Array a = random_integers(p.type, {p.m, p.k}, -2, 2, 6);
    const Array b = random_integers(p.type, {p.k, p.n}, -2, 2, 7);
    const Array twice(f32, {p.m, p.n}, [&](int r, int c) {
      Number total = 0;
      for (int i = 0; i < p.k; ++i) total += 2 * a(r, i) * b(i, c);
      return total;
    });
    const auto staged = [&](const char* name, const Array& contents, bool flipped) {
      const Shape stored = flipped ? contents.shape().transposed() : contents.shape();
      const SharedTile buffer = k.shared(name, {p.type, stored})[0];
      const SharedTile view = flipped ? buffer.transposed() : buffer;
      view.store(trial.tile(contents));
      return view;
    };
    const SharedTile plain_a = staged("a", a, false), flipped_a = staged("flipped_a", a, true);
    const SharedTile plain_b = staged("b", b, false), flipped_b = staged("flipped_b", b, true);
    k.fence_async();
    k.sync();

    const auto expect = [&](const char* name, const auto& left, const SharedTile& right) {
      const Variable sum = k.undefined_variable({f32, {p.m, p.n}});
      for (const bool accumulate : {false, true}) k.mma(sum, left, right, accumulate);
      k.mma_wait(0);
      trial.expect(name, sum.get(), twice);
    };
    expect("terms along the rows", plain_a, flipped_b);
    expect("a in registers", trial.tile(a), flipped_b);
    if (!is_fp8(p.type)) expect("terms down the columns", flipped_a, plain_b);
    run_and_lower(trial, context());
  }
}

}  // namespace
}  // namespace octile::ir
