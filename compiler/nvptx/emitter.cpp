#include "octile/compiler/nvptx/emitter.h"

#include <fmt/core.h>
#include <llvm/Analysis/InstSimplifyFolder.h>
#include <llvm/IR/DIBuilder.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/Module.h>

#include <map>

namespace octile::nvptx {
namespace {

constexpr unsigned kGlobalSpace = 1;
constexpr unsigned kSharedSpace = 3;
constexpr int kTensorMapBytes = 128;

char constraint(Kind kind) { return "brlf"[static_cast<int>(kind)]; }

// Authors unroll in C++. More of it would cost registers and upset wgmma pipelines.
void forbid_unrolling(llvm::BranchInst& latch) {
  llvm::LLVMContext& context = latch.getContext();
  llvm::MDNode* hint = llvm::MDNode::getDistinct(
      context, {nullptr, llvm::MDNode::get(
                             context, llvm::MDString::get(context, "llvm.loop.unroll.disable"))});
  hint->replaceOperandWith(0, hint);
  latch.setMetadata(llvm::LLVMContext::MD_loop, hint);
}

}  // namespace

struct Emitter::State {
  llvm::LLVMContext context;
  llvm::Module module{"octile", context};
  llvm::IRBuilder<llvm::InstSimplifyFolder> code{context,
                                                 llvm::InstSimplifyFolder(module.getDataLayout())};
  llvm::DIBuilder debug{module};
  llvm::Function* function = nullptr;
  llvm::GlobalVariable* shared = nullptr;
  std::vector<Kind> parameters;
  std::map<std::string_view, llvm::DIScope*> files;

  llvm::Type* type(Kind kind) {
    switch (kind) {
      case Kind::predicate: return code.getInt1Ty();
      case Kind::word: return code.getInt32Ty();
      case Kind::wide: return code.getInt64Ty();
      default: return code.getFloatTy();
    }
  }

  llvm::BasicBlock* block(const char* name) {
    return llvm::BasicBlock::Create(context, name, function);
  }

  llvm::AllocaInst* allocate(llvm::Type* type) {
    return new llvm::AllocaInst(type, 0, nullptr, llvm::Align(8), "",
                                function->getEntryBlock().begin());
  }

  llvm::Value* text(const std::string& content) {
    return code.CreateAddrSpaceCast(code.CreateGlobalString(content, "text", kGlobalSpace),
                                    code.getPtrTy());
  }

  void call(const char* name, llvm::Type* result, llvm::ArrayRef<llvm::Value*> arguments) {
    std::vector<llvm::Type*> types;
    for (llvm::Value* argument : arguments) types.push_back(argument->getType());
    code.CreateCall(module.getOrInsertFunction(name, llvm::FunctionType::get(result, types, false)),
                    arguments);
  }

  void declare(const EntryPoint& entry) {
    std::vector<llvm::Type*> types;
    types.reserve(entry.parameters.size() + entry.tensor_maps);
    for (const Kind kind : entry.parameters) types.push_back(type(kind));
    types.insert(types.end(), entry.tensor_maps, code.getPtrTy());
    function = llvm::Function::Create(llvm::FunctionType::get(code.getVoidTy(), types, false),
                                      llvm::Function::ExternalLinkage, entry.name, module);
    function->setCallingConv(llvm::CallingConv::PTX_Kernel);
    function->setConvergent();
    function->setDoesNotThrow();
    // Without a thread count, the assembler ignores setmaxnreg.
    function->addFnAttr("nvvm.reqntid", std::to_string(entry.threads));
    if (entry.occupancy > 0) function->addFnAttr("nvvm.minctasm", std::to_string(entry.occupancy));
    if (entry.cluster > 1) {
      function->addFnAttr("nvvm.cluster_dim", fmt::format("{},1,1", entry.cluster));
    }
    // Unless it is a grid constant, a tensor map is copied to local memory, where TMA cannot see
    // it.
    for (std::size_t i = entry.parameters.size(); i < types.size(); ++i) {
      function->addParamAttrs(
          i, llvm::AttrBuilder(context)
                 .addByValAttr(llvm::ArrayType::get(code.getInt8Ty(), kTensorMapBytes))
                 .addAlignmentAttr(64)
                 .addAttribute("nvvm.grid_constant"));
    }
  }

  // Line directives only: full debug information would turn the assembler's optimiser off.
  void start_line_table(const EntryPoint& entry) {
    module.addModuleFlag(llvm::Module::Warning, "Debug Info Version", llvm::DEBUG_METADATA_VERSION);
    llvm::DIFile* file = debug.createFile(entry.where.file_name(), "");
    debug.createCompileUnit(llvm::DISourceLanguageName(llvm::dwarf::DW_LANG_C_plus_plus), file,
                            "octile", true, "", 0, "", llvm::DICompileUnit::DebugDirectivesOnly);
    function->setSubprogram(debug.createFunction(
        file, entry.name, entry.name, file, entry.where.line(),
        debug.createSubroutineType(debug.getOrCreateTypeArray({})), entry.where.line(),
        llvm::DINode::FlagZero, llvm::DISubprogram::SPFlagDefinition));
  }

  Regs assemble(Emitter& emitter, std::string_view ptx, const std::vector<Kind>& results,
                const Regs& tied, const Regs& inputs, bool has_effects) {
    std::string constraints;
    std::vector<llvm::Type*> result_types;
    std::vector<llvm::Type*> input_types;
    std::vector<llvm::Value*> arguments;
    for (const Kind kind : results) {
      constraints += fmt::format("={},", constraint(kind));
      result_types.push_back(type(kind));
    }
    for (std::size_t i = 0; i < tied.size() + inputs.size(); ++i) {
      const Reg& input = i < tied.size() ? tied[i] : inputs[i - tied.size()];
      constraints +=
          i < tied.size() ? fmt::format("{},", i) : fmt::format("{},", constraint(input.kind()));
      input_types.push_back(input.value()->getType());
      arguments.push_back(input.value());
    }
    if (has_effects) constraints += "~{memory},";
    constraints.pop_back();  // the last comma

    llvm::Type* returned = code.getVoidTy();
    if (results.size() == 1) returned = result_types[0];
    if (results.size() > 1) returned = llvm::StructType::get(context, result_types);
    auto* signature = llvm::FunctionType::get(returned, input_types, false);
    llvm::CallInst* call = code.CreateCall(
        signature, llvm::InlineAsm::get(signature, ptx, constraints, has_effects), arguments);
    call->setDoesNotThrow();
    if (has_effects) {
      call->setConvergent();
    } else {
      call->setDoesNotAccessMemory();
      call->addFnAttr(llvm::Attribute::WillReturn);
    }

    Regs values;
    for (unsigned i = 0; i < results.size(); ++i) {
      values.emplace_back(emitter, results.size() == 1 ? call : code.CreateExtractValue(call, i),
                          results[i]);
    }
    return values;
  }

  llvm::Value* real_binary(Binary operation, llvm::Value* a, llvm::Value* b) {
    llvm::FastMathFlags may_fuse;
    may_fuse.setAllowContract();
    switch (operation) {
      case Binary::add: return code.CreateFAddFMF(a, b, may_fuse);
      case Binary::sub: return code.CreateFSubFMF(a, b, may_fuse);
      case Binary::mul: return code.CreateFMulFMF(a, b, may_fuse);
      case Binary::div: return code.CreateFDiv(a, b);
      case Binary::min: return code.CreateMinimum(a, b);
      case Binary::max: return code.CreateMaximum(a, b);
      case Binary::equal: return code.CreateFCmpOEQ(a, b);
      case Binary::not_equal: return code.CreateFCmpUNE(a, b);
      case Binary::less: return code.CreateFCmpOLT(a, b);
      default: return code.CreateFCmpOLE(a, b);
    }
  }

  llvm::Value* integer_binary(Binary operation, llvm::Value* a, llvm::Value* b) {
    switch (operation) {
      case Binary::add: return code.CreateAdd(a, b);
      case Binary::sub: return code.CreateSub(a, b);
      case Binary::mul: return code.CreateMul(a, b);
      case Binary::div: return code.CreateSDiv(a, b);
      case Binary::unsigned_div: return code.CreateUDiv(a, b);
      case Binary::rem: return code.CreateSRem(a, b);
      case Binary::unsigned_rem: return code.CreateURem(a, b);
      case Binary::min: return code.CreateBinaryIntrinsic(llvm::Intrinsic::smin, a, b);
      case Binary::unsigned_min: return code.CreateBinaryIntrinsic(llvm::Intrinsic::umin, a, b);
      case Binary::max: return code.CreateBinaryIntrinsic(llvm::Intrinsic::smax, a, b);
      case Binary::unsigned_max: return code.CreateBinaryIntrinsic(llvm::Intrinsic::umax, a, b);
      case Binary::bit_and: return code.CreateAnd(a, b);
      case Binary::bit_or: return code.CreateOr(a, b);
      case Binary::bit_xor: return code.CreateXor(a, b);
      case Binary::shift_left: return code.CreateShl(a, b);
      case Binary::shift_right: return code.CreateAShr(a, b);
      case Binary::unsigned_shift_right: return code.CreateLShr(a, b);
      case Binary::equal: return code.CreateICmpEQ(a, b);
      case Binary::not_equal: return code.CreateICmpNE(a, b);
      case Binary::less: return code.CreateICmpSLT(a, b);
      case Binary::unsigned_less: return code.CreateICmpULT(a, b);
      case Binary::less_equal: return code.CreateICmpSLE(a, b);
      default: return code.CreateICmpULE(a, b);
    }
  }
};

std::optional<std::int64_t> Reg::constant() const {
  const auto* known = llvm::dyn_cast<llvm::ConstantInt>(value_);
  if (known == nullptr) return {};
  return kind_ == Kind::predicate ? known->getZExtValue() : known->getSExtValue();
}

Emitter::Emitter(const EntryPoint& entry) : state_(std::make_unique<State>()) {
  State& s = *state_;
  s.parameters = entry.parameters;
  s.declare(entry);
  s.start_line_table(entry);
  s.shared =
      new llvm::GlobalVariable(s.module, llvm::ArrayType::get(s.code.getInt8Ty(), 0), false,
                               llvm::GlobalValue::ExternalLinkage, nullptr, "__shared_memory",
                               nullptr, llvm::GlobalValue::NotThreadLocal, kSharedSpace);
  s.shared->setAlignment(llvm::Align(1024));
  s.code.SetInsertPoint(s.block("entry"));
  locate(entry.where);
}

Emitter::~Emitter() = default;

void Emitter::locate(const ir::Location& where) {
  State& s = *state_;
  llvm::DIScope*& scope = s.files[where.file_name()];
  if (scope == nullptr) {
    scope = s.debug.createLexicalBlockFile(s.function->getSubprogram(),
                                           s.debug.createFile(where.file_name(), ""));
  }
  s.code.SetCurrentDebugLocation(llvm::DILocation::get(s.context, where.line(), 0, scope));
}

Reg Emitter::integer(Kind kind, std::int64_t value) {
  return {*this, llvm::ConstantInt::get(state_->type(kind), value, true, true), kind};
}

Reg Emitter::real(double value) {
  return {*this, llvm::ConstantFP::get(state_->type(Kind::real), value), Kind::real};
}

Reg Emitter::undefined(Kind kind) {
  return {*this, llvm::UndefValue::get(state_->type(kind)), kind};
}

Reg Emitter::placeholder() {
  return {*this, state_->code.CreateFreeze(undefined(Kind::word).value()), Kind::word};
}

void Emitter::resolve(Reg placeholder, int value) {
  placeholder.value()->replaceAllUsesWith(word(value).value());
}

Reg Emitter::parameter(int index) {
  llvm::Value* argument = state_->function->getArg(index);
  if (index < state_->parameters.size()) return {*this, argument, state_->parameters[index]};
  return {*this, argument, Kind::wide};
}

Reg Emitter::shared_memory() {
  // An instruction, not a constant expression, which would be rebuilt at each use.
  return {*this,
          state_->code.Insert(new llvm::PtrToIntInst(state_->shared, state_->type(Kind::word))),
          Kind::word};
}

Reg Emitter::special_register(std::string_view name) {
  const auto id =
      llvm::Intrinsic::lookupIntrinsicID(fmt::format("llvm.nvvm.read.ptx.sreg.{}", name));
  return {*this, state_->code.CreateIntrinsic(id, {}), Kind::word};
}

Reg Emitter::binary(Binary operation, Reg a, Reg b) {
  return {*this,
          a.kind() == Kind::real ? state_->real_binary(operation, a.value(), b.value())
                                 : state_->integer_binary(operation, a.value(), b.value()),
          operation >= Binary::equal ? Kind::predicate : a.kind()};
}

Reg Emitter::negate(Reg x) {
  if (x.kind() != Kind::real) return integer(x.kind(), 0) - x;
  return {*this, state_->code.CreateFNeg(x.value()), Kind::real};
}

Reg Emitter::absolute(Reg x) {
  if (x.kind() != Kind::real) return binary(Binary::max, x, negate(x));
  return {*this, state_->code.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x.value()), Kind::real};
}

Reg Emitter::select(Reg condition, Reg then, Reg otherwise) {
  return {*this, state_->code.CreateSelect(condition.value(), then.value(), otherwise.value()),
          then.kind()};
}

Reg Emitter::convert(Reg x, Kind to, bool is_signed) {
  auto& code = state_->code;
  llvm::Type* type = state_->type(to);
  if (x.kind() == to) return x;
  if (to == Kind::real) {
    return {*this,
            is_signed ? code.CreateSIToFP(x.value(), type) : code.CreateUIToFP(x.value(), type),
            to};
  }
  if (x.kind() != Kind::real) return {*this, code.CreateIntCast(x.value(), type, is_signed), to};
  const auto id = is_signed ? llvm::Intrinsic::fptosi_sat : llvm::Intrinsic::fptoui_sat;
  return {*this, code.CreateIntrinsic(type, id, {x.value()}), to};
}

Reg Emitter::bitcast(Reg x, Kind to) {
  return {*this, state_->code.CreateBitCast(x.value(), state_->type(to)), to};
}

Reg Emitter::narrow(Reg x, DType to) {
  auto& code = state_->code;
  llvm::Value* half =
      code.CreateFPTrunc(x.value(), to == bf16 ? code.getBFloatTy() : code.getHalfTy());
  return {*this, code.CreateZExt(code.CreateBitCast(half, code.getInt16Ty()), code.getInt32Ty()),
          Kind::word};
}

Reg Emitter::compute(std::string_view ptx, Kind result, const Regs& inputs) {
  return state_->assemble(*this, ptx, {result}, {}, inputs, false)[0];
}

Regs Emitter::execute(std::string_view ptx, const Regs& inputs, const std::vector<Kind>& results) {
  return state_->assemble(*this, ptx, results, {}, inputs, true);
}

Regs Emitter::update(std::string_view ptx, const Regs& registers, const Regs& inputs) {
  std::vector<Kind> kinds;
  kinds.reserve(registers.size());
  for (const Reg& reg : registers) kinds.push_back(reg.kind());
  return state_->assemble(*this, ptx, kinds, registers, inputs, true);
}

Slot Emitter::slot(Kind kind) { return {state_->allocate(state_->type(kind)), kind}; }

Reg Emitter::load(Slot slot) {
  return {*this, state_->code.CreateLoad(state_->type(slot.kind), slot.address), slot.kind};
}

void Emitter::store(Slot slot, Reg value) { state_->code.CreateStore(value.value(), slot.address); }

void Emitter::when(Reg condition, const Body& then, const Body& otherwise) {
  auto& code = state_->code;
  llvm::BasicBlock* test = code.GetInsertBlock();
  const llvm::DebugLoc where = code.getCurrentDebugLocation();
  std::vector<llvm::BasicBlock*> starts;
  std::vector<llvm::BasicBlock*> ends;
  for (const Body* body : {&then, &otherwise}) {
    starts.push_back(state_->block(body == &then ? "then" : "otherwise"));
    code.SetInsertPoint(starts.back());
    if (*body) (*body)();
    ends.push_back(code.GetInsertBlock());
  }
  llvm::BasicBlock* join = state_->block("join");
  for (llvm::BasicBlock* end : ends) llvm::BranchInst::Create(join, end);
  llvm::BranchInst::Create(starts[0], starts[1], condition.value(), test)->setDebugLoc(where);
  code.SetInsertPoint(join);
}

void Emitter::loop(Reg begin, Reg end, Reg step, const std::function<void(Reg)>& body) {
  if (begin.constant() && end.constant() &&
      step.constant() == *end.constant() - *begin.constant() && step.constant() > 0)
    return body(begin);
  auto& code = state_->code;
  const Slot counter = slot(Kind::word);
  store(counter, begin);
  when(binary(Binary::less, begin, end), [&] {
    llvm::BasicBlock* top = state_->block("loop");
    code.CreateBr(top);
    code.SetInsertPoint(top);
    const Reg index = load(counter);
    body(index);
    store(counter, index + step);
    llvm::BasicBlock* exit = state_->block("exit");
    // Compared so, an index near the top of i32 cannot wrap.
    forbid_unrolling(*code.CreateCondBr(below(step, end - index).value(), top, exit));
    code.SetInsertPoint(exit);
  });
}

void Emitter::loop_while(Slot condition, const Body& body) {
  auto& code = state_->code;
  when(load(condition), [&] {
    llvm::BasicBlock* top = state_->block("loop");
    code.CreateBr(top);
    code.SetInsertPoint(top);
    body();
    llvm::BasicBlock* exit = state_->block("exit");
    forbid_unrolling(*code.CreateCondBr(load(condition).value(), top, exit));
    code.SetInsertPoint(exit);
  });
}

void Emitter::print(const std::string& format, const Regs& values) {
  State& s = *state_;
  std::vector<llvm::Value*> promoted;
  std::vector<llvm::Type*> types;
  for (const Reg& value : values) {
    promoted.push_back(value.kind() == Kind::real
                           ? s.code.CreateFPExt(value.value(), s.code.getDoubleTy())
                           : value.value());
    types.push_back(promoted.back()->getType());
  }
  llvm::StructType* record = llvm::StructType::get(s.context, types);
  llvm::Value* buffer = s.allocate(record);
  for (unsigned i = 0; i < promoted.size(); ++i) {
    s.code.CreateStore(promoted[i], s.code.CreateStructGEP(record, buffer, i));
  }
  s.call("vprintf", s.code.getInt32Ty(), {s.text(format), buffer});
}

void Emitter::fail(const std::string& message, const ir::Location& where) {
  State& s = *state_;
  s.call("__assertfail", s.code.getVoidTy(),
         {s.text(message), s.text(where.file_name()), s.code.getInt32(where.line()),
          s.text(s.function->getName().str()), s.code.getInt64(1)});
}

llvm::Module& Emitter::finish() {
  state_->code.CreateRetVoid();
  state_->debug.finalize();
  return state_->module;
}

Reg apply(Binary operation, Reg a, const RegOrNumber& b) {
  return a.emitter().binary(operation, a, b.reg ? *b.reg : a.emitter().integer(a.kind(), b.number));
}

std::string operand_list(int first, int count) {
  std::string list;
  for (int i = 0; i < count; ++i) list += fmt::format("{}${}", i == 0 ? "" : ", ", first + i);
  return "{" + list + "}";
}

}  // namespace octile::nvptx
