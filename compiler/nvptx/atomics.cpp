#include "octile/compiler/nvptx/atomics.h"

#include <fmt/core.h>

#include "octile/compiler/ir/printer.h"

namespace octile::nvptx {
namespace {

using ir::Combiner;

// "add.s32", "cas.b64".
std::string opcode(const AtomicForm& form, bool compares) {
  const auto [combiner, type, returns_old] = form;
  if (combiner == Combiner::exchange)
    return fmt::format("{}.b{}", compares ? "cas" : "exch", bits_of(type));
  const std::string_view name = ir::name_of(combiner);
  if (is_float(type))
    return fmt::format("{}{}.{}", name, is_narrow(type) ? ".noftz" : "", name_of(type));
  if (combiner >= Combiner::bit_and) return fmt::format("{}.b{}", name, bits_of(type));
  const bool has_sign = is_signed(type) && !(type == i64 && combiner == Combiner::add);
  return fmt::format("{}.{}{}", name, has_sign ? 's' : 'u', bits_of(type));
}

// A 16-bit instruction takes 16-bit registers.
Reg add_half(const AtomicForm& form, const Address& address, Reg value, Reg enabled) {
  Emitter& e = value.emitter();
  const std::string name = opcode(form, false);
  if (!form.returns_old) {
    e.execute(fmt::format("{{ .reg .b16 h; cvt.u16.u32 h, $1; @$2 red.global.{} [$0+{}], h; }}",
                          name, address.offset),
              {address.base, value, enabled});
    return {};
  }
  return e.execute(fmt::format("{{ .reg .b16 h, old; cvt.u16.u32 h, $2; mov.b16 old, 0; "
                               "@$3 atom.global.{} old, [$1+{}], h; cvt.u32.u16 $0, old; }}",
                               name, address.offset),
                   {address.base, value, enabled}, {Kind::word})[0];
}

// As integers, floats with no sign are in order. As unsigned ones, those with a sign are in reverse
// order, and above all others.
Reg combine_by_bits(const AtomicForm& form, const Address& address, Reg value, Reg enabled) {
  Emitter& e = value.emitter();
  const Reg bits = e.bitcast(value, Kind::word);
  const auto issue = [&](Combiner combiner, DType type, Reg when) {
    return issue_atomic({combiner, type, form.returns_old}, address, {bits}, when);
  };
  const auto result = [&](Reg old) { return form.returns_old ? e.bitcast(old, Kind::real) : old; };
  if (form.combiner == Combiner::amax) return result(issue(Combiner::max, i32, enabled));

  const Reg has_sign = apply(Binary::less, bits, 0);
  const Combiner reverse = form.combiner == Combiner::max ? Combiner::min : Combiner::max;
  const Reg if_positive = issue(form.combiner, i32, enabled & ~has_sign);
  const Reg if_negative = issue(reverse, u32, enabled & has_sign);
  return form.returns_old ? result(if_positive | if_negative) : Reg();
}

}  // namespace

Reg issue_atomic(const AtomicForm& form, const Address& address, const Regs& operands,
                 Reg enabled) {
  Emitter& e = enabled.emitter();
  const bool exchanges = form.combiner == Combiner::exchange;
  if (is_narrow(form.type)) return add_half(form, address, operands[0], enabled);
  if (form.type == f32 && form.combiner != Combiner::add && !exchanges) {
    return combine_by_bits(form, address, operands[0], enabled);
  }

  const bool compares = operands.size() == 2;
  if (!form.returns_old && !exchanges) {
    execute_if(enabled,
               fmt::format("red.global.{} [$0+{}], $1;", opcode(form, compares), address.offset),
               {address.base, operands[0]});
    return {};
  }
  Regs inputs = {address.sum(), operands[0], enabled};
  if (compares) inputs.push_back(operands[1]);
  const Reg zero = form.type == f32 ? e.real(0) : e.integer(kind_of(form.type), 0);
  return e.update(fmt::format("@$4 atom.global.{} $0, [$2], $3{};", opcode(form, compares),
                              compares ? ", $5" : ""),
                  {zero}, inputs)[0];
}

void add_vector(DType type, const Address& address, const Elements& terms, Reg enabled) {
  Regs inputs = to_storage(type, terms);
  if (terms.size() == 1) {
    issue_atomic({Combiner::add, type, false}, address, inputs, enabled);
    return;
  }
  const auto count = static_cast<int>(inputs.size());
  inputs.insert(inputs.begin(), address.base);
  const std::string vector = count > 1 ? fmt::format(".v{}", count) : "";
  const std::string form =
      type == f32 ? vector + ".f32" : fmt::format(".noftz{}.{}x2", vector, name_of(type));
  execute_if(enabled,
             fmt::format("red.global.add{} [$0+{}], {};", form, address.offset,
                         count > 1 ? operand_list(1, count) : "$1"),
             inputs);
}

}  // namespace octile::nvptx
