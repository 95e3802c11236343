// The inverse of printer.cpp. It checks the form and the names, and leaves the rest to the
// verifier.
#include "octile/compiler/ir/parser.h"

#include <algorithm>
#include <utility>

#include "octile/compiler/ir/keywords.h"
#include "octile/compiler/ir/tokens.h"
#include "octile/compiler/ir/type_rules.h"
#include "octile/compiler/ir/verifier.h"
#include "octile/compiler/support/error.h"

namespace octile::ir {
namespace {

constexpr int kMostIds = 1 << 20;
constexpr int kDeepestNesting = 200;

template <class Enum, std::size_t kCount>
std::optional<Enum> find_keyword(const std::array<std::string_view, kCount>& names,
                                 std::string_view word) {
  const auto* found = std::ranges::find(names, word);
  if (found == names.end()) return {};
  return static_cast<Enum>(found - names.begin());
}

// The values or the variables of a kernel, which keep the numbers that the text gives them.
class Table {
 public:
  Table(Tokens& in, char sigil, std::vector<Type>& types) : in_(in), sigil_(sigil), types_(types) {}

  [[nodiscard]] bool is_next() const { return in_.peek().starts_with(sigil_); }

  int use() {
    const int id = take();
    if (id >= defined_.size() || !defined_[id]) in_.fail("{}{} is not defined", sigil_, id);
    return id;
  }

  int take() {
    if (!is_next()) in_.fail("expected {} and a number, but found '{}'", sigil_, in_.peek());
    const int id = in_.number<int>(in_.take().substr(1));
    if (id < 0 || id >= kMostIds) in_.fail("{}{} is not from 0 to {}", sigil_, id, kMostIds - 1);
    return id;
  }

  int define(int id, const Type& type) {
    if (id >= defined_.size()) {
      defined_.resize(id + 1);
      types_.resize(id + 1);
    }
    if (defined_[id]) in_.fail("{}{} is defined twice", sigil_, id);
    defined_[id] = true;
    types_[id] = type;
    return id;
  }

 private:
  Tokens& in_;
  char sigil_;
  std::vector<Type>& types_;
  std::vector<bool> defined_;
};

// A braced list evaluates in order, so each instruction is read as its fields are listed.
class Parser {
 public:
  explicit Parser(Tokens& in)
      : in_(in), values_(in, '%', kernel_.values), variables_(in, '$', kernel_.variables) {}

  Kernel run() && {
    kernel_.where = in_.origin();
    kernel_.name = after("kernel").in_.take();
    kernel_.warps = option("warps");
    kernel_.cluster = option("cluster");
    kernel_.occupancy = option("occupancy");
    kernel_.block_scaled_mma = in_.accept("block_scaled_mma");
    if (in_.peek() == "stages") kernel_.stages = option("stages");
    kernel_.body = region();
    verify(kernel_);
    return std::move(kernel_);
  }

 private:
  // ---- Phrases ----

  Parser& after(std::string_view token) {
    in_.expect(token);
    return *this;
  }

  template <class Result>
  Result before(Result result, std::string_view token) {
    in_.expect(token);
    return result;
  }

  int integer() { return in_.number<int>(); }
  int option(std::string_view name) { return after(name).after("=").integer(); }
  ValueId value() { return values_.use(); }
  ValueId value_after(std::string_view word) { return in_.accept(word) ? value() : kNone; }

  std::vector<ValueId> values() {
    std::vector<ValueId> ids = {value()};
    while (in_.accept(",")) ids.push_back(value());
    return ids;
  }

  DType element() {
    const std::string_view name = in_.take();
    try {
      return parse_dtype(name);
    } catch (const InputError& error) {
      in_.fail("{}", error.what());
    }
  }

  Shape shape() {
    const std::string_view text = in_.take();
    const std::size_t x = text.find('x');
    if (x == std::string_view::npos) in_.fail("expected a shape like 4x8, but found '{}'", text);
    return {in_.number<int>(text.substr(0, x)), in_.number<int>(text.substr(x + 1))};
  }

  Type type() { return {element(), in_.accept("[") ? before(shape(), "]") : Shape{}}; }

  Combiner combiner() {
    const std::string_view word = in_.take();
    const auto found = find_keyword<Combiner>(kCombinerNames, word);
    if (!found) in_.fail("unknown combiner '{}'", word);
    return *found;
  }

  template <class Declared>
  int named(const std::vector<Declared>& all, std::string_view what) {
    const std::string_view name = in_.take();
    const auto found = std::ranges::find(all, name, &Declared::name);
    if (found == all.end()) in_.fail("'{}' is no {}", name, what);
    return static_cast<int>(found - all.begin());
  }

  ParameterId parameter() { return named(kernel_.parameters, "parameter"); }
  bool is_at_view() const {
    return std::ranges::count(kernel_.buffers, in_.peek(), &SharedBuffer::name) != 0;
  }

  Access access() {
    return {parameter(),
            before(after("[").values(), "]"),
            value_after("if"),
            in_.accept("in_bounds"),
            in_.accept("invariant"),
            in_.accept("evict_first")};
  }

  SharedView view() {
    SharedView view{named(kernel_.buffers, "shared buffer"), after("[").value()};
    view.stored = after("]").after("(").shape();
    view.row = after("at").value();
    view.column = before(after(",").value(), ")");
    view.transposed = in_.accept(".T");
    return view;
  }

  BarrierSlot slot() {
    return {named(kernel_.barriers, "barrier"), before(after("[").value(), "]")};
  }

  // ---- Lines ----

  // From "{" to "}".
  Region region() {
    if (++depth_ > kDeepestNesting) in_.fail("regions nest over {} deep", kDeepestNesting);
    in_.expect("{");
    Region body;
    while (true) {
      if (!in_.next_line()) in_.fail("the text ends before its last '}}'");
      if (in_.accept("}")) break;
      if (depth_ > 1 || !declaration()) body.push_back(operation());
    }
    --depth_;
    return body;
  }

  // Returns false if the line is none.
  bool declaration() {
    const auto name = [&] { return std::string(before(in_.take(), ":")); };
    if (const auto kind = find_keyword<Parameter::Kind>(kKindNames, in_.peek())) {
      in_.take();
      Parameter declared{
          .name = name(), .kind = *kind, .element = element(), .where = in_.origin()};
      if (declared.is_tensor()) {
        declared.extents = after("[").extents();
        declared.alignment = after("]").option("align");
      }
      kernel_.parameters.push_back(std::move(declared));
    } else if (in_.accept("shared")) {
      SharedBuffer buffer{.name = name(), .stages = integer(), .where = in_.origin()};
      buffer.tile = after("x").type();
      buffer.is_scoped = in_.accept("scoped");
      kernel_.buffers.push_back(std::move(buffer));
    } else if (in_.accept("barriers")) {
      kernel_.barriers.push_back(
          {name(), integer(), before(after("of").integer(), "arrivals"), in_.origin()});
    } else if (in_.accept("grid")) {
      kernel_.grid = {value(), after(",").value(), after(",").value()};
    } else {
      return false;
    }
    return true;
  }

  std::vector<std::int64_t> extents() {
    std::vector<std::int64_t> all;
    do {
      if (in_.accept("?")) {
        all.push_back(dynamic);
      } else {
        all.push_back(in_.accept("*") ? unbounded : in_.number<std::uint32_t>());
      }
    } while (in_.accept(","));
    return all;
  }

  Operation operation() {
    const Location where = in_.origin();
    if (!values_.is_next()) return {statement(), kNone, where};
    const ValueId id = values_.take();
    const Type result = after(":").type();
    return {after("=").expression(result), values_.define(id, result), where};
  }

  Instruction expression(const Type& result) {
    if (variables_.is_next()) return Read{variables_.use()};
    const std::string_view word = in_.take();
    if (const auto function = find_keyword<Function>(kFunctionNames, word)) {
      return Elementwise{*function, values()};
    }
    if (const auto kind = find_keyword<Query::Kind>(kQueryNames, word))
      return Query{*kind, integer()};
    if (word == "argument") return ScalarArgument{parameter()};
    if (word == "extent") return Extent{parameter(), after(",").integer()};
    if (word == "iota") return Iota{};
    if (word == "reduce") return Reduce{combiner(), value()};
    if (word == "scan") return scan();
    if (word == "dot") return Dot{value(), after(",").value(), in_.accept("fast")};
    if (word == "transpose") return Transpose{value()};
    if (word == "slice") return Slice{value(), after("at").integer(), after(",").integer()};
    if (word == "reshape") return Reshape{value()};
    if (word == "gather") return Gather{value(), after("at").value()};
    if (word == "load") return is_at_view() ? Instruction(SharedLoad{view()}) : Load{access()};
    if (word == "atomic") return atomic();
    if (!in_.peek().empty()) in_.fail("no operation named '{}' gives a value", word);
    return constant(word, result.element);
  }

  Constant constant(std::string_view text, DType type) const {
    if (is_float(type)) return {.real = in_.number<double>(text)};
    const auto number = in_.number<std::int64_t>(text);
    if (!holds(type, number)) in_.fail("the number {} is no {}", number, name_of(type));
    return {.integer = number};
  }

  Scan scan() {
    const ValueId input = value();
    return {after("along").integer(), input};
  }

  Atomic atomic() {
    const Combiner how = combiner();
    const ValueId term = value();
    return {how, after("to").access(), term, value_after("expecting")};
  }

  Instruction statement() {
    if (variables_.is_next()) return Write{variables_.use(), after("=").value()};
    const std::string_view word = in_.take();
    if (word == "store") return store();
    if (word == "atomic") return atomic();
    if (word == "prefetch") return Prefetch{access(), after("as").shape()};
    if (word == "fence") return Fence{};
    if (word == "variable") return declare();
    if (word == "for") return loop();
    if (word == "while") return While{variables_.use(), region()};
    if (word == "if") return If{value(), region(), in_.accept("else") ? region() : Region()};
    if (word == "print") return Print{in_.quoted(), after(",").value()};
    if (word == "assert") return Assert{before(value(), ","), in_.quoted()};
    return scheduled_statement(word);
  }

  Instruction store() {
    const ValueId stored = before(value(), "to");
    if (is_at_view()) return SharedStore{view(), stored};
    return Store{access(), stored};
  }

  Declare declare() {
    const VariableId id = variables_.take();
    return {variables_.define(id, after(":").type()), value_after("=")};
  }

  For loop() {
    const ValueId index = values_.take();
    For loop{index, after("from").value(), after("below").value(), after("by").value()};
    if (in_.peek() == "stages") loop.stages = option("stages");
    values_.define(index, {i32});
    loop.body = region();
    return loop;
  }

  Instruction scheduled_statement(std::string_view word) {
    if (word == "role") {
      return Role{std::string(in_.take()), option("warps"), option("copies"), option("registers"),
                  region()};
    }
    if (word == "sync") return Sync{};
    if (word == "fence_async") return FenceAsync{};
    if (word == "async_load") return AsyncLoad{access(), after("to").view()};
    if (word == "async_commit") return AsyncCommit{};
    if (word == "async_wait") return AsyncWait{integer()};
    if (word == "bulk_load") {
      return BulkLoad{access(), after("to").view(), after("on").slot(), in_.accept("multicast")};
    }
    if (word == "bulk_prefetch") return BulkPrefetch{access(), after("like").view()};
    if (word == "bulk_store" || word == "bulk_add") {
      return BulkStore{view(), after("to").access(), word == "bulk_add"};
    }
    if (word == "bulk_store_wait") return BulkStoreWait{integer()};
    if (word == "arrive") {
      return Arrive{slot(), in_.accept("expecting") ? before(integer(), "bytes") : 0,
                    in_.accept("in") && before(true, "cluster")};
    }
    if (word == "wait") return Wait{slot(), after("parity").value()};
    if (word == "mma") return mma();
    if (word == "mma_wait") return MmaWait{integer()};
    in_.fail("no statement is named '{}'", word);
  }

  Mma mma() {
    Mma mma{.accumulator = before(variables_.use(), "=")};
    if (values_.is_next()) {
      mma.a = value();
    } else {
      mma.a = view();
    }
    if (in_.accept("sparse")) mma.positions = after("at").view();
    mma.b = after("*").view();
    mma.accumulate = after(",").after("accumulate").value();
    mma.is_fast = in_.accept("fast");
    return mma;
  }

  Tokens& in_;
  Kernel kernel_;
  Table values_, variables_;
  int depth_ = 0;
};

}  // namespace

std::vector<Kernel> parse(std::string_view text, std::string_view file) {
  Tokens in(text, file);
  std::vector<Kernel> kernels;
  while (in.next_line()) kernels.push_back(Parser(in).run());
  require(!kernels.empty(), "{} holds no kernel", file);
  return kernels;
}

}  // namespace octile::ir
