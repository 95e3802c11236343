#include "octile/compiler/nvptx/compile.h"

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/output.h"
#include "octile/autotune/registry.h"
#include "octile/autotune/shorthand.h"
#include "octile/compiler/ir/printer.h"
#include "octile/compiler/support/error.h"

namespace octile::cli {
namespace {

void list_ops(bool json) {
  for (const std::string& op : autotune::op_names()) {
    if (!json) {
      print_line(op);
      continue;
    }
    const autotune::AnyProblem problem = autotune::expand({op});
    Json fields = Json::object();
    for (const autotune::Field& field : problem.fields()) {
      fields[std::string(field.name)] = field.text();
    }
    print_json({{"op", op}, {"fields", fields}});
  }
}

class Compile final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.text("op", "OP", wanted_.op, "The op to show");
    flags.texts("fields", "FIELD=VALUE", wanted_.fields, "Any field; --list --json shows them");
    flags.text("--shape", "S", wanted_.shape, "The op's sizes, such as 4096x4096x4096");
    flags.text("--dtype", "T", wanted_.dtype, "Such as e4m3, bf16 or f32");
    flags.choice("--emit", {"ir", "llvm", "ptx"}, stage_, "The stage to show (ptx)");
    flags.toggle("--list", list_, "Print the ops' names");
  }

  void run(const CommonFlags& common) override {
    if (list_) {
      list_ops(common.json);
      return;
    }
    require(!wanted_.op.empty(), "name an op; 'octile compile --list' prints them");
    const Target target = common.arch.empty() ? Target::gpu(90) : Target::parse(common.arch);
    require(!target.is_cpu() || stage_ == "ir", "the CPU interprets tile IR, so use --emit ir");
    const autotune::AnyProblem problem = autotune::expand(wanted_);
    const ops::Candidate candidate = problem.list_candidates(target).front();
    const ops::Plan plan = candidate.build();

    for (const ir::Kernel& kernel : plan.kernels) {
      const std::string text = emit(kernel, target);
      if (common.json) {
        print_json({{"kernel", kernel.name}, {"text", text}});
      } else {
        print(text);
      }
    }
    if (!common.json) return;
    print_json({{"problem", problem.name()},
                {"candidate", candidate.name},
                {"arch", target.name()},
                {"emit", stage_},
                {"kernels", plan.kernels.size()}});
  }

 private:
  [[nodiscard]] std::string emit(const ir::Kernel& kernel, const Target& target) const {
    if (stage_ == "ir") return ir::print(kernel);
    return stage_ == "llvm" ? nvptx::emit_llvm(kernel, target) : nvptx::compile(kernel, target).ptx;
  }

  autotune::Shorthand wanted_;
  std::string stage_ = "ptx";
  bool list_ = false;
};

}  // namespace

std::unique_ptr<Command> make_compile() { return std::make_unique<Compile>(); }

}  // namespace octile::cli
