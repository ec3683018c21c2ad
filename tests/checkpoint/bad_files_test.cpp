// Files that are damaged, odd, or something else altogether.
#include <sys/stat.h>

#include "checkpoint/common.hpp"
#include "checkpoint/fuzz/targets.hpp"
#include "npusim/control.hpp"

namespace tenon::testing {
namespace {

using namespace std::string_literals;

std::string entry(const std::string& dtype, const std::string& shape, const std::string& offsets) {
  return R"({"dtype":")" + dtype + R"(","shape":[)" + shape + R"(],"data_offsets":[)" + offsets +
         "]}";
}

std::string npy_file(const std::string& header, const std::string& data = {}) {
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

class BadFiles : public ::testing::Test {
 protected:
  std::string problem_with(const std::string& bytes) {
    std::filesystem::remove(path);  // rewriting in place would make ext4 flush it
    write_file(path, bytes);
    return thrown_by([&] { load(stream, path); });
  }

  TempDir dir;
  std::string path = dir / "model.safetensors";
  std::string index = dir / "model.safetensors.index.json";
  Stream stream = cpu_stream();
};

TEST_F(BadFiles, EveryTruncationIsRefusedWithBothSizes) {
  for (const std::string& whole_path : {dir / "whole.safetensors", dir / "whole.npy"}) {
    save(stream, whole_path, {{"a", random_bits(stream, {10}, DType::f32, 1)}});
    const std::string whole = read_file(whole_path);
    for (std::size_t size = 0; size < whole.size(); ++size) {
      const std::string expected = size + 40 >= whole.size()
                                       ? "expected " + std::to_string(whole.size())
                                       : "expected at least";
      EXPECT_THAT(problem_with(whole.substr(0, size)),
                  AllOf(HasSubstr(path), HasSubstr("truncated: " + expected),
                        ::testing::EndsWith("but it has " + std::to_string(size))));
    }
  }
}

TEST_F(BadFiles, EveryTruncationOfAnIndexIsRefused) {
  save(stream, index, small_model(stream, 1), small_shards_for(index));
  const std::string whole = read_file(index);
  for (std::size_t size = 0; size + 1 < whole.size(); ++size) {  // the last byte ends the line
    EXPECT_THAT(problem_with(whole.substr(0, size)),
                AllOf(HasSubstr("truncated"), HasSubstr(" " + std::to_string(size))));
  }
}

TEST_F(BadFiles, AFileThatShrinksWhileOpenIsAnError) {
  save(stream, path, small_model(stream, 1));
  const Checkpoint checkpoint(path);
  std::filesystem::resize_file(path, std::filesystem::file_size(path) - 1);
  const auto is_truncated =
      ::testing::Throws<Error>(AllOf(::testing::Property(&Error::code, ErrorCode::bad_data),
                                     ::testing::Property(&Error::what, HasSubstr("truncated"))));
  EXPECT_THAT([&] { checkpoint.verify(); }, is_truncated);
  for (const std::string& name : one_device_per_plugin()) {
    const auto load_it = [&] { load(open_device(name).create_stream(), checkpoint); };
    EXPECT_THAT(load_it, is_truncated) << name;
    EXPECT_THAT(thrown_by(load_it), HasSubstr("tensor \"bias\""));
  }
}

TEST_F(BadFiles, EveryFlippedDataBitNamesItsTensor) {
  save(stream, path,
       {{"first", random_bits(stream, {4}, DType::f32, 1)},
        {"second", random_bits(stream, {16}, DType::u8, 2)}});
  for (int position = -32; position < 0; ++position) {
    for (int bit = 0; bit < 8; ++bit) {
      const auto names_it = HasSubstr(position < -16 ? "tensor \"first\"" : "tensor \"second\"");
      flip_bit(path, position, bit);
      EXPECT_THAT(thrown_by([&] { load(stream, path); }), names_it);
      EXPECT_THAT(thrown_by([&] { load(stream, path, LoadOptions().cast(DType::f64)); }), names_it);
      EXPECT_THAT(thrown_by([&] { Checkpoint(path).verify(); }), names_it);
      flip_bit(path, position, bit);
    }
  }
}

TEST_F(BadFiles, NoFlippedHeaderBitChangesWhatIsLoaded) {
  const NamedTensors tensors{{"w", random_bits(stream, {2, 2}, DType::i32, 1)}};
  const Metadata metadata{{"format", "pt"}, {"position", "123"}};
  save(stream, path, tensors, SaveOptions().metadata(metadata));
  const auto header_end = static_cast<std::int64_t>(std::filesystem::file_size(path)) - 16;
  for (std::int64_t position = 0; position < header_end; ++position) {
    for (int bit = 0; bit < 8; ++bit) {
      flip_bit(path, position, bit);
      try {
        // A hexadecimal digit may change its case.
        EXPECT_EQ(contents_at(stream, path), contents_of(stream, tensors)) << position;
        EXPECT_EQ(Checkpoint(path).metadata(), metadata) << position;
        EXPECT_TRUE(Checkpoint(path).has_checksums()) << position;
      } catch (const Error& error) {
        EXPECT_THAT(error.what(), HasSubstr(path));
      }
      flip_bit(path, position, bit);
    }
  }
}

TEST_F(BadFiles, OtherKindsOfFileAreCalledWhatTheyAre) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"},
      {"PK\3\4\0\0\x08\x08\0\0\0\0archive/data.pkl"s, "PyTorch pickle"},
      {"PK\3\4\0\0\0\0\0\0\0\0archive/data.pkl"s, "PyTorch pickle"},
      {"\x80\2\x8a\x0al\xfc\x9c\x46\xf9 j\xa8P\x19."s, "Python pickle"},
      {"\x80\4\x95\x05\0\0\0\0\0\0\0}\x94."s, "Python pickle"},
      {"GGUF\3\0\0\0\1\0\0\0"s, "GGUF"},
      {"<!DOCTYPE html><title>404</title>", "HTML page"},
      {"\xff\xfe{\0\"\0a\0\"\0"s, "UTF-16"},
      {R"({"model_type": "llama"})", "not a shard index"},
      {"```json\n{}\n```", "is not a safetensors file"},
      {"Entry not found\x1b[2J", "begins with \"Entry not found\\x1b\""},
  };
  for (const auto& [bytes, what] : cases) EXPECT_THAT(problem_with(bytes), HasSubstr(what));

  std::filesystem::remove(path);
  EXPECT_THAT(thrown_by([&] { load(stream, path); }), HasSubstr("No such file"));
  write_file(dir / "pytorch_model.bin", "");
  EXPECT_THAT(thrown_by([&] { load(stream, dir.path()); }), HasSubstr("PyTorch pickle"));
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  EXPECT_THAT(thrown_by([&] { load(stream, path); }), HasSubstr("not a regular file"));
}

TEST_F(BadFiles, HeadersThatBreakTheFormatAreRefused) {
  const std::string four = entry("U8", "4", "0,4");
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"a":)" + four + R"(,"a":)" + entry("U8", "0", "4,4") + "}", "listed twice"},
      {R"({"a":)" + four + R"(,"b":)" + entry("U8", "1", "3,4") + "}", "overlaps"},
      {R"({"a":)" + entry("U8", "3", "1,4") + "}", "hole"},
      {R"({"a":)" + entry("U8", "3", "0,3") + "}", "bytes after its last tensor"},
      {R"({"a":)" + entry("F32", "2", "0,4") + "}", "need 8 bytes"},
      {R"({"a":)" + entry("U8", "4", "4,0") + "}", "a begin and an end"},
      {R"({"a":)" + entry("U8", "4", "0,4,4") + "}", "a begin and an end"},
      {R"({"a":)" + entry("U8", "-4", "0,4") + "}", "must hold integers"},
      {R"({"a":)" + entry("U8", "4.0", "0,4") + "}", "must hold integers"},
      {R"({"a":)" + entry("U8", "4294967296,4294967296", "0,0") + "}", "too large"},
      {R"({"a":)" + entry("U8", "1,1,1,1,1,1,1,1,4", "0,4") + "}", "rank is past the limit of 8"},
      {R"({"a":)" + entry("F4", "7", "0,4") + "}", "whole bytes"},
      {R"({"a":)" + entry("Q4", "8", "0,4") + "}", "dtype \"Q4\""},
      {R"({"a":{"dtype":"U8","shape":[4]}})", "no data_offsets"},
      {R"({"a":{"x":)" + std::string(100'000, '[') + "}}", "deeper than the limit of 32"},
      {R"({"__metadata__":{"step":7}})", "strings to strings"},
      {R"({"__metadata__":{"tenon.version":"2"},"a":)" + four + "}", "use a newer one"},
      {"{\"\xff\":" + four + "}", "invalid JSON"},
      {R"({"a":)" + four + "}\0x"s, "invalid JSON"},
  };
  for (const auto& [json, problem] : cases) {
    EXPECT_THAT(problem_with(safetensors_file(json, "abcd")), HasSubstr(problem));
  }
}

TEST_F(BadFiles, ANewerVersionIsNotTakenForDamageWhateverItsLayout) {
  const std::string version = R"({"tenon.version":"2"})";
  const auto with_entry = [&](const std::string& tensor) {
    return safetensors_file(R"({"a":)" + tensor + R"(,"__metadata__":)" + version + "}", "abcd");
  };
  const CheckpointFolder folder(dir / "run", 0);
  folder.save(stream, 1, small_model(stream, 1));
  for (const std::string& bytes :
       {with_entry(entry("U8", "3", "1,4")), with_entry(entry("U8", "3", "0,3")),
        with_entry(entry("U8", "8", "0,4")), with_entry(entry("U8", "8", "0,8")), with_entry("[]"),
        R"({"weight_map":{"a":["x","y"]},"metadata":)" + version + "}"}) {
    write_file(folder.path(2), bytes);
    EXPECT_THAT(thrown_by([&] { folder.newest(); }), HasSubstr("use a newer one")) << bytes;
  }
}

TEST_F(BadFiles, SizesPastALimitAreRefusedFromTheFirstBytes) {
  using namespace checkpoint;
  // The input throws another error if more than these bytes is asked for.
  const auto problem = [](auto* parse, const std::string& start) {
    return thrown_by([&] { parse(fuzz::input_of(start, 1ULL << 40)); });
  };
  EXPECT_THAT(problem(parse_safetensors, little_endian_bytes(100'000'001, 8)),
              HasSubstr("limit of 100000000"));
  EXPECT_THAT(problem(parse_npy, "\x93NUMPY\2\0\0\0\1\0"s), HasSubstr("limit of 65535"));
  EXPECT_THAT(problem(parse_index, ""), HasSubstr("limit of 100000000"));
  EXPECT_THAT(problem_with("\xff\xff\xff\xff\xff\xff\xff\xff{}"), HasSubstr("limit of 100000000"));
}

TEST_F(BadFiles, UnusualButValidHeadersLoad) {
  const std::string json =
      " \r\n{\"b\": {\"more\": [{\"dtype\": 1}], \"data_offsets\": [0, 1], \"shape\": [], "
      "\"dtype\": \"I8\"}, \"__metadata__\": null, \"\\u00e9\":" +
      entry("I16", "1", "1,3") + ",\"none\":" + entry("F32", "0", "1,1") + "}\t\n";
  write_file(path, safetensors_file(json, "\xff\1\1"));
  const NamedTensors loaded = load(stream, path);
  EXPECT_THAT(to_vector<std::int8_t>(stream, loaded.at("b")), ElementsAre(-1));
  EXPECT_THAT(to_vector<std::int16_t>(stream, loaded.at("é")), ElementsAre(257));
  EXPECT_FALSE(Checkpoint(path).has_checksums());

  // The first bytes of some lengths spell the signature of another kind of file.
  for (const std::size_t length : {0x7bU, 0x280U, 0x88b1fU}) {
    EXPECT_EQ(problem_with(safetensors_file("{}" + std::string(length - 2, ' '))),
              "nothing was thrown");
  }

  write_file(dir / "old.npy",
             npy_file("{\"shape\":(2L,),'fortran_order':False,'descr':'|u1',}  \n", "\1\2more"));
  EXPECT_EQ(bytes_of(stream, load(stream, dir / "old.npy").at("old")), "\1\2");
}

TEST_F(BadFiles, NpyArraysThatAreNotTensorsAreRefusedByName) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"'|O'", "object array"}, {"'<U3'", "string array"},         {"'|S3'", "string array"},
      {"'|V2'", "void array"},  {"[('x', '<f4')]", "structured"},  {"'<M8[s]'", "datetime"},
      {"'<c16'", "\"<c16\""},   {"'<f4', 'descr': '<f4'", "once"}, {"f4", "malformed"}};
  for (const auto& [descr, problem] : cases) {
    EXPECT_THAT(
        problem_with(npy_file("{'descr': " + descr + ", 'fortran_order': False, 'shape': (0,)}")),
        HasSubstr(problem));
  }
}

TEST_F(BadFiles, RowsOfAnArchivesArrayAreCheckedByItsWholeCrc) {
  std::string bytes = read_file(source_dir() / "tests/checkpoint/fuzz/corpus/npz/stored");
  const auto first_row = [&] {
    write_file(path, bytes);
    return to_vector<float>(stream, load(stream, path, LoadOptions().rows("a", 0, 1)).at("a"));
  };
  EXPECT_THAT(first_row(), ElementsAre(0, 1, 2));
  ++bytes.at(bytes.find("\xa0\x40"));  // the 5 in the last row
  EXPECT_THAT(thrown_by(first_row), HasSubstr("tensor \"a\", which is damaged"));
}

TEST_F(BadFiles, TheIndexDecidesWhatIsLoaded) {
  const NamedTensors model = small_model(stream, 1);
  std::filesystem::create_directories(dir / "blobs/sub");
  std::filesystem::create_directories(dir / "snapshot");
  save(stream, dir / "blobs/1", model);
  save(stream, dir / "blobs/sub/2", small_model(stream, 2));
  write_file(dir / "blobs/3",
             "\xef\xbb\xbf{\r\n\"weight_map\": {\"ids\": \"a\", \"bias\": \"./sub/2\"}\r\n}\r\n");
  // As in the Hugging Face cache, where shards lie beside the link and not beside its target.
  std::filesystem::create_symlink("../blobs/1", dir / "snapshot/a");
  std::filesystem::create_symlink("../blobs/sub", dir / "snapshot/sub");
  std::filesystem::create_symlink("../blobs/3", dir / "snapshot/model.safetensors.index.json");
  write_file(dir / "snapshot/model-00009-of-00009.safetensors", "stray");
  EXPECT_EQ(
      contents_at(stream, dir / "snapshot"),
      contents_of(stream, {{"ids", model.at("ids")}, {"bias", small_model(stream, 2).at("bias")}}));

  const auto problem = [&](const std::string& map) {
    return problem_with(R"({"weight_map": {)" + map + "}}");
  };
  EXPECT_THAT(problem(R"("absent": "blobs/1")"), HasSubstr("tensor \"absent\" in \"blobs/1\""));
  EXPECT_THAT(problem(R"("ids": "blobs/1", "ids": "blobs/1")"), HasSubstr("twice"));
  EXPECT_THAT(problem(R"("ids": 1)"), HasSubstr("weight_map"));
  for (const std::string& shard : {"../" + dir.path().filename().string() + "/blobs/1",
                                   "blobs/../.."s, dir / "blobs/1", ""s, "blobs/1\\u0000"s}) {
    EXPECT_THAT(problem(R"("ids": ")" + shard + '"'), HasSubstr("not a path inside its folder"));
  }
}

TEST_F(BadFiles, AMissingShardFailsBeforeAnyUpload) {
  save(stream, index, small_model(stream, 1), small_shards_for(index));
  const std::string last = files_in(dir.path())[2];
  std::filesystem::remove(dir / last);
  Simulator sim;
  const Stream on = sim.create_stream();
  const std::uint64_t calls = sim.count(NPUSIM_CALLS);
  EXPECT_THAT(thrown_by([&] { load(on, index); }),
              AllOf(HasSubstr("lacks a shard"), HasSubstr(last), HasSubstr("00003-of-00003")));
  EXPECT_EQ(sim.count(NPUSIM_CALLS), calls);
}

TEST(FuzzCorpus, ReplaysWithEachInputAcceptedOrRefusedAsItsNameSays) {
  namespace fuzz = checkpoint::fuzz;
  const std::map<std::string, bool (*)(std::string_view)> targets{
      {"safetensors", fuzz::safetensors},
      {"npy", fuzz::npy},
      {"npz", fuzz::npz},
      {"index", fuzz::index}};
  for (const auto& [name, target] : targets) {
    const auto folder = source_dir() / "tests/checkpoint/fuzz/corpus" / name;
    ASSERT_GE(files_in(folder).size(), 4U);
    for (const std::string& file : files_in(folder)) {
      EXPECT_EQ(target(read_file(folder / file)), !file.starts_with("bad")) << name << "/" << file;
    }
  }
}

}  // namespace
}  // namespace tenon::testing
