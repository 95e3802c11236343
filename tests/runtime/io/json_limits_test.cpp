#include <filesystem>
#include <nlohmann/json.hpp>

#include "octile/runtime/io/json.h"
#include "octile/runtime/io/json_view.h"
#include "octile/runtime/io/safetensors.h"
#include "octile/runtime/tuning/call_list.h"
#include "tests/support/rejects.h"
#include "tests/support/scratch_folder.h"

namespace octile::io {
namespace {

using namespace std::string_literals;

const std::string kShapes = R"([{"op": "gemm", "m": 16, "n": 32, "k": 64}])";

// Of ASCII text.
std::vector<std::string> as_editors_save(const std::string& text) {
  std::string little, big;
  for (const char letter : text) {
    little += {letter, '\0'};
    big += {'\0', letter};
  }
  return {"\xEF\xBB\xBF" + text + "\r\n", "\xFF\xFE" + little, "\xFE\xFF" + big, little, big};
}

std::string object_of(int keys, const std::string& value) {
  std::string text = "{";
  for (int key = 0; key < keys; ++key) text += fmt::format(R"("{}":{},)", key, value);
  text.back() = '}';
  return text;
}

TEST(JsonFiles, AreReadAsEditorsSaveThem) {
  const ScratchFolder folder;
  for (const std::string& text : as_editors_save(kShapes)) {
    EXPECT_EQ(read_calls(folder.write("shapes.json", text)).size(), 1);
  }
  for (const std::string& text : as_editors_save(R"({"n_embd": 48})")) {
    EXPECT_EQ(JsonView(folder.write("config.json", text))["n_embd"].integer(1, 100), 48);
  }
}

TEST(JsonFiles, AreRefusedBeyondTheirLimits) {
  const ScratchFolder folder;
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  const auto shapes = [&](const std::string& text) { read_calls(folder.write("a", text)); };
  const auto view = [&](const std::string& text) { JsonView(folder.write("a", text)); };

  EXPECT_REJECTS(shapes(R"([{"op": "gemm", "m": )" + nested(200000) + "}]"), "more than 32 deep");
  EXPECT_REJECTS(shapes("[" + object_of(32769, "0") + "]"), "more than 32768 keys");
  EXPECT_REJECTS(shapes(R"([{"op": "gemm", "m": 1, "m": 2}])"), "the key 'm' twice");
  EXPECT_REJECTS(shapes(kShapes + "\0"s + kShapes), "a zero byte");
  EXPECT_NO_THROW(view(object_of(1, nested(31))));
  EXPECT_REJECTS(view(object_of(1, nested(32))), "more than 32 deep");

  const std::string huge = folder.write("huge", "");
  std::filesystem::resize_file(huge, 300 << 20);
  EXPECT_REJECTS(read_calls(huge), "larger than the limit of 256.0 MiB");
  EXPECT_REJECTS(JsonView{huge}, "larger than the limit of 256.0 MiB");
  EXPECT_REJECTS(read_json(huge), "larger than the limit of 16.0 MiB");
  EXPECT_REJECTS(parse_json(std::string(17 << 20, ' '), "a line"), "the limit of 16.0 MiB");
}

TEST(JsonFiles, HoldEveryKindOfValue) {
  const std::string text = R"({"z":[1,-2,0.5,[],[null,{"a":true}]],"a":{"b":"c","d":{}},"e":1e3})";
  EXPECT_EQ(parse_json("// a comment\n" + text, "a line").dump(), Json::parse(text).dump());
  EXPECT_EQ(parse_json("18446744073709551615", "a line"), ~std::uint64_t{0});

  const ScratchFolder folder;
  EXPECT_EQ(JsonView(folder.write("a", R"({"n": [1], "n": 2})"))["n"].integer(1, 9), 2);
}

TEST(JsonFiles, AnEndlessStreamIsRefusedAtTheLimit) {
  EXPECT_REJECTS(read_json("/dev/zero"), "larger than the limit of 16.0 MiB");
  EXPECT_REJECTS(read_calls("/dev/zero"), "larger than the limit of 256.0 MiB");
}

TEST(JsonFiles, ShapesWhoseArithmeticWouldOverflowAreRefused) {
  const ScratchFolder folder;
  const auto read = [&](const std::string& entry) {
    read_calls(folder.write("a", "[{" + entry + "}]"));
  };
  EXPECT_REJECTS(read(R"("op": "layer_norm_forward", "width": 1073741824)"), "0 to 536870912");
  EXPECT_REJECTS(read(R"("op": "cast", "columns": 1073741824, "swiglu": true)"), "0 to 536870912");
  EXPECT_REJECTS(read(R"("op": "attention_forward", "batch": 1e9, "heads": 1e9, "length": 1e9)"),
                 "multiply to more than 2^62");
}

TEST(JsonFiles, VocabulariesAndTensorListsHaveAnyNumberOfKeys) {
  const ScratchFolder folder;
  EXPECT_EQ(JsonView(folder.write("a", object_of(33000, "0"))).keys().size(), 33000);

  const std::string header =
      object_of(33000, R"({"dtype":"F32","shape":[0],"data_offsets":[0,0]})");
  const std::uint64_t bytes = header.size();
  const std::string prefix(reinterpret_cast<const char*>(&bytes), sizeof bytes);
  EXPECT_EQ(SafetensorsFile(folder.write("b", prefix + header)).tensors().size(), 33000);
}

}  // namespace
}  // namespace octile::io
