#include "octile/compiler/nvptx/access.h"

#include <fmt/core.h>

#include "octile/compiler/support/arithmetic.h"

namespace octile::nvptx {
namespace {

std::string suffix(const Address& address, int bytes) {
  const char* space = address.base.kind() == Kind::wide ? "global" : "shared";
  if (bytes > 4) return fmt::format("{}.v{}.b32", space, bytes / 4);
  return fmt::format("{}.u{}", space, 8 * bytes);
}

std::string data(int first, int words) {
  return words == 1 ? fmt::format("${}", first) : operand_list(first, words);
}

}  // namespace

Regs load_words(const Address& address, int bytes, Reg enabled) {
  Emitter& e = enabled.emitter();
  const int count = ceil_div(bytes, 4);
  Regs zeros(count, e.word(0));
  if (enabled.constant() == 0) return zeros;
  const auto load = [&](int base) {
    return fmt::format("ld.{} {}, [${}+{}];", suffix(address, bytes), data(0, count), base,
                       address.offset);
  };
  if (enabled.constant())
    return e.execute(load(count), {address.base}, std::vector(count, Kind::word));
  return e.update(fmt::format("@${} {}", 2 * count + 1, load(2 * count)), zeros,
                  {address.base, enabled});
}

void store_words(const Address& address, int bytes, const Regs& words, Reg enabled) {
  Regs inputs = {address.base};
  inputs.insert(inputs.end(), words.begin(), words.end());
  execute_if(enabled,
             fmt::format("st.{} [$0+{}], {};", suffix(address, bytes), address.offset,
                         data(1, static_cast<int>(words.size()))),
             inputs);
}

void copy_async(const Address& to, const Address& from, Reg bytes, Reg enabled) {
  execute_if(enabled,
             fmt::format("cp.async.cg.shared.global [$0+{}], [$1+{}], {}, $2;", to.offset,
                         from.offset, kCopyBytes),
             {to.base, from.base, bytes});
}

void execute_if(Reg enabled, std::string_view ptx, Regs inputs) {
  if (enabled.constant() == 0) return;
  const std::string guard = enabled.constant() ? "" : fmt::format("@${} ", inputs.size());
  if (!guard.empty()) inputs.push_back(enabled);
  enabled.emitter().execute(guard + std::string(ptx), inputs);
}

}  // namespace octile::nvptx
