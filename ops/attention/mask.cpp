#include "octile/ops/attention/mask.h"

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"

namespace octile::ops::attention {
namespace {

using namespace ir;
using Limit = std::optional<Value>;

Mask::Bounds intersect(const Mask::Bounds& a, const Mask::Bounds& b) {
  if (!a || !b) return a ? a : b;
  return [a, b](const Sequence& sequence, Value position) {
    const auto tighter = [](const Limit& x, const Limit& y, auto choose) {
      return x && y ? Limit(choose(*x, *y)) : (x ? x : y);
    };
    const Interval x = a(sequence, position), y = b(sequence, position);
    return Interval{tighter(x.begin, y.begin, maximum), tighter(x.end, y.end, minimum)};
  };
}

// A kernel that only calls a function and stores its results, and so stands for the function.
class Trace {
 public:
  explicit Trace(std::string_view name) : name_(name), k_("trace") {
    const auto scalar = [&](const char* part) {
      return k_.scalar(fmt::format("traced_{}", part), i32);
    };
    site_ = {{scalar("sequence"),
              {scalar("first_query"), scalar("queries")},
              {scalar("first_key"), scalar("keys")}},
             scalar("head"),
             k_.row_indices(kTile.rows),
             k_.column_indices(kTile.columns)};
  }

  template <class Function>
  FunctionId of(const std::function<Function(Builder&)>& definition) {
    require(static_cast<bool>(definition), "attention: '{}' has no definition", name_);
    call(definition(k_));
    return FunctionId::traced(name_, k_.finish());
  }

 private:
  static constexpr Shape kTile{16, 8};

  void call(const Mask& mask) {
    require(static_cast<bool>(mask.keys) == static_cast<bool>(mask.queries),
            "attention: the mask '{}' must limit both a query's keys and a key's queries, or "
            "neither",
            name_);
    if (mask.keys) {
      const Interval keys = mask.keys(site_.sequence, site_.query);
      const Interval queries = mask.queries(site_.sequence, site_.key);
      record("keys_begin", keys.begin, i32), record("keys_end", keys.end, i32);
      record("queries_begin", queries.begin, i32), record("queries_end", queries.end, i32);
    }
    if (mask.keeps) record("keeps", mask.keeps(site_), boolean);
  }

  void call(const ScoreMod& function) {
    require(static_cast<bool>(function), "attention: the score function '{}' is empty", name_);
    const Value scores = k_.input("traced_scores", f32, {dynamic, dynamic}).load({0, 0}, kTile);
    const Score score = function(scores, site_);
    record("value", score.value, f32), record("derivative", score.derivative, f32);
  }

  void record(std::string_view part, const Limit& result, DType element) {
    if (!result) return;
    require(result->element() == element, "attention: the {} of '{}' must be {}, not {}", part,
            name_, name_of(element), name_of(result->element()));
    k_.output(fmt::format("traced_{}", part), f32, {dynamic, dynamic})
        .store({0, 0}, cast(f32, *result));
  }

  std::string_view name_;
  Builder k_;
  Site site_;
};

}  // namespace

Mask operator&(const Mask& a, const Mask& b) {
  Mask both{intersect(a.keys, b.keys), intersect(a.queries, b.queries),
            a.keeps ? a.keeps : b.keeps};
  if (a.keeps && b.keeps) {
    both.keeps = [x = a.keeps, y = b.keeps](const Site& site) {
      const Value first = x(site);
      return first & y(site);
    };
  }
  return both;
}

template <class Function>
NamedFunction<Function>::NamedFunction(std::string name, Definition definition)
    : name_(std::move(name)),
      definition_(std::move(definition)),
      id_(Trace(name_).of(definition_)) {}

template <class Function>
NamedFunction<Function> NamedFunction<Function>::parse(std::string_view text) {
  require(text == FunctionId().text(),
          "attention: '{}' names a function of a program's own, which only that program can give",
          text);
  return {};
}

template <class Function>
Function NamedFunction<Function>::define(Builder& k) const {
  if (!id_) return {};
  // Or else its kernels would be kept under the id of what it was before.
  require(Trace(name_).of(definition_) == id_,
          "attention: '{}' has changed since it was made; capture its constants by value", name_);
  return definition_(k);
}

template class NamedFunction<Mask>;
template class NamedFunction<ScoreMod>;

}  // namespace octile::ops::attention
