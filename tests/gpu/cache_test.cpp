// The cache of compiled kernels on disk.
#include <sys/stat.h>

#include <thread>

#include "calls.hpp"
#include "support/support.hpp"

namespace tenon::gpu::testing {
namespace {

namespace fs = std::filesystem;
using tenon::testing::read_file;
using tenon::testing::write_file;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class Cache : public ::testing::Test {
 protected:
  void SetUp() override { warnings().clear(); }

  // How many kernels a new process would compile.
  std::size_t compiles() const {
    Recorder recorder{DiskCache(folder.string())};
    const Operand x{TENON_F32, {3}};
    EXPECT_EQ(recorder.launch({"copy", {x, x}}).at(0).name, "tenon_map");
    return recorder.sources.size();
  }
  std::vector<fs::path> entries() const { return {fs::directory_iterator(folder), {}}; }
  static std::string name(int number) { return "tenon_map-" + digest(std::to_string(number)); }

  tenon::testing::TempDir dir;
  fs::path folder = dir.path() / "some/cache";
};

TEST_F(Cache, ASecondProcessCompilesNothing) {
  EXPECT_EQ(compiles(), 1U);
  EXPECT_EQ(compiles(), 0U);
  EXPECT_THAT(warnings(), IsEmpty());
}

TEST_F(Cache, ADamagedEntryIsCompiledAgain) {
  compiles();
  const fs::path entry = entries().at(0);
  const std::string whole = read_file(entry);
  std::string flipped = whole;
  flipped.back() ^= 1;
  for (const std::string& damaged : {std::string(), whole.substr(0, whole.size() - 1), flipped}) {
    write_file(entry, damaged);
    EXPECT_EQ(compiles(), 1U);
    EXPECT_THAT(std::exchange(warnings(), {}),
                ElementsAre(HasSubstr(entry.string() + " is damaged")));
    EXPECT_EQ(read_file(entry), whole);
  }
}

TEST_F(Cache, AnEntryUnderAnotherNameIsRefused) {
  const DiskCache cache(folder.string());
  cache.write(name(1), "one");
  fs::rename(folder / name(1), folder / name(2));
  EXPECT_EQ(cache.read(name(2)), "");
}

TEST_F(Cache, OnlyItsOwnerCanWriteItWhateverTheUmask) {
  const mode_t before = umask(0);
  compiles();
  umask(before);
  for (const fs::path& path : {folder.parent_path(), folder, entries().at(0)}) {
    EXPECT_EQ(fs::status(path).permissions() & ~fs::perms::owner_all, fs::perms::none) << path;
  }
  fs::permissions(entries().at(0), fs::perms::others_write, fs::perm_options::add);
  EXPECT_EQ(compiles(), 1U);
  EXPECT_THAT(warnings(), ElementsAre(HasSubstr("open to other users")));
  EXPECT_EQ(compiles(), 0U);
}

TEST_F(Cache, AFolderThatCannotBeWrittenCostsOneWarning) {
  write_file(folder.parent_path(), "");
  const DiskCache cache(folder.string());
  cache.write(name(1), "one");
  cache.write(name(2), "two");
  EXPECT_THAT(warnings(), ElementsAre(HasSubstr("cannot write into " + folder.string())));
  EXPECT_EQ(compiles(), 1U);
}

TEST_F(Cache, WritersAtOnceNeverShowAReaderPartOfAnEntry) {
  const std::string binary(100'000, 'x');
  DiskCache(folder.string()).write(name(1), binary);
  std::vector<std::jthread> threads(3);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      const DiskCache cache(folder.string());
      for (int i = 0; i < 50; ++i) {
        cache.write(name(1), binary);
        EXPECT_TRUE(cache.read(name(1)) == binary);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(entries().size(), 1U);
}

TEST_F(Cache, PastItsLimitItDropsWhatWasUsedLongestAgoAndNoOtherFile) {
  const DiskCache cache(folder.string(), 3500);
  const std::string binary(1000, 'x');
  for (int i = 0; i < 3; ++i) {
    cache.write(name(i), binary);
    fs::last_write_time(folder / name(i),
                        fs::file_time_type::clock::now() - std::chrono::hours(9 - i));
  }
  write_file(folder / "notes.txt", std::string(9000, 'x'));
  cache.read(name(0));
  cache.write(name(3), binary);
  EXPECT_THAT(entries(), ::testing::UnorderedElementsAre(folder / name(0), folder / name(2),
                                                         folder / name(3), folder / "notes.txt"));
}

}  // namespace
}  // namespace tenon::gpu::testing
