#include <fmt/format.h>

#include <fstream>
#include <iterator>
#include <map>
#include <random>
#include <sstream>

#include "octile/runtime/device/open.h"
#include "octile/runtime/tensor/runtime.h"
#include "pins.h"

namespace release {
namespace {

using Results = std::map<std::string, std::vector<double>>;

Results results;
std::map<std::string, double> tolerances;
int failures = 0;

double distance(const std::vector<double>& values, const std::vector<double>& expected) {
  if (values.size() != expected.size()) return INFINITY;
  double error = 0, size = 1e-30;
  for (std::size_t i = 0; i < values.size(); ++i) {
    error += (values[i] - expected[i]) * (values[i] - expected[i]);
    size += expected[i] * expected[i];
  }
  return std::sqrt(error / size);
}

void record(const char* path) {
  std::ofstream file(path);
  for (const auto& [name, values] : results) {
    file << name << ':';
    for (const double value : values) {
      file << (tolerances[name] == kExact ? fmt::format(" {}", value)
                                          : fmt::format(" {:.6g}", value));
    }
    file << '\n';
  }
}

void check(const char* path) {
  std::ifstream file(path);
  std::size_t count = 0;
  for (std::string name, rest; std::getline(file, name, ':') && std::getline(file, rest); ++count) {
    std::istringstream words(rest);
    const double error = distance(results[name], {std::istream_iterator<double>(words), {}});
    expect(fmt::format("{} is off by {:.2g}", name, error), error <= tolerances[name]);
  }
  expect(fmt::format("{} has {} of {} results", path, count, results.size()),
         count == results.size());
}

}  // namespace

void expect(const std::string& what, bool holds) {
  if (holds) return;
  fmt::print("failed: {}\n", what);
  ++failures;
}

void pin(const std::string& name, const std::vector<double>& values, double tolerance) {
  expect(name + " is pinned once", results.emplace(name, values).second);
  tolerances[name] = tolerance;
}

// A large tensor is folded into a few sums with random signs, which keep its relative error.
void pin(const std::string& name, const octile::Context& context, const octile::Tensor& tensor,
         double tolerance) {
  constexpr std::size_t kSums = 16;
  std::vector<double> values;
  if (tensor.element() == octile::i32) {
    for (const std::int32_t value : context.read_integers(tensor)) values.push_back(value);
  } else {
    for (const float value : context.read_floats(tensor)) values.push_back(value);
  }
  if (values.size() > kSums) {
    std::mt19937 random;
    std::vector<double> sums(kSums);
    for (const double value : values) {
      const unsigned draw = random();
      sums[draw % kSums] += draw >> 31 ? value : -value;
    }
    values = sums;
  }
  pin(name, values, tolerance);
}

void pin_text(const std::string& name, std::string_view text) {
  pin(name, {text.begin(), text.end()});
}

octile::Tensor noise(const octile::Context& context, octile::DType element,
                     const std::vector<std::int64_t>& extents, unsigned seed) {
  const octile::Tensor tensor = context.empty(element, extents);
  std::mt19937 random(seed);
  std::vector<float> values(tensor.size());
  for (float& value : values) value = static_cast<float>(random() % 257) / 128 - 1;
  context.write(tensor, values);
  return tensor;
}

octile::Tensor integers(const octile::Context& context, const std::vector<std::int64_t>& extents,
                        const std::vector<std::int32_t>& values) {
  const octile::Tensor tensor = context.empty(octile::i32, extents);
  context.write(tensor, values);
  return tensor;
}

}  // namespace release

int main(int argc, char** argv) {
  using namespace release;
  const std::string action = argc == 3 ? argv[1] : "";
  if (action != "check" && action != "record") {
    std::fputs("usage: PROGRAM check|record results.txt\n", stderr);
    return 2;
  }
  try {
    const octile::Runtime runtime(octile::open_device({.device = "cpu", .quiet = true}));
    use_runtime(runtime.context());
    use_kernels();
    use_layers(runtime.context());
    use_models(runtime.context());
    (action == "record" ? record : check)(argv[2]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  return failures == 0 ? 0 : 1;
}
