#include "octile/runtime/infer/prompt_records.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "octile/compiler/support/error.h"
#include "octile/runtime/infer/engine.h"
#include "octile/runtime/io/example_encoding.h"

namespace octile::infer {
namespace {

using io::JsonView;

constexpr auto kKeys =
    std::to_array<std::string_view>({"prompt", "token_ids", "messages", "id", "max_tokens",
                                     "temperature", "top_k", "top_p", "seed"});
constexpr int kMostTokens = 1 << 24;
constexpr std::int64_t kLargestSeed = std::numeric_limits<std::int64_t>::max();

// Adds the record's place to a complaint of code that knows none.
auto located(const JsonView& record, const auto& work) {
  try {
    return work();
  } catch (const InputError& error) {
    reject("'{}': {}", record.path(), error.what());
  }
}

// A table's export writes 8.0 for 8 where the column has gaps.
void restore_whole_numbers(nlohmann::json& record) {
  for (const char* key : {"max_tokens", "top_k", "seed"}) {
    const double value = record[key].is_number_float() ? record[key].get<double>() : NAN;
    if (value == std::trunc(value) && std::abs(value) < 0x1p53)
      record[key] = static_cast<std::int64_t>(value);
  }
}

std::int64_t read_seed(const JsonView& field) {
  const io::Json seed = field.to_json();
  if (!seed.is_number_integer() || seed.get<std::uint64_t>() > kLargestSeed)
    field.reject(fmt::format("must be a whole number from 0 to {}", kLargestSeed));
  return seed.get<std::int64_t>();
}

SamplingOptions read_sampling(const JsonView& record) {
  const JsonView temperature = record["temperature"];
  const JsonView top_k = record["top_k"], top_p = record["top_p"];
  SamplingOptions sampling;
  if (!top_k.is_null()) sampling.top_k = top_k.integer(0, kMostTokens);
  if (!top_p.is_null()) sampling.top_p = top_p.real(0, 1);
  const bool draws = sampling.top_k > 0 || !top_p.is_null();
  sampling.temperature = temperature.is_null() ? (draws ? 1 : 0) : temperature.real(0, 100);
  return sampling;
}

// All but the prompt.
Request read_settings(const JsonView& record) {
  Request request{.sampling = read_sampling(record)};
  if (const JsonView most = record["max_tokens"]; !most.is_null())
    request.max_tokens = most.integer(1, kMostTokens);
  if (const JsonView seed = record["seed"]; !seed.is_null())
    request.sampling.seed = read_seed(seed);
  return request;
}

io::Json read_messages(const JsonView& messages) {
  const std::vector<JsonView> all = messages.items();
  if (all.empty()) messages.reject("is empty");
  for (const JsonView& message : all) {
    std::ignore = message["role"].text();
    if (message["tool_calls"].is_null() && !message["content"].to_json().is_array())
      std::ignore = message["content"].text();
  }
  return messages.to_json();
}

}  // namespace

PromptRecords::PromptRecords(const models::StoredModel& model, nlohmann::json defaults,
                             const BatchOptions& options, ChatTemplate chat_template)
    : model_(&model),
      vocabulary_(model.spec.vocabulary, model.is_text, model.tokenizer),
      defaults_(std::move(defaults)),
      options_(options),
      chat_template_(std::move(chat_template)) {
  // Checked here, or an error in a default would name the first record.
  restore_whole_numbers(defaults_);
  const JsonView fields(defaults_, "generate");
  const SamplingOptions sampling = read_settings(fields).sampling;
  located(fields, [&] { sampling.validate(); });
  // `transformers` may choose any row of the head, even one that the tokenizer cannot spell.
  if (!model.is_imported) options_.symbols = vocabulary_.symbols();
}

void PromptRecords::add(nlohmann::json record, const std::string& place) {
  require(record.is_object(), R"('{}' must be an object, such as {{"prompt": "Hello"}})", place);
  const bool has_own_seed = !record["seed"].is_null();
  for (const auto& [key, value] : defaults_.items()) {
    if (record[key].is_null()) record[key] = value;
  }
  restore_whole_numbers(record);
  const JsonView fields(std::move(record), place);
  for (const std::string& key : fields.keys()) {
    if (std::ranges::count(kKeys, key) == 0) unused_keys_.insert(key);
  }

  Request request = read_settings(fields);
  const std::uint64_t seed = request.sampling.seed;
  // A long stride, or jobs with neighbouring seeds would share most of their draws.
  constexpr std::uint64_t kStride = 0x9E3779B97F4A7C15;
  request.sampling.seed = static_cast<std::int64_t>(
      (seed + (has_own_seed ? 0 : requests_.size() * kStride)) & kLargestSeed);
  read_prompt(fields, request);
  located(fields, [&] { validate(request, model_->spec, options_); });
  requests_.push_back(std::move(request));
  ids_.push_back(fields["id"].to_json());
}

void PromptRecords::read_prompt(const JsonView& record, Request& request) {
  const JsonView text = record["prompt"], ids = record["token_ids"], messages = record["messages"];
  require(int{text.is_null()} + int{ids.is_null()} + int{messages.is_null()} == 2,
          R"('{}' needs exactly one of "prompt", "token_ids" and "messages")", record.path());
  request.end_tokens = model_->end_tokens;
  if (!text.is_null()) {
    const std::string& prompt = text.text();
    request.prompt = located(record, [&] { return vocabulary_.encode(prompt); });
  } else if (!ids.is_null()) {
    for (const JsonView& id : ids.items())
      request.prompt.push_back(id.integer(0, model_->spec.vocabulary - 1));
  } else {
    if (!model_->tokenizer) messages.reject("need a tokenizer, and this model has none");
    const io::Json chat = read_messages(messages);
    request.prompt = located(record, [&] { return chat_template_(chat); });
    if (!chat_end_tokens_) {
      chat_end_tokens_ = model_->end_tokens;
      io::reconcile_end_tokens(*model_->tokenizer, *chat_end_tokens_, notices_);
    }
    request.end_tokens = *chat_end_tokens_;
  }
}

std::vector<std::string> PromptRecords::notices() const {
  constexpr std::size_t kMostShown = 8;
  std::vector<std::string> all = notices_, keys;
  for (const std::string& key : unused_keys_) {
    if (keys.size() < kMostShown) keys.push_back(io::to_text(key));
  }
  if (unused_keys_.size() > kMostShown) keys.emplace_back("and others");
  if (!keys.empty())
    all.push_back(fmt::format("these keys of the prompts are not used: {}", fmt::join(keys, ", ")));
  return all;
}

io::Json PromptRecords::result(std::size_t index, const Completion& completion) const {
  const std::span tokens = completion.tokens;
  io::Json object;
  if (!ids_[index].is_null()) object["id"] = ids_[index];
  object["text"] = vocabulary_.decode(tokens.first(tokens.size() - (completion.stopped ? 1 : 0)));
  object["token_ids"] = completion.tokens;
  object["finish_reason"] = completion.stopped ? "stop" : "length";
  object["prompt_tokens"] = requests_[index].prompt.size();
  return object;
}

}  // namespace octile::infer
