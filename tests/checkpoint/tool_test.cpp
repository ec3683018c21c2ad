// `tenon ckpt`, and through it the reference libraries.
#include "checkpoint/common.hpp"

namespace tenon::testing {
namespace {

class Tool : public ::testing::Test {
 protected:
  void SetUp() override {
    save(stream, path,
         {{"weight", upload(stream, std::vector<float>{1.5, -2, 3, 4, 5, 6}, {2, 3})},
          {"ids\x1b[2J", upload(stream, std::vector<std::int16_t>{77}, {})}},
         SaveOptions().metadata({{"step", "7\n"}}));
  }

  Outcome ckpt(std::vector<std::string> words) {
    words.insert(words.begin(), {"TENON_DEVICE=cpu:0", program, "ckpt"});
    return run(words);
  }

  void compare_with_reference(const std::string& format) {
    const char* python = std::getenv("TENON_TEST_PYTHON");
    if (python == nullptr) GTEST_SKIP() << "TENON_TEST_PYTHON names no Python with " << format;
    const TempDir work;
    const Outcome outcome =
        run({python, source_dir() / "tests/checkpoint/reference.py", program, work.path(), format});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
  }

  std::string program = build_dir() / "bin/tenon";
  TempDir dir;
  std::string path = dir / "model.safetensors";
  Stream stream = cpu_stream();
};

TEST_F(Tool, ListsTensorsAndMetadataAsText) {
  const Outcome outcome = ckpt({"ls", dir.path()});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.out,
            "name        dtype  shape   size\n"
            "ids\\x1b[2J  i16    []       2 B\n"
            "weight      f32    [2, 3]  24 B\n"
            "\n"
            "2 tensors, 26 B, with checksums\n"
            "metadata step: 7\\x0a\n");
  EXPECT_EQ(outcome.err, "");
}

TEST_F(Tool, NoControlCodeOrStrayByteReachesTheTerminal) {
  const std::string name = "é\u009b2J", shown = "é\\xc2\\x9b2J";
  save(stream, path, {{name, full(stream, {1}, 1)}}, SaveOptions().metadata({{"key", name}}));
  EXPECT_THAT(ckpt({"ls", path}).out, AllOf(HasSubstr("\n" + shown), HasSubstr("key: " + shown)));
  EXPECT_THAT(ckpt({"print", path}).out, HasSubstr(shown));
  flip_bit(path, -1);
  EXPECT_THAT(ckpt({"verify", path}).err, HasSubstr(shown));
  write_file(path, "stray \x9b\xc3 byte");
  EXPECT_THAT(ckpt({"ls", path}).err, HasSubstr("stray \\x9b\\xc3 byte"));
}

TEST_F(Tool, PrintsAllTensorsOrTheNamedOnes) {
  EXPECT_THAT(ckpt({"print", path}).out,
              AllOf(HasSubstr("ids\\x1b"), HasSubstr("77"), HasSubstr("1.5")));
  EXPECT_THAT(ckpt({"print", path, "weight"}).out,
              AllOf(HasSubstr("-2"), ::testing::Not(HasSubstr("77"))));
  EXPECT_EQ(ckpt({"print", path, "absent"}).status, 1);
}

TEST_F(Tool, VerifySaysWhatItChecked) {
  EXPECT_THAT(ckpt({"verify", path}).out, HasSubstr("all checksums match"));
  write_file(dir / "plain", safetensors_file("{}"));
  EXPECT_THAT(ckpt({"verify", dir / "plain"}).out, HasSubstr("no checksums"));
  flip_bit(path, -3);
  const Outcome outcome = ckpt({"verify", path});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(outcome.out, "");
  EXPECT_THAT(outcome.err, HasSubstr("tensor \"weight\""));
}

TEST_F(Tool, ATrainingFolderIsVerifiedWholeAndElseStandsForItsNewestWholeStep) {
  const CheckpointFolder folder(dir / "run");
  for (const int step : {1, 2}) {
    folder.save(stream, step, {{"of step " + std::to_string(step), full(stream, {1}, 0)}});
  }
  EXPECT_EQ(ckpt({"verify", dir / "run"}).status, 0);
  flip_bit(folder.path(2), -1);
  const Outcome outcome = ckpt({"verify", dir / "run"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, HasSubstr("step-00000001"));
  EXPECT_THAT(outcome.err, HasSubstr("step-00000002"));
  EXPECT_THAT(ckpt({"ls", dir / "run"}).out, HasSubstr("of step 1"));
}

TEST_F(Tool, ConvertsInPlaceAndBetweenFormats) {
  const Contents original = contents_at(stream, path);
  EXPECT_EQ(ckpt({"convert", path, path, "--device", "npusim:0"}).status, 0);
  EXPECT_EQ(contents_at(stream, path), original);
  EXPECT_EQ(Checkpoint(path).metadata().at("step"), "7\n");

  EXPECT_THAT(ckpt({"convert", path, dir / "w.npy"}).err, HasSubstr("--only"));
  EXPECT_EQ(ckpt({"convert", "--only", "weight", path, dir / "w.npy", "--dtype", "f64"}).status, 0);
  EXPECT_EQ(Checkpoint(dir / "w.npy").dtype("w"), DType::f64);
}

TEST_F(Tool, ConvertsToNoOtherFormatsName) {
  for (const char* name : {"a.npz", "a.pt", "a.GGUF", "pytorch_model.bin", "a.json", "a.NPY",
                           "a.pt2", "a.joblib", "a.tgz", "a.txt"}) {
    EXPECT_THAT(ckpt({"convert", path, dir / name}).err, HasSubstr("a safetensors file, not ."));
  }
  EXPECT_THAT(files_in(dir.path()), ElementsAre("model.safetensors"));
}

TEST_F(Tool, WrongUsageExitsWith2) {
  EXPECT_EQ(ckpt({}).status, 2);
  EXPECT_EQ(ckpt({"ls"}).status, 2);
  EXPECT_EQ(ckpt({"convert", path, path, "--dtype", "i8"}).status, 2);
  EXPECT_EQ(ckpt({"convert", path, path, "--shard-size", "1GB"}).status, 2);
  EXPECT_EQ(ckpt({"convert", path, dir / "a.index.json", "--shard-size", "0"}).status, 2);
  EXPECT_EQ(ckpt({"ls", dir / "absent"}).status, 1);
  EXPECT_THAT(ckpt({"convert", "--help"}).out, HasSubstr("Example"));
}

TEST_F(Tool, AgreesWithTheSafetensorsPackage) { compare_with_reference("safetensors"); }
TEST_F(Tool, AgreesWithNumPy) { compare_with_reference("npy"); }
TEST_F(Tool, ReadsNumPysArchives) { compare_with_reference("npz"); }

}  // namespace
}  // namespace tenon::testing
