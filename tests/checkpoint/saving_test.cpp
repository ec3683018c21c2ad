// What is saved is what is loaded.
#include <numeric>

#include "checkpoint/common.hpp"
#include "npusim/control.hpp"
#include "tenon/graph.hpp"

namespace tenon::testing {
namespace {

NamedTensors every_dtype(const Stream& stream) {
  NamedTensors tensors{{"scalar", random_bits(stream, {}, DType::f64, 1)},
                       {"nothing", empty(stream, {3, 0})},
                       {"rank 8", random_bits(stream, {1, 2, 1, 2, 1, 2, 1, 3}, DType::u8, 2)},
                       {"é \"quoted\"\\\n", random_bits(stream, {1}, DType::i8, 3)},
                       {"", random_bits(stream, {1}, DType::i8, 4)}};
  for (int code = 1; code <= static_cast<int>(DType::f6_e3m2); ++code) {
    const auto dtype = static_cast<DType>(code);
    tensors[std::string(dtype_name(dtype))] = random_bits(stream, {3, 4}, dtype, code);
  }
  return tensors;
}

class Saving : public ::testing::Test {
 protected:
  TempDir dir;
  std::string path = dir / "model.safetensors";
  std::string index = dir / "model.safetensors.index.json";
  Stream stream = cpu_stream();
};

TEST_F(Saving, WhatAnyPluginSavesLoadsBitForBitOnEveryOther) {
  std::vector<Stream> streams;
  for (const std::string& name : one_device_per_plugin()) {
    streams.push_back(open_device(name).create_stream());
  }
  ASSERT_GE(streams.size(), 2U);
  std::string first_file;
  for (const Stream& writer : streams) {
    NamedTensors tensors = every_dtype(writer);
    tensors["three blocks"] = random_bits(writer, {8 * mib + 3}, DType::u8, 5);
    const Contents expected = contents_of(writer, tensors);
    save(writer, path, tensors);
    if (first_file.empty()) first_file = read_file(path);
    EXPECT_TRUE(read_file(path) == first_file) << writer.device().name();
    for (const Stream& reader : streams) {
      EXPECT_EQ(contents_at(reader, path), expected)
          << writer.device().name() << " to " << reader.device().name();
    }
  }
}

TEST_F(Saving, ShardsHoldTensorsAndMetadataAndLoadByIndexOrFolder) {
  const NamedTensors tensors = every_dtype(stream);
  const Metadata metadata{{"step", "7"}, {"note", "naïve \"x\"\n"}, {"", ""}};
  save(stream, index, tensors, SaveOptions().shard_bytes(200).metadata(metadata));
  EXPECT_GT(files_in(dir.path()).size(), 4U);
  EXPECT_EQ(contents_at(stream, index), contents_of(stream, tensors));
  EXPECT_EQ(contents_at(stream, dir.path()), contents_of(stream, tensors));

  const Checkpoint checkpoint(index);
  EXPECT_EQ(checkpoint.metadata(), metadata);
  EXPECT_TRUE(checkpoint.has_checksums());
  EXPECT_EQ(checkpoint.names().size(), tensors.size());
  EXPECT_EQ(checkpoint.dtype("f4"), DType::f4);
  EXPECT_EQ(checkpoint.shape("nothing"), (Shape{3, 0}));
  EXPECT_FALSE(checkpoint.contains("absent"));
}

TEST_F(Saving, AnIndexKeptUnderAnotherNameKeepsItsShards) {
  for (const char* kept : {"best.index.json", "model.safetensors.index.json.old"}) {
    save(stream, index, small_model(stream, 1));
    std::filesystem::rename(index, dir / kept);
    save(stream, index, small_model(stream, 2));
    std::filesystem::rename(dir / kept, index);
    EXPECT_EQ(contents_at(stream, index), contents_of(stream, small_model(stream, 1)));
  }
}

TEST_F(Saving, NoTensorsMakeAValidFile) {
  save(stream, path, {}, SaveOptions().metadata({{"a", "b"}}));
  EXPECT_THAT(load(stream, path), IsEmpty());
  EXPECT_EQ(Checkpoint(path).metadata().at("a"), "b");
}

TEST_F(Saving, AnOpenCheckpointOutlivesTheSaveThatReplacesIt) {
  save(stream, index, small_model(stream, 1), small_shards_for(index));
  const Checkpoint old(index);
  save(stream, index, small_model(stream, 2), small_shards_for(index));
  EXPECT_EQ(contents_of(stream, load(stream, old)), contents_of(stream, small_model(stream, 1)));
}

TEST_F(Saving, AliasesViewsAndPinnedTensorsSaveTheirValues) {
  for (const std::string& name : one_device_per_plugin()) {
    const Stream on = open_device(name).create_stream();
    const Tensor grid = upload(on, std::vector<float>{0, 1, 2, 3, 4, 5}, {2, 3});
    save(on, path,
         {{"a", grid},
          {"tied", grid},
          {"transposed", grid.transpose(0, 1)},
          {"stepped", grid.slice(1, 0, 3, 2)},
          {"offset", grid.select(0, 1)},
          {"expanded", grid.select(1, 2).expand({2, 2})},
          {"pinned", download(on, grid)}});
    const NamedTensors loaded = load(on, path);
    fill(on, loaded.at("a"), 9);
    const auto values = [&](const char* key) { return to_vector<float>(on, loaded.at(key)); };
    EXPECT_THAT(values("tied"), ElementsAre(0, 1, 2, 3, 4, 5)) << name;
    EXPECT_THAT(values("transposed"), ElementsAre(0, 3, 1, 4, 2, 5)) << name;
    EXPECT_THAT(values("stepped"), ElementsAre(0, 2, 3, 5)) << name;
    EXPECT_THAT(values("offset"), ElementsAre(3, 4, 5)) << name;
    EXPECT_THAT(values("expanded"), ElementsAre(2, 5, 2, 5)) << name;
    EXPECT_THAT(values("pinned"), ElementsAre(0, 1, 2, 3, 4, 5)) << name;
  }
}

TEST_F(Saving, AViewWhoseBlocksEndInsideRowsSavesItsValues) {
  const Tensor view = random_bits(stream, {101, 67, 91}, DType::i64, 1).transpose(0, 2);
  save(stream, path, {{"v", view}});
  EXPECT_EQ(contents_at(stream, path), contents_of(stream, {{"v", view}}));
}

TEST_F(Saving, CastsFloatsAsTheDeviceDoesAndLeavesTheRest) {
  std::vector<float> values(1'200'000);  // more than a block
  std::iota(values.begin(), values.end(), -600'000.25F);
  for (float& value : values) value /= 16;
  const Tensor wide = upload(stream, values, {1200, 1000});
  const Tensor ids = random_bits(stream, {5}, DType::i32, 1);
  save(stream, path, {{"w", wide}, {"ids", ids}});
  for (const DType dtype : {DType::f16, DType::bf16, DType::f64}) {
    const Contents expected = contents_of(stream, {{"w", cast(stream, wide, dtype)}, {"ids", ids}});
    EXPECT_EQ(contents_of(stream, load(stream, path, LoadOptions().cast(dtype))), expected);
    save(stream, dir / "cast", {{"w", wide}, {"ids", ids}}, SaveOptions().cast(dtype));
    EXPECT_EQ(contents_at(stream, dir / "cast"), expected);
    const Tensor widened = cast(stream, cast(stream, wide, dtype), DType::f32);
    EXPECT_EQ(contents_of(stream, load(stream, dir / "cast", LoadOptions().cast(DType::f32))),
              contents_of(stream, {{"w", widened}, {"ids", ids}}));
  }
  EXPECT_THAT(thrown_by([] { LoadOptions().cast(DType::i8); }), HasSubstr("not to i8"));
}

TEST_F(Saving, ACastThatMakesAFiniteValueInfiniteIsRefused) {
  const auto problems = [&](double value, DType from, DType to) {
    const NamedTensors tensors{
        {"w", cast(stream, upload(stream, std::vector{0.0, value}, {2}), from)}};
    const SaveOptions narrow = SaveOptions().cast(to);
    save(stream, path, tensors);
    return std::vector{
        thrown_by([&] { save(stream, dir / "b", tensors, narrow); }),
        thrown_by([&] { save_in_background(stream, dir / "b", tensors, narrow).wait(); }),
        thrown_by([&] { convert(stream, Checkpoint(path), {"w"}, dir / "b", narrow); }),
        thrown_by([&] { load(stream, path, LoadOptions().cast(to)); })};
  };
  const auto refused = ::testing::Each(AllOf(HasSubstr("tensor \"w\""), HasSubstr("infinite")));
  EXPECT_THAT(problems(65520, DType::f32, DType::f16), refused);
  EXPECT_THAT(problems(-1e5, DType::bf16, DType::f16), refused);
  EXPECT_THAT(problems(3.4e38, DType::f32, DType::bf16), refused);
  EXPECT_THAT(problems(1e39, DType::f64, DType::f32), refused);
  EXPECT_THAT(files_in(dir.path()), ElementsAre("model.safetensors"));
  for (const double value : {65519.0F, INFINITY, -INFINITY, NAN}) {
    EXPECT_THAT(problems(value, DType::f32, DType::f16), ::testing::Each("nothing was thrown"));
  }
}

TEST_F(Saving, ConvertWritesWhatLoadAndSaveWouldInLessDeviceMemory) {
  NamedTensors tensors = every_dtype(stream);
  tensors["narrow"] = cast(stream, random_bits(stream, {2 * mib + 3}, DType::i8, 1), DType::bf16);
  tensors.erase("f64");  // these two are past the range of f32
  tensors.erase("scalar");
  tensors["wide"] = cast(stream, random_bits(stream, {mib + 5}, DType::i8, 2), DType::f64);
  tensors["packed"] = random_bits(stream, {6 * mib}, DType::f6_e2m3, 3);
  save(stream, path, tensors);
  const Checkpoint source(path);
  for (const std::string& name : one_device_per_plugin()) {
    const Stream on = open_device(name).create_stream();
    for (const SaveOptions& options : {SaveOptions(), SaveOptions().cast(DType::f32)}) {
      save(stream, dir / "expected", tensors, options);
      convert(on, source, source.names(), dir / "converted", options);
      EXPECT_TRUE(read_file(dir / "converted") == read_file(dir / "expected")) << name;
    }
  }

  save(stream, dir / "large", {{"t", full(stream, {1}, 1).expand({12 * mib})}});
  Simulator sim("memory=40MiB");
  const Stream small = sim.create_stream();
  EXPECT_THAT(thrown_by([&] { load(small, dir / "large"); }), HasSubstr("memory"));
  convert(small, Checkpoint(dir / "large"), {"t"}, dir / "converted");
  EXPECT_TRUE(read_file(dir / "converted") == read_file(dir / "large"));

  flip_bit(path, -1);
  EXPECT_THAT(thrown_by([&] { convert(stream, source, source.names(), dir / "never"); }),
              HasSubstr("does not match its checksum"));
  EXPECT_FALSE(std::filesystem::exists(dir / "never"));
}

TEST_F(Saving, LoadsAChosenSubset) {
  const NamedTensors model = small_model(stream, 1);
  save(stream, path, model);
  EXPECT_EQ(contents_of(stream, load(stream, path, LoadOptions().only({"ids", "ids"}))),
            contents_of(stream, {{"ids", model.at("ids")}}));
  EXPECT_THAT(load(stream, path, LoadOptions().only({})), IsEmpty());
  EXPECT_THAT(thrown_by([&] { load(stream, path, LoadOptions().only({"wieght"})); }),
              HasSubstr("no tensor \"wieght\""));
  EXPECT_THAT(thrown_by([&] { load(stream, path, LoadOptions().rows("wieght", 0, 1)); }),
              HasSubstr("no tensor \"wieght\""));
}

TEST_F(Saving, RowRangesReadAndVerifyOnlyTheirBlocks) {
  const Tensor table = random_bits(stream, {2500, 1024}, DType::f32, 1);  // 1,024 rows a block
  save(stream, path, {{"table", table}});
  const auto rows = [&](const Stream& on, std::int64_t begin, std::int64_t end) {
    return contents_of(on, load(on, path, LoadOptions().rows("table", begin, end)));
  };
  const auto expected = [&](std::int64_t begin, std::int64_t end) {
    return contents_of(stream, {{"table", table.slice(0, begin, end)}});
  };
  for (const std::string& name : one_device_per_plugin()) {
    const Stream on = open_device(name).create_stream();
    for (const auto& [begin, end] : {std::pair{7, 7}, {5, 9}, {1000, 2100}, {1024, 2500}}) {
      EXPECT_EQ(rows(on, begin, end), expected(begin, end)) << name << " " << begin;
    }
  }
  flip_bit(path, -1);
  EXPECT_EQ(rows(stream, 2000, 2048), expected(2000, 2048));
  EXPECT_THAT(thrown_by([&] { rows(stream, 2048, 2049); }), HasSubstr("tensor \"table\""));
  for (const auto& range : {std::pair{-1, 1}, {2, 1}, {0, 2501}}) {
    EXPECT_THAT(thrown_by([&] { rows(stream, range.first, range.second); }),
                HasSubstr("out of range"));
  }
}

TEST_F(Saving, PackedRowsLoadIfTheyAreWholeBytes) {
  const Tensor packed = random_bits(stream, {6, 3}, DType::f4, 1);
  save(stream, path, {{"p", packed}});
  EXPECT_EQ(bytes_of(stream, load(stream, path, LoadOptions().rows("p", 2, 4)).at("p")),
            bytes_of(stream, packed).substr(3, 3));
  EXPECT_THAT(thrown_by([&] { load(stream, path, LoadOptions().rows("p", 1, 3)); }),
              HasSubstr("inside a byte"));
}

TEST_F(Saving, RowsOfAColumnMajorArrayLoad) {
  const std::string header = "{'descr': '>i2', 'fortran_order': True, 'shape': (3, 2)}\n";
  write_file(dir / "a.npy", std::string("\x93NUMPY\1\0", 8) + static_cast<char>(header.size()) +
                                '\0' + header + std::string("\0\1\0\3\0\5\0\2\0\4\0\6", 12));
  const Tensor rows = load(stream, dir / "a.npy", LoadOptions().rows("a", 1, 3)).at("a");
  EXPECT_THAT(to_vector<std::int16_t>(stream, rows), ElementsAre(3, 4, 5, 6));
}

TEST_F(Saving, ProgressRisesToTheTotalAndCanStopTheWork) {
  const NamedTensors tensors{{"a", random_bits(stream, {9 * mib}, DType::u8, 1)}};
  std::vector<std::uint64_t> seen;
  const Progress record = [&](std::uint64_t done, std::uint64_t total) {
    EXPECT_EQ(total, 9U * mib);
    EXPECT_GT(done, seen.size() % 3 == 0 ? 0 : seen.back());
    seen.push_back(done);
  };
  save(stream, path, tensors, SaveOptions().progress(record));
  load(stream, path, LoadOptions().progress(record));
  Checkpoint(path).verify(record);
  EXPECT_EQ(std::count(seen.begin(), seen.end(), 9U * mib), 3);

  const Progress stop = [](std::uint64_t, std::uint64_t) { throw std::runtime_error("stop"); };
  EXPECT_EQ(thrown_by([&] { save(stream, dir / "b", tensors, SaveOptions().progress(stop)); }),
            "stop");
  EXPECT_THAT(files_in(dir.path()), ElementsAre("model.safetensors"));
}

TEST_F(Saving, CopiesOfOptionsAreIndependent) {
  SaveOptions first = SaveOptions().metadata({{"from", "first"}});
  SaveOptions second = first;
  second.metadata({{"from", "second"}});
  save(stream, path, {}, first);
  EXPECT_EQ(Checkpoint(path).metadata().at("from"), "first");
}

TEST_F(Saving, BadArgumentsAreRefusedBeforeAnyFileIsMade) {
  const Tensor one = full(stream, {2}, 1);
  const Tensor elsewhere = empty(open_device("npusim:0").create_stream(), {2});
  const auto problem = [&](const std::string& to, const NamedTensors& tensors,
                           const SaveOptions& options = {}) {
    std::string text = thrown_by([&] { save(stream, to, tensors, options); });
    EXPECT_EQ(thrown_by([&] { save_in_background(stream, to, tensors, options).wait(); }), text);
    return text;
  };
  EXPECT_THAT(problem(path, {{"__metadata__", one}}), HasSubstr("reserves that name"));
  EXPECT_THAT(problem(path, {{"\xff", one}}), HasSubstr("UTF-8"));
  EXPECT_THAT(problem(path, {{"a", Tensor()}}), HasSubstr("empty handle"));
  EXPECT_THAT(problem(path, {{"a", elsewhere}}), HasSubstr("is on npusim:0"));
  EXPECT_THAT(problem(path, {}, SaveOptions().metadata({{"tenon.x", ""}})), HasSubstr("reserved"));
  EXPECT_THAT(problem(path, {}, SaveOptions().shard_bytes(1)), HasSubstr(".index.json"));
  EXPECT_THAT(problem(path, {{"a", one}}, SaveOptions().part("a", 0, 3)), HasSubstr("row 2"));
  EXPECT_THAT(problem(index, {}), HasSubstr("at least one tensor"));
  EXPECT_THAT(problem(dir / "a.npy", {{"a", one}, {"b", one}}), HasSubstr("one tensor, not 2"));
  EXPECT_THAT(problem(dir / "a.npy", {{"a", one}}, SaveOptions().cast(DType::bf16)),
              HasSubstr("has no bf16"));
  EXPECT_THAT(problem(dir / "a.npz", {{"a", one}}), HasSubstr("safetensors file, not .npz"));
  EXPECT_THAT(problem(dir.path(), {}), HasSubstr("is a folder"));
  EXPECT_THAT(thrown_by([&] { save(stream, dir / "absent/a", {}); }),
              AllOf(HasSubstr("absent/a"), HasSubstr("No such file")));
  EXPECT_THAT(files_in(dir.path()), IsEmpty());
}

TEST_F(Saving, AnyOtherNameGivesASafetensorsFile) {
  for (const char* name : {"model.pt", "model.bin", "model.json", "epoch-1.5"}) {
    save(stream, dir / name, {{"a", full(stream, {2}, 3)}});
    EXPECT_EQ(to_vector<float>(stream, load(stream, dir / name).at("a")), std::vector(2, 3.F));
  }
}

TEST_F(Saving, ThePluginsStorageTableMovesTheDataAndChecksumsHold) {
  Simulator sim;
  const Stream on = sim.create_stream();
  const NamedTensors model = small_model(on, 1);
  on.synchronize();
  const std::uint64_t copies = sim.count(NPUSIM_COPIES);
  save(on, path, model);
  load(on, path);
  EXPECT_EQ(sim.count(NPUSIM_STORAGE_CALLS), 6U);
  EXPECT_EQ(sim.count(NPUSIM_COPIES), copies);
  flip_bit(path, -1);
  for (const std::string& name : one_device_per_plugin()) {
    EXPECT_THAT(thrown_by([&] { load(open_device(name).create_stream(), path); }),
                HasSubstr("tensor \"bias\" does not match"))
        << name;
  }
}

TEST_F(Saving, InACaptureEachCallIsRefusedByName) {
  const NamedTensors tensors{{"a", random_bits(stream, {9 * mib}, DType::u8, 1)}};
  save(stream, path, tensors);
  const auto problem = [&](const std::function<void()>& body) {
    return thrown_by([&] { capture(stream, body); });
  };
  EXPECT_THAT(problem([&] { load(stream, path); }), HasSubstr("tenon::load is not allowed"));
  EXPECT_THAT(problem([&] { save(stream, path, tensors); }), HasSubstr("saving is not allowed"));
  EXPECT_THAT(problem([&] { save_in_background(stream, path, tensors); }),
              HasSubstr("saving is not allowed"));
  EXPECT_EQ(contents_at(stream, path), contents_of(stream, tensors));
}

TEST_F(Saving, AColumnMajorArrayOfSeveralBlocksLoadsWithNoCopyKernel) {
  const Tensor columns = random_bits(stream, {2048, 1024}, DType::i32, 1);
  const std::string header = "{'descr': '<i4', 'fortran_order': True, 'shape': (1024, 2048)}\n";
  write_file(dir / "f.npy", std::string("\x93NUMPY\1\0", 8) + static_cast<char>(header.size()) +
                                '\0' + header + bytes_of(stream, columns));
  EXPECT_EQ(contents_at(minimal_stream(), dir / "f.npy"),
            contents_of(stream, {{"f", columns.transpose(0, 1)}}));
}

TEST_F(Saving, TheVersion1FixtureLoads) {
  const std::string fixture = source_dir() / "tests/checkpoint/data/version1.safetensors";
  const NamedTensors loaded = load(stream, fixture);
  EXPECT_THAT(to_vector<float>(stream, loaded.at("weight")), ElementsAre(0, 0.5, 1, 1.5, 2, 2.5));
  EXPECT_THAT(to_vector<std::int64_t>(stream, loaded.at("ids")), ElementsAre(-1, 1LL << 40));
  EXPECT_TRUE(Checkpoint(fixture).has_checksums());
  EXPECT_EQ(Checkpoint(fixture).metadata(), (Metadata{{"step", "7"}}));

  // A save still writes version 1, with the format that Hugging Face's libraries ask for.
  save(stream, path, loaded, SaveOptions().metadata({{"step", "7"}}));
  EXPECT_EQ(read_file(path),
            read_file(source_dir() / "tests/checkpoint/data/with_format.safetensors"));
}

TEST_F(Saving, TheShardedVersion1FixtureLoadsWhole) {
  const Checkpoint fixture(source_dir() / "tests/checkpoint/data/version1.safetensors.index.json");
  EXPECT_THAT(fixture.names(), ElementsAre("ids", "weight"));
  EXPECT_TRUE(fixture.has_checksums());
  EXPECT_EQ(fixture.metadata(), (Metadata{{"step", "7"}}));
  const NamedTensors loaded = load(stream, fixture);
  EXPECT_EQ(loaded.at("weight").shape(), (Shape{2, 3}));
  EXPECT_THAT(to_vector<float>(stream, loaded.at("weight")), ElementsAre(0, 0.5, 1, 1.5, 2, 2.5));
  EXPECT_THAT(to_vector<std::int64_t>(stream, loaded.at("ids")), ElementsAre(-1, 1LL << 40));
}

std::int64_t status_bytes(const std::string& field) {
  const std::string status = read_file("/proc/self/status");
  return std::stoll(status.substr(status.find(field) + field.size())) * 1024;
}

// How far `body` raises the resident memory.
template <typename Body>
std::int64_t peak_rise(const Body& body) {
  write_file("/proc/self/clear_refs", "5");  // sets the peak to the present value
  const std::int64_t before = status_bytes("VmRSS:");
  body();
  return status_bytes("VmHWM:") - before;
}

TEST(LongSaving, AGibibyteStreamsThroughBoundedHostMemory) {
  const TempDir dir;
  // On both devices, tensors are resident memory too.
  for (const Stream& stream : {cpu_stream(), minimal_stream()}) {
    const std::string name = stream.device().name();
    Tensor tensor = empty(stream, {1024, 1024, 256});
    const Tensor part = random_bits(stream, {1024, 256}, DType::f32, 1);
    for (int i = 0; i < 1024; ++i) copy(stream, part, tensor.select(0, i));
    stream.synchronize();
    const SaveOptions narrow = SaveOptions().cast(DType::bf16);
    EXPECT_LT(peak_rise([&] { save(stream, dir / "a", {{"t", tensor}}); }), 256 * mib) << name;
    EXPECT_LT(peak_rise([&] { save(stream, dir / "b", {{"t", tensor}}, narrow); }), 256 * mib);
    tensor = {};
    for (const char* file : {"b", "a"}) {
      tensor = {};
      stream.device().trim();
      const LoadOptions wide = LoadOptions().cast(DType::f32);
      EXPECT_LT(peak_rise([&] { tensor = load(stream, dir / file, wide).at("t"); }), 1280 * mib)
          << name;
    }
    EXPECT_TRUE(bytes_of(stream, tensor.select(0, 1023)) == bytes_of(stream, part));
    EXPECT_LT(peak_rise([&] { Checkpoint(dir / "a").verify(); }), 256 * mib);
    tensor = {};
    stream.device().trim();
    EXPECT_LT(peak_rise([&] { convert(stream, Checkpoint(dir / "a"), {"t"}, dir / "a", narrow); }),
              256 * mib);
  }
}

TEST(LongSaving, OffsetsPast4GiBHold) {
  const TempDir dir;
  const Stream stream = cpu_stream();
  const Tensor row = random_bits(stream, {mib}, DType::u8, 1);
  const Tensor tail = random_bits(stream, {9}, DType::u8, 2);
  save(stream, dir / "a", {{"big", row.expand({4097, mib})}, {"tail", tail}});
  EXPECT_EQ(contents_of(stream, load(stream, dir / "a", LoadOptions().rows("big", 4096, 4097))),
            contents_of(stream, {{"big", row.view({1, mib})}, {"tail", tail}}));
}

}  // namespace
}  // namespace tenon::testing
