#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "octile/autotune/problem.h"
#include "octile/runtime/device/stream.h"

namespace octile {

class Device;

// A plan on a device, compiled when it is first launched. Always held by a shared_ptr.
class Routine : public std::enable_shared_from_this<Routine> {
 public:
  Routine(Device& device, ops::Plan plan, std::optional<autotune::AnyProblem> problem = {})
      : device_(&device), plan_(std::move(plan)), problem_(std::move(problem)) {}

  [[nodiscard]] const ops::Plan& plan() const { return plan_; }
  // None for a plan or a kernel that the caller gave directly.
  [[nodiscard]] const std::optional<autotune::AnyProblem>& problem() const { return problem_; }
  // The problem's name, or else the first kernel's.
  [[nodiscard]] std::string name() const;

  // Both are thread-safe.
  void compile() const;
  [[nodiscard]] const std::vector<std::shared_ptr<const Module>>& modules() const;

 private:
  Device* device_;
  ops::Plan plan_;
  std::optional<autotune::AnyProblem> problem_;
  mutable std::mutex mutex_;
  mutable std::vector<std::shared_ptr<const Module>> modules_;
};

// The problem's tuned winner, or else its shipped one, or else its op's first choice.
std::shared_ptr<const Routine> choose_routine(Device& device, const autotune::AnyProblem& problem);

}  // namespace octile
