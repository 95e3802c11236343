// Attention's masks, score functions and layouts, through both passes on every schedule.
#include <cmath>
#include <map>

#include "octile/compiler/ir/functions.h"
#include "octile/ops/attention/attention.h"
#include "tests/ops/fp8_fixture.h"
#include "tests/support/rejects.h"

namespace octile {
namespace {

using ops::AttentionShape;
using ops::attention::Interval;
using ops::attention::Mask;
using ops::attention::Score;
using ops::attention::Sequence;
using ops::attention::Site;

struct Rows {
  int begin, end;
};

struct Form {
  AttentionShape shape;
  std::vector<Rows> queries,
      keys;          // of each sequence, if not all; the keys' default to the queries'
  int key_rows = 0;  // if not `shape.length`
  // What the shape's mask and score function do, on the host.
  std::function<bool(int head, int query, int key)> keeps;
  std::function<double(double score, int head, int query, int key)> score;
  std::vector<std::int32_t> side;  // the tensor of that name
};

// The definitions, in FP64. Whatever belongs to no sequence is NaN or infinite in the inputs.
class Reference {
 public:
  explicit Reference(Form given) : form(std::move(given)), p(form.shape) {
    if (form.key_rows == 0) form.key_rows = p.length;
    if (form.queries.empty()) {
      form.queries.assign(p.batch, {0, p.length});
      if (form.keys.empty()) form.keys.assign(p.batch, {0, form.key_rows});
    }
    if (form.keys.empty()) form.keys = form.queries;
    q = input(form.queries, p.heads, p.length, 1), d_o = input(form.queries, p.heads, p.length, 2);
    k = input(form.keys, p.heads / p.group, form.key_rows, 3);
    v = input(form.keys, p.heads / p.group, form.key_rows, 4);
    o.resize(q.size()), d_q.resize(q.size()), d_k.resize(k.size()), d_v.resize(k.size());
    for (std::size_t s = 0; s < form.queries.size(); ++s) {
      for (int head = 0; head < p.heads; ++head) {
        for (int i = 0; i < form.queries[s].end - form.queries[s].begin; ++i) attend(s, head, i);
      }
    }
  }

  Form form;
  const AttentionShape& p;
  std::vector<float> q, k, v, d_o;
  std::vector<double> o, d_q, d_k, d_v;

 private:
  [[nodiscard]] std::size_t offset(std::size_t s, int heads, int head, int rows, int row) const {
    return (((p.packed ? 0 : s) * heads + head) * rows + row) * p.head_size;
  }

  [[nodiscard]] std::vector<float> input(const std::vector<Rows>& real, int heads, int rows,
                                         int seed) const {
    const std::vector<float> drawn = representable_floats(
        p.element, std::size_t{1} * p.batch * heads * rows * p.head_size, seed, seed == 1 ? 2 : 1);
    std::vector<float> values(drawn.size());
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = i % 2 == 0 ? NAN : INFINITY;
    for (std::size_t s = 0; s < real.size(); ++s) {
      for (int head = 0; head < heads; ++head) {
        const std::size_t end = offset(s, heads, head, rows, real[s].end);
        for (auto i = offset(s, heads, head, rows, real[s].begin); i < end; ++i)
          values[i] = drawn[i];
      }
    }
    return values;
  }

  [[nodiscard]] bool sees(int head, int query, int key, int surplus) const {
    const int ahead = key - query - (p.bottom_right ? surplus : 0);
    return !(p.causal && ahead > 0) && (p.window == 0 || -ahead < p.window) &&
           (p.window_ahead == 0 || ahead < p.window_ahead) &&
           (!form.keeps || form.keeps(head, query, key));
  }

  [[nodiscard]] double score(double product, int head, int query, int key) const {
    double s = product * (p.scale != 0 ? p.scale : 1 / std::sqrt(p.head_size));
    if (p.soft_cap != 0) s = p.soft_cap * std::tanh(s / p.soft_cap);
    return form.score ? form.score(s, head, query, key) : s;
  }

  void attend(std::size_t s, int head, int query) {
    struct Term {
      std::size_t key;
      double weight, slope, d_weight;
    };
    const Rows queries = form.queries[s], keys = form.keys[s];
    const std::size_t mine = offset(s, p.heads, head, p.length, queries.begin + query);
    const int size = p.head_size, count = keys.end - keys.begin;
    const auto dot = [&](const float* a, const float* b) {
      double sum = 0;
      for (int i = 0; i < size; ++i) sum += 1.0 * a[i] * b[i];
      return sum;
    };
    const auto add = [&](double* to, double factor, const float* from) {
      for (int i = 0; i < size; ++i) to[i] += factor * from[i];
    };
    std::vector<Term> terms;
    double total = 0, mean = 0;
    for (int key = 0; key < count; ++key) {
      if (!sees(head, query, key, count - (queries.end - queries.begin))) continue;
      const std::size_t at =
          offset(s, p.heads / p.group, head / p.group, form.key_rows, keys.begin + key);
      const auto scored = [&, product = dot(&q[mine], &k[at])](double nudge) {
        return score(product + nudge, head, query, key);
      };
      terms.push_back({at, std::exp(scored(0)), (scored(1e-4) - scored(-1e-4)) / 2e-4,
                       dot(&d_o[mine], &v[at])});
      total += terms.back().weight;
      mean += terms.back().weight * terms.back().d_weight;
    }
    for (const auto& [key, weight, slope, d_weight] : terms) {
      const double d_product = weight / total * (d_weight - mean / total) * slope;
      add(&o[mine], weight / total, &v[key]);
      add(&d_v[key], weight / total, &d_o[mine]);
      add(&d_q[mine], d_product, &k[key]);
      add(&d_k[key], d_product, &q[mine]);
    }
  }
};

// A call's tensors. Results start as NaN, so that an element left unwritten shows.
class Tensors {
 public:
  Tensors(const Context& on, const Reference& r) : on_(on) {
    const AttentionShape& p = r.p;
    const auto add_heads = [&](const char* name, const std::vector<float>& values, bool of_keys) {
      const int heads = of_keys ? p.heads / p.group : p.heads;
      const int rows = of_keys ? r.form.key_rows : p.length;
      tensors_[name] = make_tensor(on, p.element, {p.batch, heads, rows, p.head_size}, values);
    };
    add_heads("q", r.q, false), add_heads("d_o", r.d_o, false);
    add_heads("k", r.k, true), add_heads("v", r.v, true);
    for (const char* name : {"o", "d_q"}) add_heads(name, std::vector(r.q.size(), NAN), false);
    for (const char* name : {"d_k", "d_v"}) add_heads(name, std::vector(r.k.size(), NAN), true);
    tensors_["log_sum"] = make_tensor(on, f32, {p.batch, p.heads, p.length},
                                      std::vector(r.q.size() / p.head_size, NAN));
    add_bounds("spans_q", "cu_seqlens_q", r.form.queries);
    add_bounds("spans_k", "cu_seqlens_k", r.form.keys);
    tensors_["lengths"] = tensors_["cu_seqlens_k"].slice(0, 1, std::ssize(r.form.keys));
    if (!r.form.side.empty())
      tensors_["side"] = make_integers(on, {std::ssize(r.form.side)}, r.form.side);
    if (p.block_lists) list_blocks(p, r.form.key_rows);
  }

  Tensor& operator[](std::string_view name) { return tensors_[name]; }
  std::vector<float> read(std::string_view name) { return on_.read_floats(tensors_.at(name)); }
  void run(const ops::Plan& plan, std::vector<Named> named = {}) const {
    for (const auto& [name, tensor] : tensors_) named.emplace_back(name, tensor);
    on_.run(plan, named);
  }

 private:
  void list_blocks(const AttentionShape& p, int keys) {
    const int down = (p.length + 127) / 128, across = (keys + 127) / 128;
    tensors_["key_blocks"] = on_.empty(i32, {1, down, 2 + across});
    tensors_["query_blocks"] = on_.empty(i32, {1, across, 2 + down});
    run(candidates(ops::AttentionBlockLists{p}, on_.target()).front().build(),
        {{"heads", p.heads}, {"queries", p.length}, {"keys", keys}});
  }

  void add_bounds(const char* spans, const char* starts, const std::vector<Rows>& real) {
    std::vector<std::int32_t> bounds;
    bounds.reserve(2 * real.size());
    for (const Rows& rows : real) bounds.push_back(rows.begin);
    for (const Rows& rows : real) bounds.push_back(rows.end);
    tensors_[spans] = make_integers(on_, {2, std::ssize(real)}, bounds);
    bounds.erase(bounds.begin() + 1, bounds.begin() + std::ssize(real));
    tensors_[starts] = make_integers(on_, {std::ssize(bounds)}, bounds);
  }

  const Context& on_;
  std::map<std::string_view, Tensor> tensors_;
};

std::vector<Rows> end_to_end(const std::vector<int>& lengths) {
  std::vector<Rows> rows;
  rows.reserve(lengths.size());
  for (const int length : lengths) {
    const int begin = rows.empty() ? 0 : rows.back().end;
    rows.push_back({begin, begin + length});
  }
  return rows;
}

class AttentionForms : public OpTest {
 protected:
  static double tolerance(const AttentionShape& p) { return 2 * rounding_error(p.element); }

  // The interpreter's and Hopper's candidates, and without a GPU those of Turing and Ampere too.
  static void for_every_plan(const autotune::AnyProblem& problem, const PlanUser& use) {
    for_each_plan(problem, use);
    if (on_gpu()) return;
    for (const int capability : {75, 80}) {
      const Context& on = checked_context(capability);
      SCOPED_TRACE(on.target().name());
      use(on, problem.list_candidates(on.target()).front().build());
    }
  }

  // Compares one result with its reference.
  using Judge = std::function<void(const std::vector<float>&, const std::vector<double>&)>;
  static void run_both_passes(const Reference& r, bool deterministic, const Judge& judge) {
    std::vector<float> o, lse;
    for_every_plan(ops::AttentionForward{r.p}, [&](const Context& on, const ops::Plan& plan) {
      Tensors t(on, r);
      t.run(plan);
      o = t.read("o"), lse = t.read("log_sum");
      SCOPED_TRACE("o");
      judge(o, r.o);
    });
    for_every_plan(ops::AttentionBackward{r.p, deterministic},
                   [&](const Context& on, const ops::Plan& plan) {
                     Tensors t(on, r);
                     on.write(t["o"], o), on.write(t["log_sum"], lse);
                     t.run(plan);
                     for (const auto& [name, expected] :
                          {std::pair{"d_q", &r.d_q}, {"d_k", &r.d_k}, {"d_v", &r.d_v}}) {
                       SCOPED_TRACE(name);
                       judge(t.read(name), *expected);
                     }
                   });
  }

  static void check(const Form& form, bool deterministic = false) {
    run_both_passes(Reference(form), deterministic, [&](const auto& actual, const auto& expected) {
      EXPECT_LE(relative_error(actual, expected), tolerance(form.shape));
    });
  }
};

TEST_F(AttentionForms, SlidingWindows) {
  check({{.length = 650, .head_size = 32, .window = 400}});
  check({{.batch = 2, .heads = 2, .length = 200, .head_size = 128, .group = 2, .window = 5}});
}

TEST_F(AttentionForms, AWindowOnBothSides) {
  check({{.length = 450, .head_size = 32, .causal = false, .window = 150, .window_ahead = 200}});
}

// Hidden blocks are NaN, which even a weight of zero would let through.
TEST_F(AttentionForms, AWindowSkipsTheBlocksOutsideIt) {
  Reference r({{.length = 900, .head_size = 32, .window = 64}});
  const std::ptrdiff_t row = r.p.head_size;
  for (std::vector<float>* values : {&r.v, &r.d_o})
    std::fill_n(values->begin() + 450 * row, row, NAN);
  run_both_passes(r, false, [&](auto actual, auto expected) {
    actual.erase(actual.begin() + 128 * row, actual.begin() + 768 * row);
    expected.erase(expected.begin() + 128 * row, expected.begin() + 768 * row);
    EXPECT_LE(relative_error(actual, expected), tolerance(r.p));
  });
}

TEST_F(AttentionForms, TheDiagonalMayEndAtTheBottomRight) {
  // With more queries than keys, the first ones see nothing.
  for (const auto& [queries, keys] : {std::pair{70, 300}, {300, 70}}) {
    check({.shape = {.length = queries, .head_size = 32, .window = 150, .bottom_right = true},
           .key_rows = keys});
  }
}

TEST_F(AttentionForms, SoftCaps) {
  check({{.length = 200, .scale = 0.2, .soft_cap = 3}});
  check({{.length = 70, .head_size = 96, .element = f32, .window = 30, .soft_cap = 50}});
}

TEST_F(AttentionForms, WideHeads) {
  check({{.batch = on_gpu() ? 70 : 1, .heads = 2, .length = 170, .head_size = 256, .group = 2}});
  check({{.length = 140, .head_size = 136, .window = 70, .soft_cap = 5}});
  check({{.length = 70, .head_size = 256, .element = f32}});
}

TEST_F(AttentionForms, PackedSequences) {
  const std::vector<Rows> rows = end_to_end({0, 3, 270, 0, 0, 1, 128, 45, 0});
  for (const bool deterministic : {false, true}) {
    const int size = deterministic ? 32 : 128;
    check({{.heads = 2, .length = 460, .head_size = size, .group = 2, .packed = true}, rows},
          deterministic);
  }
  check({{.length = 447, .head_size = 24, .element = f32, .window = 40, .packed = true}, rows});
  check({{.length = 150, .head_size = 256, .soft_cap = 5, .packed = true}, end_to_end({75, 70})});
}

TEST_F(AttentionForms, ManyPackedSequences) {
  std::vector<int> lengths(on_gpu() ? 900 : 140);
  for (std::size_t i = 0; i < lengths.size(); i += on_gpu() ? 2 : 45) lengths[i] = i * 37 % 150;
  const std::vector<Rows> rows = end_to_end(lengths);
  check({{.length = rows.back().end, .head_size = 8, .packed = true}, rows});
}

TEST_F(AttentionForms, PackedKeysOfOtherLengths) {
  for (const bool causal : {false, true}) {
    check({{.length = 200, .head_size = 32, .causal = causal, .bottom_right = true, .packed = true},
           end_to_end({50, 0, 140, 9}),
           end_to_end({133, 20, 0, 5}),
           170});
  }
}

TEST_F(AttentionForms, ANanStaysInItsPackedSequence) {
  Reference r({{.length = 150, .head_size = 32, .packed = true}, end_to_end({37, 50, 63})});
  const std::ptrdiff_t first = 37 * r.p.head_size, count = 50 * r.p.head_size;
  for (std::vector<float>* values : {&r.q, &r.k, &r.v, &r.d_o})
    std::fill_n(values->begin() + first, count, NAN);
  run_both_passes(r, false, [&](auto actual, auto expected) {
    actual.erase(actual.begin() + first, actual.begin() + first + count);
    expected.erase(expected.begin() + first, expected.begin() + first + count);
    EXPECT_LE(relative_error(actual, expected), tolerance(r.p));
  });
}

TEST_F(AttentionForms, PaddingOnEitherSide) {
  for (const bool causal : {true, false}) {
    check({{.batch = 4, .length = 290, .head_size = 32, .causal = causal, .spans = true},
           {{0, 70}, {141, 290}, {9, 9}, {3, 270}}});
  }
}

TEST_F(AttentionForms, KeysPastTheirLengthAreNotRead) {
  check({.shape = {.batch = 3, .length = 150, .head_size = 32, .padded = true},
         .keys = {{0, 3}, {0, 0}, {0, 140}}});
}

TEST_F(AttentionForms, PackedAndWideOutputsInFp8) {
  if (!target().has_fp8()) GTEST_SKIP() << target().name() << " has no FP8";
  constexpr float kScale = 32;
  for (const Form& form : {Form{{.length = 100, .packed = true}, end_to_end({70, 0, 21})},
                           Form{{.length = 100, .head_size = 256}}}) {
    const Reference r(form);
    std::vector<double> y = r.o;
    for (double& value : y) value *= kScale;
    const auto run = [&](const Context& on, const ops::Plan& plan) {
      Tensors t(on, r);
      const Destination to = make_destination(on, e4m3, r.p.length, r.p.head_size, kScale);
      t["y"] = make_tensor(on, e4m3, {1, 1, r.p.length, r.p.head_size}, std::vector(y.size(), NAN));
      t["y_scale"] = to.cast.scale, t["y_inverse_scale"] = to.tensor.inverse_scale;
      t["y_amax"] = to.cast.amax, t["y_non_finite"] = to.cast.non_finite;
      t.run(plan);
      return Results{t.read("y"), t.read("y_amax")};
    };
    expect_results(ops::AttentionForward{r.p, true},
                   {{"y", y, 0.035}, {"y_amax", {largest_magnitude(r.o)}, tolerance(r.p)}}, run);
  }
}

// Every query sees the first `side`[0] keys, and the rest are causal.
Mask prefix_lm(ir::Builder& k) {
  const ir::Global side = k.input("side", i32, {1});
  return {
      .keys = [=](const Sequence&,
                  ir::Value query) { return Interval{.end = maximum(query + 1, side.load({0}))}; },
      .queries =
          [=](const Sequence&, ir::Value key) {
            return Interval{.begin = select(key < side.load({0}), 0, key)};
          }};
}

TEST_F(AttentionForms, ACallersMaskWithLimits) {
  check({.shape = {.length = 420, .head_size = 32, .causal = false, .mask = {"prefix", prefix_lm}},
         .keeps = [](int, int query, int key) { return key <= query || key < 270; },
         .side = {270}});
}

TEST_F(AttentionForms, ACallersMaskOfElements) {
  const ops::AttentionMask colours("colours", [](ir::Builder& k) {
    const ir::Global side = k.input("side", i32, {ir::dynamic});
    return Mask{.keeps = [=](const Site& at) {
      const auto colour = [&](ir::Value token) { return side.load({token}, token.shape()); };
      return colour(at.query) == (colour(at.key) + at.head) % 3;
    }};
  });
  std::vector<std::int32_t> side(200);
  for (std::size_t i = 0; i < side.size(); ++i) side[i] = i * i / 7 % 4;  // colour 3 sees nothing
  check(
      {.shape = {.heads = 2, .length = 200, .head_size = 32, .group = 2, .mask = colours},
       .keeps = [=](int head, int query, int key) { return side[query] == (side[key] + head) % 3; },
       .side = side});
}

// The first block of queries sees nothing. The rest see the first keys, and a window by their head.
Form with_sinks(AttentionShape shape, int key_rows = 0) {
  shape.block_lists = true;
  shape.mask = {"sinks", [](ir::Builder&) {
                  return Mask{.keeps = [](const Site& at) {
                    const ir::Value is_sink = (at.key < 128) & (at.query >= 130);
                    return is_sink | ((at.query >= 128) & (abs(at.query - at.key) < at.head + 20));
                  }};
                }};
  const auto keeps = [](int head, int query, int key) {
    return (key < 128 && query >= 130) || (query >= 128 && std::abs(query - key) < head + 20);
  };
  return {.shape = shape, .key_rows = key_rows, .keeps = keeps};
}

TEST_F(AttentionForms, BlockLists) {
  check(with_sinks({.batch = 2, .heads = 2, .length = 400, .head_size = 32, .group = 2}));
  check(with_sinks({.length = 390, .head_size = 128, .causal = false, .soft_cap = 5}, 600));
  check(with_sinks({.length = 260, .head_size = 256}), /*deterministic=*/true);
}

TEST_F(AttentionForms, BlockListsSkipTheBlocksBetweenThoseThatAreSeen) {
  Reference r(with_sinks({.length = 640, .head_size = 32, .causal = false}));
  const std::ptrdiff_t row = r.p.head_size;
  std::fill_n(r.v.begin() + 200 * row, row, NAN);
  std::fill_n(r.d_o.begin(), row, NAN);  // of a query that sees nothing
  run_both_passes(r, false, [&](auto actual, auto expected) {
    actual.erase(actual.begin(), actual.begin() + 512 * row);
    expected.erase(expected.begin(), expected.begin() + 512 * row);
    EXPECT_LE(relative_error(actual, expected), tolerance(r.p));
  });
}

TEST_F(AttentionForms, ACallersScoreFunction) {
  // The logarithm is NaN where the causal mask hides a score.
  const ops::ScoreFunction fading("fading", [](ir::Builder&) {
    return [](ir::Value score, const Site& at) {
      const ir::Value factor = reciprocal(log(cast(f32, at.query - at.key + at.head + 2)));
      return Score{score * factor, factor};
    };
  });
  const auto on_host = [](double score, int head, int query, int key) {
    return score / std::log(query - key + head + 2);
  };
  check({.shape = {.heads = 2, .length = 150, .head_size = 32, .score = fading}, .score = on_host});
  check({.shape = {.length = 150, .soft_cap = 4, .score = fading, .packed = true},
         .queries = end_to_end({10, 135}),
         .score = on_host});
}

TEST_F(AttentionForms, FunctionsOfOneNameAreToldApart) {
  const auto key_of = [](int period) {
    const auto define = [=](ir::Builder&) {
      return Mask{.keeps = [=](const Site& at) { return (at.query - at.key) % period == 0; }};
    };
    return autotune::AnyProblem(ops::AttentionForward{{.mask = {"dilated", define}}}).name();
  };
  EXPECT_EQ(key_of(2), key_of(2));
  EXPECT_NE(key_of(2), key_of(3));
}

TEST_F(AttentionForms, RejectsWhatMakesNoSense) {
  const auto offer = [](const AttentionShape& p) {
    return candidates(ops::AttentionForward{p}, target()).front().build();
  };
  EXPECT_REJECTS(offer({.head_size = 264}), "up to 256");
  EXPECT_REJECTS(offer({.window = -1}), "window");
  EXPECT_REJECTS(offer({.soft_cap = -1}), "soft cap");
  EXPECT_REJECTS(offer({.padded = true, .packed = true}), "give only one");
  EXPECT_REJECTS(offer({.packed = true, .block_lists = true}), "dense layout");
  EXPECT_REJECTS(ops::AttentionMask("half", [](ir::Builder& k) { return Mask{prefix_lm(k).keys}; }),
                 "must limit both");
  int period = 2;
  const ops::AttentionMask fickle("fickle", [&](ir::Builder&) {
    return Mask{.keeps = [&](const Site& at) { return at.key % period == 0; }};
  });
  period = 3;
  EXPECT_REJECTS(offer({.mask = fickle}), "has changed");
}

}  // namespace
}  // namespace octile
