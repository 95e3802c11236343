#include "octile/compiler/nvptx/compile.h"

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/output.h"
#include "octile/autotune/registry.h"
#include "octile/autotune/shorthand.h"
#include "octile/compiler/ir/parser.h"
#include "octile/compiler/ir/printer.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/io/file.h"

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
    flags.text("op", "OP", wanted_.op, "The op to show, or a file of tile IR");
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
    // No op's name has either character.
    const bool is_file = wanted_.op.find_first_of("./") != std::string::npos;
    Json summary;
    const std::vector<ir::Kernel> kernels = is_file ? read(summary) : build(target, summary);

    for (const ir::Kernel& kernel : kernels) {
      const std::string text = emit(kernel, target);
      if (common.json) {
        print_json({{"kernel", kernel.name}, {"text", text}});
      } else {
        print(text);
      }
    }
    if (!common.json) return;
    summary.update({{"arch", target.name()}, {"emit", stage_}, {"kernels", kernels.size()}});
    print_json(summary);
  }

 private:
  std::vector<ir::Kernel> build(const Target& target, Json& summary) const {
    const autotune::AnyProblem problem = autotune::expand(wanted_);
    const ops::Candidate candidate = problem.list_candidates(target).front();
    summary = {{"problem", problem.name()}, {"candidate", candidate.name}};
    return candidate.build().kernels;
  }

  std::vector<ir::Kernel> read(Json& summary) const {
    require(wanted_.fields.empty() && wanted_.shape.empty() && wanted_.dtype.empty(),
            "a file of tile IR takes no fields, --shape or --dtype");
    summary = {{"file", wanted_.op}};
    return ir::parse(io::MappedFile(wanted_.op).text(), wanted_.op);
  }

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
