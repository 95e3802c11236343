#include "octile/autotune/cache.h"

#include <algorithm>

#include "octile/compiler/support/error.h"
#include "tests/support/rejects.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/threads.h"

namespace octile::autotune {
namespace {

using ::testing::HasSubstr;

CacheKey key(const std::string& subject, const std::string& target = "sm_90a") {
  return {"ptx", subject, {{"target", target}, {"compiler", "1"}}};
}

class CacheTest : public ::testing::Test {
 protected:
  ScratchFolder folder;
  Cache cache{{folder.path()}};
};

TEST_F(CacheTest, FindsAnyBytesUnderTheirKeyAlone) {
  const std::string bytes("a\0\n\nb=", 6);
  cache.store(key("gemm"), bytes);
  EXPECT_EQ(cache.find(key("gemm")), bytes);
  EXPECT_EQ(cache.find(key("gemm", "sm_80")), std::nullopt);
  EXPECT_EQ(cache.entries().at(0).key, key("gemm"));
}

TEST_F(CacheTest, ThreadsFindWholeEntriesWhileOthersReplaceThem) {
  const std::string even(5000, 'e'), odd(3000, 'o');
  on_threads(4, [&](int thread) {
    for (int round = 0; round < 50; ++round) {
      cache.store(key("gemm"), thread % 2 == 0 ? even : odd);
      EXPECT_THAT(cache.find(key("gemm")), ::testing::AnyOf(even, odd));
    }
  });
  EXPECT_EQ(cache.usage().files, 1);
}

TEST_F(CacheTest, EveryTruncationAndEveryFlippedBitIsAMiss) {
  cache.store(key("gemm"), "contents");
  const std::string file = cache.entries().at(0).file, sound = folder.read(file);
  const auto expect_miss = [&](const std::string& damaged) {
    folder.write(file, damaged);
    EXPECT_EQ(cache.find(key("gemm")), std::nullopt) << damaged;
    EXPECT_EQ(cache.entries().at(0).key, std::nullopt);
  };
  for (std::size_t i = 0; i < sound.size(); ++i) {
    expect_miss(sound.substr(0, i));
    std::string flipped = sound;
    flipped[i] ^= 1 << i % 8;
    expect_miss(flipped);
  }
  EXPECT_EQ(cache.explain_miss(key("gemm")), "its entry is damaged");
}

TEST_F(CacheTest, AnEntryUnderAnotherKeysNameIsAMiss) {
  cache.store(key("gemm"), "one");
  const std::string first = cache.entries().at(0).file, contents = folder.read(first);
  cache.clear();
  cache.store(key("cast"), "two");
  folder.write(cache.entries().at(0).file, contents);
  EXPECT_EQ(cache.find(key("cast")), std::nullopt);
}

TEST_F(CacheTest, StaysWithinItsLimitAndKeepsWhatIsUsed) {
  Cache small({folder.path(), 8000});
  small.store(key("used"), std::string(900, 'x'));
  for (int i = 0; i < 30; ++i) {
    small.store(key(std::to_string(i)), std::string(900, 'x'));
    ASSERT_TRUE(small.find(key("used")));
    ASSERT_LE(small.usage().bytes, 8000);
  }
  EXPECT_FALSE(small.find(key("0")));
}

TEST_F(CacheTest, ClearingSparesFilesThatAreNotOurs) {
  cache.store(key("gemm"), "contents");
  const std::string own = cache.entries().at(0).file;
  const std::vector<std::string> foreign = {"notes.octile", own + ".backup", "x" + own};
  for (const std::string& name : foreign) folder.write(name, "kept");
  folder.write(own + ".0123456789abcdef.partial", "left by a crash");
  EXPECT_EQ(cache.clear().files, 2);
  for (const std::string& name : foreign) EXPECT_EQ(folder.read(name), "kept");
}

TEST_F(CacheTest, AFolderThatCannotBeWrittenCostsOneWarning) {
  Cache blocked({folder.write("file", "") + "/cache"});
  ::testing::internal::CaptureStderr();
  blocked.store(key("a"), "1");
  blocked.store(key("b"), "2");
  const std::string warnings = ::testing::internal::GetCapturedStderr();
  EXPECT_THAT(warnings, HasSubstr("cannot write to the cache"));
  EXPECT_EQ(std::ranges::count(warnings, '\n'), 1);
}

TEST_F(CacheTest, AFrozenOneWritesNothingAndNamesWhatDiffers) {
  cache.store(key("gemm", "sm_80"), "contents");
  Cache frozen({.directory = folder.path(), .frozen = true});
  frozen.store(key("gemm"), "other");
  EXPECT_EQ(frozen.usage().files, 1);
  EXPECT_EQ(frozen.explain_miss(key("gemm")), "the nearest entry has target sm_80 (wanted sm_90a)");
  EXPECT_EQ(frozen.explain_miss(key("cast")), "no entry has that name");
  EXPECT_REJECTS(frozen.clear(), "frozen");
}

}  // namespace
}  // namespace octile::autotune
