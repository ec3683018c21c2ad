// Each reader past its limits, and near them, with little memory.
#include "checkpoint/common.hpp"
#include "services/checkpoint/format.hpp"
#include "support/memory_cap.hpp"

namespace tenon::testing {
namespace {

using namespace std::string_literals;
using checkpoint::little_endian_bytes;

class Limits : public ::testing::Test {
 protected:
  // The file is `start`, with zeros after it up to `size`.
  std::string problem_with(std::int64_t memory, const std::string& start, std::uint64_t size = 0) {
    std::filesystem::remove(path);
    write_file(path, start);
    if (size != 0) std::filesystem::resize_file(path, size);
    return thrown_under_cap(memory, [&] { Checkpoint(path).verify(); });
  }

  TempDir dir;
  std::string path = dir / "file";
};

// `count` items, each of which has its number between `before` and `after`.
std::string numbered(int count, const std::string& before, const std::string& after) {
  std::string items;
  for (int i = 0; i < count; ++i) items += (i == 0 ? "" : ",") + before + std::to_string(i) + after;
  return items;
}

const std::string empty_tensor = R"(":{"dtype":"U8","shape":[0],"data_offsets":[0,0]})";

TEST_F(Limits, HugeHeadersAreRefusedUnread) {
  const std::uint64_t huge = 4096 * mib;
  EXPECT_THAT(problem_with(mib, little_endian_bytes(100'000'001, 8) + "{", huge),
              HasSubstr("limit of 100000000"));
  EXPECT_THAT(problem_with(mib, "{" + std::string(99, ' '), huge), HasSubstr("limit of 100000000"));
  EXPECT_THAT(problem_with(mib, "\x93NUMPY\2\0\xff\xff\xff\x7f"s, huge),
              HasSubstr("limit of 65535"));
  EXPECT_THAT(thrown_under_cap(mib, [] { Checkpoint("/dev/zero"); }),
              HasSubstr("not a regular file"));
}

TEST_F(Limits, DeepJsonIsRefusedInTheMemoryOfItsText) {
  const std::string deep = R"({"a":{"b":)" + std::string(4 * mib, '[');
  for (const std::string& bytes : {deep, safetensors_file(deep)}) {
    EXPECT_THAT(problem_with(8 * mib, bytes), HasSubstr("limit of 32"));
  }
}

TEST_F(Limits, HeadersOfTheSmallestItemsTakeLinearMemory) {
  for (const std::string& json :
       {"{" + numbered(20'000, "\"", empty_tensor) + "}",
        R"({"__metadata__":{)" + numbered(100'000, "\"", R"(":"")") + "}}"}) {
    EXPECT_EQ(problem_with(20 * std::ssize(json), safetensors_file(json)), "nothing was thrown");
  }
}

TEST_F(Limits, AnIndexIsRefusedForItsShardsBeforeAnyIsOpened) {
  const auto index_of = [](const std::string& map) { return R"({"weight_map":{)" + map + "}}"; };
  EXPECT_THAT(problem_with(mib, index_of(R"("a":")" + std::string(1025, 'a') + '"')),
              HasSubstr("limit of 1024"));
  std::string map = R"("":"a")";
  for (int i = 0; i < 99'999; ++i) {
    map += ",\"" + std::to_string(i) + "\":\"" + std::to_string(i) + '"';
  }
  EXPECT_THAT(problem_with(64 * mib, index_of(map)), HasSubstr("limit of 99999"));
}

TEST_F(Limits, AnArchiveIsRefusedForWhatItWouldExpandTo) {
  const auto corpus = source_dir() / "tests/checkpoint/fuzz/corpus/npz";
  for (const auto& [name, problem] : {std::pair{"bad_expansion", "limit of 1100 times"},
                                      {"bad_overlap", "overlap"},
                                      {"bad_bzip2", "otherwise than with deflate"}}) {
    EXPECT_THAT(problem_with(mib, read_file(corpus / name)), HasSubstr(problem));
  }
}

TEST_F(Limits, AnArchivesListIsReadNoFurtherThanItsLimit) {
  // Members with the longest extra field, whose zeros are a hole in the file.
  const int count = 8000, extra = 65'535, each = 47 + extra;
  {
    std::ofstream file(path, std::ios::binary);
    file << "PK\3\4\x14";
    for (std::int64_t i = 0; i < count; ++i) {
      file.seekp(64 + i * each) << "PK\1\2"s + std::string(24, '\0') + "\1\0\xff\xff"s +
                                       std::string(14, '\0') + "a\x99\x99\xfb\xff";
    }
    file.seekp(64 + count * each) << "PK\5\6\0\0\0\0"s + little_endian_bytes(count, 2) +
                                         little_endian_bytes(count, 2) +
                                         little_endian_bytes(count * each, 4) +
                                         little_endian_bytes(64, 6);
  }
  EXPECT_THAT(thrown_under_cap(128 * mib, [&] { Checkpoint{path}; }),
              HasSubstr("list of members past the limit of 100000000"));
}

TEST_F(Limits, ALackOfHostMemoryIsAnError) {
  if (!memory_can_be_capped) GTEST_SKIP() << "sanitizers do not let allocations fail";
  // Larger than any block that the C library may have kept.
  write_file(path, little_endian_bytes(99'999'999, 8) + "{");
  std::filesystem::resize_file(path, 100 * mib);
  const Outcome outcome = run_capped(48 * mib, {build_dir() / "bin/tenon", "ckpt", "ls", path});
  EXPECT_THAT(outcome.err, HasSubstr("ran out of memory in opening"));

  const Stream stream = cpu_stream();
  const SaveOptions options = SaveOptions().metadata({{"a", std::string(90 * mib, 'a')}});
  EXPECT_THAT(thrown_under_cap(mib, [&] { save(stream, path, {}, options); }),
              HasSubstr("ran out of memory"));
}

using LongLimits = Limits;

TEST_F(LongLimits, ShardsHeadersAreLimitedTogether) {
  write_file(dir / "shard", safetensors_file("{" + numbered(11, "\"", empty_tensor) + "}" +
                                             std::string(95 * mib, ' ')));
  std::string map;
  for (int i = 0; i < 11; ++i) {
    const std::string name = std::to_string(i);
    std::filesystem::create_symlink("shard", dir / name);
    map += (i == 0 ? "\"" : ",\"") + name + "\":\"" + name + '"';
  }
  EXPECT_THAT(problem_with(512 * mib, R"({"weight_map":{)" + map + "}}"),
              HasSubstr("limit of 1000000000"));
}

}  // namespace
}  // namespace tenon::testing
