#include "octile/runtime/device/routine.h"

#include "octile/autotune/winners.h"
#include "octile/runtime/device/device.h"

namespace octile {

std::string Routine::name() const {
  if (problem_) return problem_->name();
  return plan_.kernels.empty() ? "" : plan_.kernels.front().name;
}

void Routine::compile() const {
  const std::scoped_lock lock(mutex_);
  while (modules_.size() < plan_.kernels.size()) {
    modules_.push_back(device_->load(plan_.kernels[modules_.size()]));
  }
}

const std::vector<std::shared_ptr<const Module>>& Routine::modules() const {
  compile();
  return modules_;
}

std::shared_ptr<const Routine> choose_routine(Device& device, const autotune::AnyProblem& problem) {
  const ops::Candidate chosen =
      autotune::choose(problem, device.target(), device.cache(), device.settings().winners);
  return std::make_shared<Routine>(device, chosen.build(), problem);
}

}  // namespace octile
