#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/data_flags.h"
#include "cli/hub.h"
#include "cli/model_flags.h"
#include "cli/preparing.h"
#include "octile/compiler/support/error.h"
#include "octile/compiler/support/notice.h"
#include "octile/runtime/io/new_folder.h"
#include "octile/runtime/models/hub_model.h"

namespace octile::cli {
namespace {

class Prepare final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.path("--model", "DIR", model_, "The model or tokenizer that the data is for");
    flags.texts("--data", "FILE", data_, "JSON, JSON Lines, CSV or Parquet, or folders of them");
    flags.path("--out", "DIR", out_, "A new folder, which --data of the other commands takes");
    declare_bad_records(flags, encoding_.bad_records);
    flags.text("--encoding", "NAME", text_encoding_, "Of the text, such as cp1252 (Unicode)");
  }

  void run(const CommonFlags& common) override {
    require(!model_.empty(),
            "--model is missing; give the model or tokenizer that the data is for");
    require(!data_.empty(), "--data is missing; give files or folders of records");
    require(!out_.empty(), "--out is missing; give a new folder for the prepared data");
    const io::NewFolder out(out_);
    open_tokenizer();
    Json summary;
    out.publish([&](const std::string& folder) {
      summary = prepare_into(folder, data_, encoding_, text_encoding_);
    });
    for (const Json& line : summary["notices"]) notice(line.get<std::string>());
    const std::int64_t examples = summary["examples"], tokens = summary["tokens"],
                       scored = summary["scored_tokens"];
    if (!common.json) {
      return print_line(fmt::format("{} examples of {} tokens, {} of them scored, saved to '{}'",
                                    examples, tokens, scored, printable(out_)));
    }
    summary.erase("notices");
    summary["out"] = out_;
    print_json(summary);
  }

 private:
  void open_tokenizer() {
    const std::string folder = folder_of(model_, HubFiles::tokenizer);
    if (io::TokenizerFolder::is_in(folder)) {
      encoding_.tokenizer = std::make_shared<io::TokenizerFolder>(folder);
      encoding_.end_tokens = models::read_end_tokens(folder);
    } else {
      const models::StoredModel run = models::open_model(folder, folder_of_model);
      require(run.tokenizer != nullptr, "'{}' has no tokenizer", model_);
      encoding_.tokenizer = run.tokenizer;
      encoding_.end_tokens = run.end_tokens;
    }
    std::vector<std::string> notices;
    io::reconcile_end_tokens(*encoding_.tokenizer, encoding_.end_tokens, notices);
    for (const std::string& line : notices) notice(line);
  }

  std::string model_, out_, text_encoding_;
  std::vector<std::string> data_;
  io::ExampleEncoding encoding_;
};

}  // namespace

std::unique_ptr<Command> make_prepare() { return std::make_unique<Prepare>(); }

}  // namespace octile::cli
