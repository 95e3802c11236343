#include "octile/runtime/device/routine.h"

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

}  // namespace octile
