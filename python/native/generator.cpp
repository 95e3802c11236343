// The C interface of octile.Generator. Arguments and replies are JSON, and it needs no PyTorch.
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>

#include "octile/compiler/support/error.h"
#include "octile/runtime/device/open.h"
#include "octile/runtime/infer/engine.h"
#include "octile/runtime/infer/prompt_records.h"
#include "octile/runtime/memory/runtime.h"
#include "octile/runtime/models/model_folder.h"

namespace octile::python {
namespace {

using nlohmann::json;

class Generator {
 public:
  // The reply lasts until the next call. No exception may reach Python's frames.
  const char* call(std::string_view function, const char* arguments) {
    io::Json reply;
    try {
      reply["result"] = dispatch(function, json::parse(arguments));
    } catch (const InputError& error) {
      reply = {{"bad_input", error.what()}};
    } catch (const json::exception& error) {
      reply = {{"bad_input", error.what()}};
    } catch (const std::exception& error) {
      reply = {{"failure", error.what()}};
    }
    reply_ = io::to_text(reply);
    return reply_.c_str();
  }

 private:
  io::Json dispatch(std::string_view function, const json& arguments) {
    if (function == "open") return open(arguments);
    if (function == "save_tokenizer") return save_tokenizer(arguments.at("folder"));
    if (function == "start") return start(arguments);
    if (function == "step") return step();
    engine_.reset();
    records_.reset();
    return {};
  }

  // Returns the notices, as start() does.
  io::Json open(const json& arguments) {
    const models::StoredModel& stored = stored_.emplace(models::open_model(arguments.at("model")));
    const std::string precision = arguments.at("precision");
    options_ = {arguments.at("batch"), arguments.at("step_tokens"), arguments.at("kv_cache_tokens"),
                arguments.at("fp8_kv_cache")};
    const Context& context =
        runtime_.emplace(open_device({.device = arguments.at("device")})).context();
    model_ = stored.load(context, stored.named_options(precision, context.target()));
    return stored.notices_for(precision, context.target());
  }

  [[nodiscard]] io::Json save_tokenizer(const std::string& folder) const {
    require(stored_->tokenizer != nullptr, "messages need a tokenizer, and this model has none");
    stored_->tokenizer->save(folder);
    return {};
  }

  // `chats` has the ids of each record that has messages, in order.
  io::Json start(const json& arguments) {
    const auto next_chat = [chats = arguments.at("chats"), next = 0](const io::Json&) mutable {
      return chats.at(next++).get<std::vector<std::int32_t>>();
    };
    infer::PromptRecords& records =
        records_.emplace(*stored_, arguments.at("defaults"), options_, next_chat);
    for (const json& record : arguments.at("records"))
      records.add(record, fmt::format("prompts[{}]", records.requests().size()));
    engine_.emplace(runtime_->context(), *model_, records.requests(), records.options());
    return records.notices();
  }

  // Returns an index and a result for each completion that has ended.
  io::Json step() {
    io::Json finished = io::Json::array();
    for (const auto& [index, completion] : engine_->step())
      finished.push_back(io::Json::array({index, records_->result(index, completion)}));
    return finished;
  }

  std::optional<models::StoredModel> stored_;
  infer::BatchOptions options_;
  std::optional<Runtime> runtime_;
  std::unique_ptr<InferenceModel> model_;
  std::optional<infer::PromptRecords> records_;
  std::optional<infer::Engine> engine_;
  std::string reply_;
};

}  // namespace

extern "C" {

void* octile_generator_create() { return new Generator; }

const char* octile_generator_call(void* generator, const char* function, const char* arguments) {
  return static_cast<Generator*>(generator)->call(function, arguments);
}

void octile_generator_destroy(void* generator) { delete static_cast<Generator*>(generator); }

}  // extern "C"
}  // namespace octile::python
