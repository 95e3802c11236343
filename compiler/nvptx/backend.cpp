#include "octile/compiler/nvptx/backend.h"

#include <llvm/Config/llvm-config.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Pass.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Scalar.h>
#include <llvm/Transforms/Utils.h>

#include "octile/compiler/nvptx/compile.h"
#include "octile/compiler/support/error.h"

namespace octile::nvptx {
namespace {

std::unique_ptr<llvm::TargetMachine> make_machine(const Target& target) {
  const llvm::Triple triple("nvptx64-nvidia-cuda");
  static const llvm::Target* const nvptx = [&] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    // Hoisted addresses and descriptors would fill the registers. This LLVM is ours alone.
    const std::array options = {"octile", "-disable-machine-licm"};
    llvm::cl::ParseCommandLineOptions(options.size(), options.data());
    std::string error;
    return llvm::TargetRegistry::lookupTarget(triple, error);
  }();
  invariant(nvptx != nullptr, "LLVM has no NVPTX back end");
  return std::unique_ptr<llvm::TargetMachine>(nvptx->createTargetMachine(
      triple, target.name(), fmt::format("+ptx{}", target.ptx_version()), {}, std::nullopt));
}

}  // namespace

std::string run_backend(llvm::Module& module, const Target& target, Output output) {
  std::string problems;
  llvm::raw_string_ostream report(problems);
  if (llvm::verifyModule(module, &report)) internal_error("the lowering is malformed: " + problems);

  const std::unique_ptr<llvm::TargetMachine> machine = make_machine(target);
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());

  // The lowering has already unrolled and vectorised, and the assembler hoists and schedules with
  // the register budget in view. So LLVM only removes what the lowering repeats.
  llvm::legacy::PassManager passes;
  passes.add(llvm::createPromoteMemoryToRegisterPass());
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createDeadCodeEliminationPass());
  passes.add(llvm::createCFGSimplificationPass());

  llvm::SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  if (output == Output::ptx) {
    machine->addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::AssemblyFile);
  }
  passes.run(module);
  if (output == Output::llvm_ir) module.print(stream, nullptr);
  return text.str().str();
}

std::string llvm_version() { return LLVM_VERSION_STRING; }

}  // namespace octile::nvptx
