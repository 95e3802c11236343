#include "octile/runtime/io/json_text.h"

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <vector>

#include "octile/autotune/files.h"
#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"
#include "octile/runtime/io/text_encoding.h"

namespace octile::io {
namespace {

// Builds a document from the parser's events, and stops at the first that breaks a limit.
template <class Json>
class LimitedBuilder final : public Json::json_sax_t {
 public:
  LimitedBuilder(const std::string& source, KeyRules rules) : source_(source), rules_(rules) {}

  // Nothing if the syntax is bad, and then error() says where.
  std::optional<Json> parse(std::string_view text, bool allow_comments) {
    // The parser takes a zero byte for the end, and would drop what follows without a word.
    require(text.find_first_not_of('\0', text.find('\0')) == std::string_view::npos,
            "'{}' is not valid JSON: it has a zero byte", source_);
    if (!Json::sax_parse(text, this, Json::input_format_t::json, /*strict=*/true, allow_comments)) {
      return std::nullopt;
    }
    return std::optional<Json>(std::in_place, std::move(root_));
  }
  [[nodiscard]] const std::string& error() const { return error_; }

  bool start_object(std::size_t) override { return open(Json::object()); }
  bool start_array(std::size_t) override { return open(Json::array()); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }
  bool key(std::string& name) override {
    auto& members = open_.back().value->template get_ref<typename Json::object_t&>();
    const std::size_t before = members.size();
    if constexpr (std::same_as<Json, nlohmann::ordered_json>) {
      // Its own search is linear, which a large object would make quadratic.
      const bool is_new = open_.back().keys.insert(name).second;
      next_ = is_new ? &members.emplace_back(name, nullptr).second : &members[name];
    } else {
      next_ = &members[name];
    }
    require(members.size() > before || rules_.may_repeat, "'{}' gives the key '{}' twice", source_,
            name);
    require(members.size() <= rules_.most, "'{}' has an object of more than {} keys", source_,
            rules_.most);
    return true;
  }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(std::int64_t value) override { return add(value); }
  bool number_unsigned(std::uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string&) override { return add(value); }
  bool string(std::string& value) override { return add(value); }
  bool binary(typename Json::binary_t&) override { return false; }  // text has none
  bool parse_error(std::size_t, const std::string&,
                   const typename Json::exception& error) override {
    constexpr std::size_t kMaxQuoted = 240;
    const std::string_view message = error.what();  // after "[json.exception.parse_error.101] "
    error_ = message.substr(message.find(' ') + 1, kMaxQuoted);
    return false;
  }

 private:
  struct Container {
    Json* value;
    std::set<std::string> keys;
  };

  bool add(Json value) {
    if (!open_.empty() && open_.back().value->is_array()) {
      next_ = &open_.back().value->emplace_back();
    }
    *next_ = std::move(value);
    return true;
  }
  bool open(Json container) {
    constexpr std::size_t kMaxDepth = 32;
    require(open_.size() < kMaxDepth, "'{}' nests more than {} deep", source_, kMaxDepth);
    add(std::move(container));
    open_.push_back({next_});
    return true;
  }
  bool close() {
    open_.pop_back();
    return true;
  }

  const std::string& source_;
  KeyRules rules_;
  Json root_;
  Json* next_ = &root_;          // where a value goes, unless it is in a list
  std::vector<Container> open_;  // only the innermost grows, so none of them moves
  std::string error_;
};

}  // namespace

std::string read_json_text(const std::string& path, std::size_t most_bytes) {
  std::error_code has_no_size;  // as a pipe
  const std::size_t bytes = std::filesystem::file_size(path, has_no_size);
  if (!has_no_size) require_json_size(bytes, most_bytes, path);
  std::optional<std::string> text = autotune::read_file(path, most_bytes + 1);
  if (!text) reject("cannot read '{}': {}", path, std::strerror(errno));
  require_json_size(text->size(), most_bytes, path);
  require(!text->empty(), "'{}' is empty", path);
  return as_utf8(*std::move(text), path);
}

void require_json_size(std::size_t bytes, std::size_t most, const std::string& source) {
  require(bytes <= most, "'{}' is larger than the limit of {} for such JSON", source,
          format_bytes(most));
}

template <class Json>
Json parse_json_as(std::string_view text, const std::string& source, KeyRules rules) {
  LimitedBuilder<Json> builder(source, rules);
  std::optional<Json> json = builder.parse(text, /*allow_comments=*/true);
  require(json.has_value(), "'{}' is not valid JSON: {}", source, builder.error());
  return *std::move(json);
}

template nlohmann::json parse_json_as(std::string_view, const std::string&, KeyRules);
template nlohmann::ordered_json parse_json_as(std::string_view, const std::string&, KeyRules);

nlohmann::json parse_strict_json(std::string_view text, const std::string& source, KeyRules rules) {
  LimitedBuilder<nlohmann::json> builder(source, rules);
  return builder.parse(text, /*allow_comments=*/false).value_or(nullptr);
}

}  // namespace octile::io
