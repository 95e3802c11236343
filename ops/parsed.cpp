#include "octile/ops/parsed.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/ir/parser.h"
#include "octile/compiler/ir/splice.h"
#include "octile/compiler/support/error.h"

namespace octile::ops {
namespace {

using namespace ir;
using attention::Site;

// By the text of each id, which like the ids themselves is kept until the process ends.
struct Texts {
  std::mutex mutex;
  std::map<std::string_view, std::string> of_id;
};

Texts& texts() {
  static auto& all = *new Texts;
  return all;
}

template <class Made>
Made remembered(Made made, std::string_view text) {
  const std::scoped_lock lock(texts().mutex);
  texts().of_id.try_emplace(made.id().text(), text);
  return made;
}

Kernel parse_one(std::string_view text) {
  std::vector<Kernel> kernels = parse(text, "ir");
  require(kernels.size() == 1, "expected the IR of one kernel, not of {}", kernels.size());
  return std::move(kernels.front());
}

// Problems are copied at every launch, so they share their functions.
std::shared_ptr<const ElementFunction> parse_function(std::string_view text) {
  auto function = std::make_shared<const ElementFunction>(parse_one(text));
  const auto is_result = [](const Operation& operation) { return operation.as<Store>(); };
  require(std::ranges::any_of(function->kernel().body, is_result),
          "the function '{}' has no result", function->kernel().name);
  return function;
}

SideOperand side_operand(std::string_view parameter) {
  using enum SideOperand::Kind;
  const std::size_t dot = parameter.find('.');
  const std::string_view kind = parameter.substr(0, dot);
  const std::string name(parameter.substr(dot + 1));
  if (kind == "scalar") return {name, scalar};
  if (kind == "per_row") return {name, per_row};
  if (kind == "per_column") return {name, per_column};
  return {.name = name, .kind = matrix, .element = parse_dtype(kind)};
}

}  // namespace

bool is_ir(std::string_view text) { return text.starts_with("kernel "); }

std::string_view ir_of(FunctionId id) {
  const std::scoped_lock lock(texts().mutex);
  const auto found = texts().of_id.find(id.text());
  return found == texts().of_id.end() ? std::string_view() : found->second;
}

AttentionMask parse_mask(std::string_view text) {
  const auto function = parse_function(text);
  const auto define = [function](Builder& k) {
    return attention::Mask{
        .keeps = [function, &k, inputs = function->declare_inputs(k)](const Site& at) {
          return function->splice(k, {at.sequence.index, at.head, at.query, at.key}, inputs)[0];
        }};
  };
  return remembered(AttentionMask(function->kernel().name, define), text);
}

ScoreFunction parse_score_function(std::string_view text) {
  const auto function = parse_function(text);
  const auto define = [function](Builder& k) {
    return [function, &k, inputs = function->declare_inputs(k)](Value score, const Site& at) {
      const std::vector<Value> results =
          function->splice(k, {score, at.sequence.index, at.head, at.query, at.key}, inputs);
      return attention::Score{results[0],
                              results.size() > 1 ? std::optional(results[1]) : std::nullopt};
    };
  };
  return remembered(ScoreFunction(function->kernel().name, define), text);
}

Step parse_step(std::string_view text) {
  const auto function = parse_function(text);
  StepDeclaration declaration{.name = function->kernel().name};
  declaration.instructions = static_cast<int>(std::ranges::count_if(
      function->kernel().body,
      [](const Operation& operation) { return operation.as<Elementwise>(); }));
  const std::vector<Parameter> arguments = function->arguments();
  for (std::size_t i = 1; i < arguments.size(); ++i) {
    declaration.inputs.push_back(side_operand(arguments[i].name));
  }
  const auto map = [function, inputs = declaration.inputs](Value x, const StepSite& site) {
    std::vector<Value> elements = {x};
    for (const SideOperand& input : inputs) elements.push_back(site.input(input.name));
    return broadcast(function->splice(x.builder(), elements)[0], x.shape());
  };
  return remembered(Step(declaration, map), text);
}

ParsedKernel::Code ParsedKernel::Code::parse(std::string_view text) {
  const auto kernel = std::make_shared<const Kernel>(parse_one(text));
  return remembered(Code{kernel, FunctionId::traced(kernel->name, *kernel)}, text);
}

std::vector<Candidate> candidates(const ParsedKernel& problem, const Target& /*target*/) {
  return {{"as_written", [kernel = problem.code.kernel] { return Plan{{*kernel}}; }}};
}

}  // namespace octile::ops
