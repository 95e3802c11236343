#pragma once

#include <any>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "octile/ops/plan.h"

namespace octile::autotune {

struct Field {
  std::string_view name;
  std::variant<bool, int, float, DType, ops::FunctionId> value;
  bool is_default = false;

  // The value alone: "true", "768", "1e-05", "bf16", "bias+relu".
  [[nodiscard]] std::string text() const;
};

// What stands for a problem's member in its name and its keys.
template <class T>
auto key_value(const T& member) {
  if constexpr (ops::FunctionField<T>) {
    return member.id();
  } else {
    return member;
  }
}

// A problem of any op.
class AnyProblem {
 public:
  template <ops::Problem P>
  AnyProblem(const P& problem)
      : op_(P::kName),
        problem_(problem),
        fields_(fields_of(problem)),
        candidates_(candidates_of(problem)) {
    spell(fields_of(P{}));
  }

  [[nodiscard]] std::string_view op() const { return op_; }
  [[nodiscard]] const std::vector<Field>& fields() const { return fields_; }
  // Best guess first, and never empty.
  [[nodiscard]] std::vector<ops::Candidate> list_candidates(const Target& target) const;
  // "gemm m=512 n=768 k=768 bias=true". Defaults are left out, so a new field changes no name.
  [[nodiscard]] std::string name() const;

  // Whether it holds no function of a user's, which its name could not bring back.
  [[nodiscard]] bool is_built_in() const;

  // The op's own struct, if this is one of its problems.
  template <ops::Problem P>
  [[nodiscard]] std::optional<P> as() const {
    const P* problem = std::any_cast<P>(&problem_);
    return problem != nullptr ? std::optional(*problem) : std::nullopt;
  }

 private:
  using Candidates = std::function<std::vector<ops::Candidate>(const Target&)>;

  static std::vector<Field> fields_of(auto problem) {
    std::vector<Field> fields;
    problem.fields([&](std::string_view name, const auto& member) {
      fields.push_back({name, key_value(member)});
    });
    return fields;
  }
  static Candidates candidates_of(const auto& problem) {
    return [problem](const Target& target) { return candidates(problem, target); };
  }

  // Gives the fields the form that they have in a name.
  void spell(const std::vector<Field>& defaults);

  std::string_view op_;
  std::any problem_;
  std::vector<Field> fields_;
  Candidates candidates_;
};

// Bytes that tell problems apart within one process, and take only nanoseconds to make.
template <ops::Problem P>
std::string lookup_key(P problem) {
  constexpr std::size_t kTypicalBytes = 96;
  std::string key;
  key.reserve(kTypicalBytes);
  key.append(P::kName).push_back('\0');
  problem.fields([&](std::string_view, const auto& member) {
    const auto value = key_value(member);
    key.append(reinterpret_cast<const char*>(&value), sizeof value);
  });
  return key;
}

// A problem with the shapes that it was used on: enough to run it again on scratch buffers.
struct Call {
  struct Argument {
    std::string name;
    ir::ArgumentValue value;  // a tensor has no address
  };

  explicit Call(AnyProblem problem, std::span<const ir::Argument> given = {});

  AnyProblem problem;
  std::vector<Argument> arguments;  // empty if unknown, and then the call cannot be timed
};

}  // namespace octile::autotune
