#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <numeric>
#include <set>

#include "octile/runtime/io/dataset.h"
#include "octile/runtime/io/run_folder.h"
#include "octile/runtime/io/safetensors.h"
#include "octile/runtime/io/tensor_file.h"
#include "octile/runtime/io/weight_files.h"
#include "tests/support/device_fixture.h"
#include "tests/support/rejects.h"
#include "tests/support/scratch_folder.h"

namespace octile::io {
namespace {

using ::testing::ElementsAre;
using Ids = std::vector<std::int32_t>;

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

std::string safetensors(const std::string& header, const std::string& data) {
  return bytes_of<std::uint64_t>({header.size()}) + header + data;
}

std::string shard_header(std::int32_t magic, std::int32_t version, std::int32_t count) {
  Ids header = {magic, version, count};
  header.resize(256);
  return bytes_of(header);
}

template <class T>
std::string counting(int count) {
  std::vector<T> ids(count);
  std::iota(ids.begin(), ids.end(), 0);
  return bytes_of(ids);
}

Ids all_of(const Corpus& corpus, int vocabulary = 1 << 20) {
  Ids ids(corpus.size());
  corpus.read(0, ids, vocabulary);
  return ids;
}

TEST(Safetensors, WritesTheFormatsExactBytes) {
  const ScratchFolder folder;
  const Context& context = cpu_context();
  save_tensors(context, folder.path("t"),
               {{"b", make_tensor(context, bf16, {1}, {1})},
                {"a", make_tensor(context, f32, {2, 1}, {1, -2})}});
  EXPECT_EQ(folder.read("t"),
            safetensors(R"({"__metadata__":{"format":"pt"},)"
                        R"("a":{"dtype":"F32","shape":[2,1],"data_offsets":[0,8]},)"
                        R"("b":{"dtype":"BF16","shape":[1],"data_offsets":[8,10]}}  )",
                        bytes_of<float>({1, -2}) + "\x80\x3F"));
}

TEST(Safetensors, LoadingConvertsFloatsAndChecksNamesAndShapes) {
  const ScratchFolder folder;
  const Context& context = cpu_context();
  const std::string path =
      folder.write("t", safetensors(R"({"w":{"dtype":"F16","shape":[2],"data_offsets":[0,4]}} )",
                                    bytes_of<std::uint16_t>({0x3C00, 0xC100})));
  const Tensor w = context.zeros(f32, {2});
  load_tensors(context, path, {{"w", w}});
  EXPECT_THAT(context.read_floats(w), ElementsAre(1, -2.5));

  EXPECT_REJECTS(load_tensors(context, path, {{"v", w}}), "has no tensor 'v'");
  EXPECT_REJECTS(load_tensors(context, path, {}), "'w', which the model has no place for");
  EXPECT_REJECTS(load_tensors(context, path, {{"w", context.zeros(f32, {1, 2})}}),
                 "is f16 [2], but the model needs f32 [1, 2]");
}

TEST(Safetensors, NamesWhatIsWrongWithAFile) {
  const auto one = [](const std::string& type, const std::string& shape, const std::string& range) {
    return R"({"w":{"dtype":")" + type + R"(","shape":)" + shape + R"(,"data_offsets":)" + range +
           "}}";
  };
  const std::string four = "1234";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "is not a safetensors file"},
      {"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"},
      {bytes_of<std::uint64_t>({~0ULL}) + "{}", "the limit is"},
      {bytes_of<std::uint64_t>({100}) + "{}", "cut short, inside its header"},
      {safetensors("{", ""), "not valid JSON"},
      {safetensors(R"({"w":1})", ""), "needs a dtype"},
      {safetensors(R"({"w":1,"w":1})", ""), "the key 'w' twice"},
      {safetensors(R"({"w":)" + std::string(40, '['), ""), "nests more than 32 deep"},
      {safetensors(one("F32", "[-1]", "[0,4]"), four), "needs a dtype"},
      {safetensors(one("F24", "[1]", "[0,4]"), four), "the unknown type F24"},
      {safetensors(one("F4", "[9]", "[0,4]"), four), "do not fit its shape"},
      {safetensors(one("F32", "[2]", "[0,4]"), four), "do not fit its shape"},
      {safetensors(one("F32", "[4611686018427387905]", "[0,4]"), four), "do not fit its shape"},
      {safetensors(one("F32", "[2]", "[0,8]"), four), "ends 4 bytes after the file"},
      {safetensors(one("F16", "[1]", "[2,4]"), four), "leaves a gap"},
      {safetensors(one("F16", "[1]", "[0,2]"), four), "2 bytes that belong to no tensor"},
  };
  const ScratchFolder folder;
  for (const auto& [contents, message] : cases) {
    EXPECT_REJECTS(SafetensorsFile(folder.write("t", contents)), message);
  }
}

TEST(WeightFiles, OpensEveryTypeAndLeavesOutExtraState) {
  const ScratchFolder folder;
  const std::string header = R"({
    "a._extra_state": {"dtype": "U8", "shape": [0], "data_offsets": [0, 0]},
    "b._extra_state": {"dtype": "U8", "shape": [3], "data_offsets": [0, 3]},
    "packed": {"dtype": "F4", "shape": [2, 3], "data_offsets": [3, 6]},
    "scalar": {"dtype": "F64", "shape": [], "data_offsets": [6, 14]}})";
  folder.write("model.safetensors.index.json", "left from an earlier save");
  folder.write("model.safetensors", safetensors(header, std::string(14, 'x')));
  const WeightFiles files(folder.path());
  ASSERT_EQ(files.tensors().size(), 2);
  EXPECT_EQ(files.tensors().at("packed")->bytes.size(), 3);
  EXPECT_EQ(files.tensors().at("scalar")->type_name(), "F64");
  EXPECT_FALSE(is_float(files.tensors().at("scalar")->element));
}

TEST(Corpus, ReadsEveryEncoding) {
  const ScratchFolder folder;
  const std::string narrow = bytes_of<std::uint16_t>({7, 50256, 300, 9});
  const std::string wide = bytes_of<std::uint32_t>({7, 50256, 300, 9});
  for (const std::string& path :
       {folder.write("a.bin", shard_header(20240520, 1, 4) + narrow),
        folder.write("b.bin", shard_header(20240801, 7, 4) + wide), folder.write("c.bin", narrow),
        folder.write("d.bin", wide), folder.write("e.u16", narrow), folder.write("f.u32", wide)}) {
    EXPECT_THAT(all_of(Corpus({path})), ElementsAre(7, 50256, 300, 9)) << path;
  }
  EXPECT_THAT(all_of(Corpus({folder.write("g.txt", "\xEF\xBB\xBFh\xC3\xA9\r\n")})),
              ElementsAre('h', 0xC3, 0xA9, '\n'));
}

TEST(Corpus, ReadsCrlfAsLfFromAnyPosition) {
  // Lines of every length, so that some ending falls on any boundary. A lone CR is no ending.
  std::string clean, windows;
  for (int line = 0; line < 9000; ++line) {
    const std::string words = std::string("a\rbcdefg").substr(0, line % 3 == 0 ? 0 : 3 + line % 5);
    clean += words + "\n";
    windows += words + "\r\n";
  }
  clean += '\r', windows += '\r';
  const ScratchFolder folder;
  const Corpus corpus({folder.write("windows.txt", windows)});
  ASSERT_EQ(all_of(corpus), Ids(clean.begin(), clean.end()));
  for (std::int64_t first = 0; first + 3 <= corpus.size(); ++first) {
    const auto from = clean.begin() + first;
    ASSERT_EQ(all_of(corpus.slice(first, 3)), Ids(from, from + 3)) << first;
  }
}

TEST(Corpus, TellsRawWidthsApartForSmallAndLargeVocabularies) {
  const ScratchFolder folder;
  for (const std::uint32_t vocabulary : {2, 4, 96, 50257, 128256, 262144}) {
    std::vector<std::uint32_t> ids;
    for (const float x : random_floats(2000, vocabulary, 1e7F)) {
      ids.push_back(static_cast<std::uint32_t>(std::abs(x) / 16) % vocabulary);
    }
    EXPECT_EQ(Corpus({folder.write("wide.bin", bytes_of(ids))}).encoding(), "uint32") << vocabulary;
    const std::vector<std::uint16_t> narrow(ids.begin(), ids.end());
    EXPECT_EQ(Corpus({folder.write("narrow.bin", bytes_of(narrow))}).encoding(), "uint16")
        << vocabulary;
  }
}

TEST(Corpus, JoinsFilesAndSlices) {
  const ScratchFolder folder;
  const Corpus corpus({folder.write("a", "abc"), folder.write("b", "d"), folder.write("c", "ef")});
  EXPECT_THAT(all_of(corpus.slice(1, 5).slice(1, 3)), ElementsAre('c', 'd', 'e'));
}

TEST(Corpus, MapsAFileOfManyGigabytes) {
  const auto peak_kilobytes = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
  };
  constexpr std::int64_t kZeros = std::int64_t{1} << 32;
  const ScratchFolder folder;
  const std::string path = folder.write("données 大.u16", "");
  std::filesystem::resize_file(path, 2 * kZeros);  // a hole, which takes no room on disk
  OutputFile(path, OutputFile::Mode::append).write(bytes_of<std::uint16_t>({7, 9}));

  const auto before = peak_kilobytes();
  EXPECT_THAT(all_of(Corpus({path}).slice(kZeros - 1, 3)), ElementsAre(0, 7, 9));
  EXPECT_LT(peak_kilobytes() - before, 100'000);
}

TEST(Corpus, NamesWhatIsWrongWithAFile) {
  const ScratchFolder folder;
  const auto open = [&](const std::string& name, const std::string& contents) {
    Corpus({folder.write(name, contents)}).check(100);
  };
  EXPECT_REJECTS(Corpus({folder.path("absent")}), "No such file");
  EXPECT_REJECTS(Corpus({folder.path()}), "is a folder");
  EXPECT_REJECTS(open("a", ""), "is empty");
  EXPECT_REJECTS(open("a", "\xFF\xFEh"), "UTF-16");
  EXPECT_REJECTS(open("a", {'h', 0, 'i', 0}), "UTF-16");
  EXPECT_REJECTS(open("a", "\x93NUMPY"), "NumPy");
  EXPECT_REJECTS(open("a", counting<std::uint16_t>(9)), "or with .bin for int64");
  EXPECT_REJECTS(open("a.u32", "12345"), "in the middle of a uint32 token");
  EXPECT_REJECTS(open("a", shard_header(20240520, 1, 2) + "12"), "promises 2 tokens");
  EXPECT_REJECTS(open("a", shard_header(20240520, 2, 1) + "12"), "unknown version 2");
  EXPECT_REJECTS(open("a.u16", counting<std::uint16_t>(101)), "token id 100 at position 100");
  EXPECT_REJECTS(open("a.u32", bytes_of<std::uint32_t>({1, ~0U})), "id 4294967295 at position 1");
  EXPECT_REJECTS(Corpus({folder.write("a", "text"), folder.write("b.u16", "12")}), "give one kind");
}

TEST(StrideTask, DrawsEveryPhaseAndStride) {
  std::set<std::pair<int, int>> seen;
  const Ids batch = read_batch(StrideTask(2, 1), 0, 10000);
  for (std::size_t i = 0; i < batch.size(); i += 3) {
    const int stride = (batch[i + 1] - batch[i] + 96) % 96;
    ASSERT_TRUE(stride >= 1 && stride <= 6);
    ASSERT_EQ(batch[i + 2], (batch[i] + 2 * stride) % 96);
    seen.emplace(batch[i], stride);
  }
  EXPECT_EQ(seen.size(), 96 * 6);
}

TEST(ShuffledWindows, AnEpochTakesEachWindowOnceAndEpochsReachEveryOffset) {
  const ScratchFolder folder;
  const Corpus corpus({folder.write("a.u16", counting<std::uint16_t>(83))});
  constexpr int kPerEpoch = 19;
  const ShuffledWindows data(corpus, 4, 83, 5);
  std::set<int> all_starts;
  for (int epoch = 0; epoch < 100; ++epoch) {
    const Ids batch = read_batch(data, epoch * kPerEpoch, kPerEpoch);
    Ids starts;
    for (std::size_t i = 0; i < batch.size(); i += 5) {
      ASSERT_EQ(batch[i + 4], batch[i] + 4);
      starts.push_back(batch[i]);
    }
    ASSERT_FALSE(std::ranges::is_sorted(starts));
    std::ranges::sort(starts);
    for (int i = 0; i < kPerEpoch; ++i) ASSERT_EQ(starts[i], starts[0] + 4 * i);
    all_starts.insert(starts.begin(), starts.end());
  }
  EXPECT_EQ(all_starts.size(), 83 - 4);
  EXPECT_EQ(read_batch(data, 7, 30), read_batch(ShuffledWindows(corpus, 4, 83, 5), 7, 30));
  EXPECT_NE(read_batch(data, 7, 30), read_batch(ShuffledWindows(corpus, 4, 83, 6), 7, 30));
}

TEST(Windows, OneSequenceIsEnoughAndLessIsNot) {
  const ScratchFolder folder;
  const Corpus corpus({folder.write("a.u16", counting<std::uint16_t>(6))});
  EXPECT_THAT(read_batch(ShuffledWindows(corpus, 5, 6, 0), 3, 1), ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_REJECTS(ShuffledWindows(corpus, 6, 6, 0), "has 6 tokens, and one sequence needs 7");

  const SequentialWindows pairs(corpus, 2, 6);
  EXPECT_THAT(read_batch(pairs, 0, pairs.size()), ElementsAre(0, 1, 2, 2, 3, 4));
}

std::set<std::string> names_in(const std::string& folder) {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    names.insert(entry.path().filename());
  }
  return names;
}

std::function<void(const std::string&)> weights(const std::string& contents) {
  return [=](const std::string& to) {
    write_file(to + "/model.safetensors", contents);
    write_file(to + "/checkpoint.json", "{}");
  };
}

TEST(RunFolder, KeepsTheNewestCheckpointsAndOtherPeoplesFiles) {
  const ScratchFolder folder;
  folder.write("step-notes", "mine");
  RunFolder run(folder.path(), "");
  for (const int step : {8, 9, 10}) run.publish(step, 2, weights(std::to_string(step)));
  EXPECT_THAT(names_in(folder.path()),
              ElementsAre("model.safetensors", "step-0000000009", "step-0000000010", "step-notes"));
  EXPECT_EQ(folder.read("model.safetensors"), "10");
  EXPECT_EQ(find_checkpoint(folder.path()), folder.path("step-0000000010"));
}

TEST(RunFolder, AFailedSaveLeavesThePreviousOne) {
  const ScratchFolder folder;
  RunFolder run(folder.path(), "");
  run.publish(1, 1, weights("first"));
  const auto fail = [](const std::string& to) {
    weights("half")(to);
    throw Error("no space");
  };
  EXPECT_THROW(run.publish(2, 1, fail), Error);
  EXPECT_THAT(names_in(folder.path()), ElementsAre("model.safetensors", "step-0000000001"));
  EXPECT_EQ(folder.read("model.safetensors"), "first");
}

TEST(RunFolder, AKillInsideASaveLeavesThePreviousOneAndTheNextSaveClearsUp) {
  const ScratchFolder folder;
  RunFolder run(folder.path(), "");
  const std::string first = run.publish(1, 1, weights("first"));
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    run.publish(2, 1, [](const std::string& to) {
      OutputFile(to + "/model.safetensors").write("half");
      std::raise(SIGKILL);
    });
  }
  int status = 0;
  waitpid(child, &status, 0);
  ASSERT_EQ(WTERMSIG(status), SIGKILL);
  EXPECT_EQ(find_checkpoint(folder.path()), first);
  EXPECT_EQ(folder.read("model.safetensors"), "first");

  run.publish(2, 1, weights("second"));
  EXPECT_THAT(names_in(folder.path()), ElementsAre("model.safetensors", "step-0000000002"));
  EXPECT_EQ(folder.read("model.safetensors"), "second");
}

TEST(RunFolder, RefusesWhatItWouldReplace) {
  const ScratchFolder folder;
  const std::string path = folder.path("run");
  {
    RunFolder run(path, "");
    EXPECT_REJECTS(RunFolder(path, ""), "another process is writing");
    for (const int step : {1, 2}) run.publish(step, 2, weights(""));
  }
  EXPECT_REJECTS(RunFolder(path, ""), "already holds a run");
  EXPECT_REJECTS(RunFolder(path, path + "/step-0000000001"), "already holds a run");
  EXPECT_NO_THROW(RunFolder(path, path + "/step-0000000002"));
  EXPECT_REJECTS(RunFolder(folder.write("model.safetensors", ""), ""), "cannot make the folder");
  EXPECT_REJECTS(RunFolder(folder.path(), ""), "model.safetensors' already exists");
}

}  // namespace
}  // namespace octile::io
