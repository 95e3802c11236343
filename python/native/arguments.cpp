#include "python/native/arguments.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "octile/compiler/support/error.h"

namespace octile::python {
namespace {

Words take_words(Words& words, std::int64_t count) {
  invariant(count <= std::ssize(words), "the arguments from Python are cut short");
  return std::exchange(words, words.subspan(count)).first(count);
}

std::int64_t take_word(Words& words) { return take_words(words, 1).front(); }

Tensor take_tensor(Words& words) {
  ir::TensorView view;
  view.data = std::bit_cast<void*>(take_word(words));
  view.element = static_cast<DType>(take_word(words));
  view.rank = static_cast<int>(take_word(words));
  require(view.rank >= 1 && view.rank <= ir::kMaxRank, "a tensor has 1 to {} axes, not {}",
          ir::kMaxRank, view.rank);
  std::ranges::copy(take_words(words, view.rank), view.extents.begin());
  std::ranges::copy(take_words(words, view.rank), view.strides.begin());
  return {view, nullptr};
}

}  // namespace

Arguments::Arguments(std::string_view names, Words words) {
  while (!words.empty()) {
    const std::string_view name = names.substr(0, names.find(' '));
    names.remove_prefix(std::min(name.size() + 1, names.size()));
    values_.emplace_back(name, decode(words));
  }
}

int Arguments::size(std::string_view name) const {
  const std::int64_t value = integer(name);
  require(std::in_range<int>(value), "'{}' is {}, which is too large", name, value);
  return static_cast<int>(value);
}

std::int64_t Arguments::tokens() const {
  for (const auto& [name, value] : values_) {
    const auto* tensor = std::get_if<Tensor>(&value);
    if (tensor == nullptr) continue;
    if (name == "x" && tensor->rank() == 2) return tensor->extent(0);
    if (name == "q" && tensor->rank() == 4) return tensor->extent(0) * tensor->extent(2);
  }
  return 0;
}

std::vector<Named> Arguments::named() const {
  std::vector<Named> list;
  for (const auto& [name, value] : values_) {
    if (const auto* tensor = std::get_if<Tensor>(&value)) list.emplace_back(name, *tensor);
    if (const auto* integer = std::get_if<std::int64_t>(&value)) list.emplace_back(name, *integer);
    if (const auto* real = std::get_if<float>(&value)) list.emplace_back(name, *real);
  }
  return list;
}

Arguments::Value Arguments::decode(Words& words) {
  switch (static_cast<Tag>(take_word(words))) {
    case Tag::none: return Tensor();
    case Tag::integer: return take_word(words);
    case Tag::real: return static_cast<float>(std::bit_cast<double>(take_word(words)));
    case Tag::tensor: return take_tensor(words);
    case Tag::integers: return take_words(words, take_word(words));
    case Tag::object: break;
    case Tag::tensors: {
      std::vector<Tensor> tensors(take_word(words));
      for (Tensor& tensor : tensors) tensor = std::get<Tensor>(decode(words));
      return tensors;
    }
  }
  internal_error("an argument from Python has an unknown tag");
}

const Arguments::Value& Arguments::at(std::string_view name) const {
  for (const auto& [known, value] : values_) {
    if (known == name) return value;
  }
  internal_error(fmt::format("Python gave no argument '{}'", name));
}

}  // namespace octile::python
