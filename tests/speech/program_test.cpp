// tenon-speech transcribe, as a user runs it.
#include "program.hpp"

#include "speech/audio.hpp"
#include "speech/transcribe.hpp"

namespace tenon::testing {
namespace {

using speech::Tensors;
using ::testing::HasSubstr;

TEST_P(SpeechProgram, TranscriptsEqualTheReference) {
  for (Words arguments :
       {Words{"--batch", "1"}, {"--batch", "3", "--no-graphs", "--bucket-seconds", "2"}}) {
    for (const SpokenClip& clip : clips) arguments.push_back(clip.audio);
    const hub::Json report = transcribed(arguments);
    ASSERT_EQ(report["texts"].list().size(), clips.size());
    for (std::size_t i = 0; i < clips.size(); ++i)
      EXPECT_EQ(report["texts"].list()[i].text(), reference_text(i));
    EXPECT_EQ(report["compiles_after_warmup"].integer(), 0);
  }
}

TEST_P(SpeechProgram, TranscribesOnMinimal) {
  const hub::Json report = transcribed({"--device", "minimal:0", clips[1].audio});
  EXPECT_EQ(report["texts"].list().at(0).text(), reference_text(1));
}

// PoCL takes minutes to compile a model's kernels.
class OpenClSpeechProgram : public SpeechProgram {};

TEST_P(OpenClSpeechProgram, TranscribesWithNoFallback) {
  if (run({build_dir() / "bin/tenon", "devices"}).out.find("opencl:0") == std::string::npos)
    GTEST_SKIP() << "needs OpenCL";
  const hub::Json report = transcribed({"--device", "opencl:0", clips[1].audio});
  EXPECT_EQ(report["texts"].list().at(0).text(), reference_text(1));
  EXPECT_EQ(report["host_fallbacks"].integer(), 0);
}

class TinySpeechProgram : public SpeechProgram {};

TEST_P(TinySpeechProgram, TranscribesOnTheGeneralOperatorsAlone) {
  const hub::Json report =
      transcribed({"--device", general_npusim, clips[0].audio, clips[1].audio});
  for (const std::size_t i : {0, 1}) {
    EXPECT_EQ(report["texts"].list().at(i).text(), reference_text(i));
  }
  EXPECT_EQ(report["host_fallbacks"].integer(), 0);
}

TEST_P(TinySpeechProgram, LongAudioAndABadFileLoseNothing) {
  const std::vector<float> once = speech::AudioReader(clips[0].audio, 16000).next_window(1 << 20);
  std::vector<float> samples;
  for (int i = 0; i < 5; ++i) samples.insert(samples.end(), once.begin(), once.end());
  write_audio(dir / "long.flac", SF_FORMAT_FLAC | SF_FORMAT_PCM_16, 16000, 1, samples);
  write_audio(dir / "blip.wav", SF_FORMAT_WAV | SF_FORMAT_PCM_16, 16000, 1, {0.5F});
  const Outcome outcome =
      speech("transcribe", {"--device", "npusim:0", dir / "absent.wav", dir / "long.flac",
                            dir / "blip.wav", clips[0].audio});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("absent.wav"));
  const hub::Json report = hub::Json::parse(outcome.out, "the report");
  EXPECT_GT(report["texts"].list().at(1).text().size(), 4 * reference_text(0).size());
  EXPECT_EQ(report["texts"].list().at(3).text(), reference_text(0));
  EXPECT_EQ(report["compiles_after_warmup"].integer(), 0);
}

TEST_P(TinySpeechProgram, AudioMayComeThroughAPipe) {
  for (const char* name : {"-", "/dev/stdin"}) {
    const Outcome outcome =
        run({"sh", "-c", R"(cat "$0" | "$@")", clips[1].audio, build_dir() / "bin/tenon-speech",
             "transcribe", "--device=cpu:0", "--model", model, name});
    EXPECT_EQ(outcome.out, reference_text(1) + "\n") << outcome.err;
  }
}

TEST_P(TinySpeechProgram, APipeIsCopiedToTmpdir) {
  const Outcome outcome = run(
      {"TMPDIR=" + std::string(dir / "absent"), "sh", "-c", R"(cat "$0" | "$@")", clips[1].audio,
       build_dir() / "bin/tenon-speech", "transcribe", "--device=cpu:0", "--model", model, "-"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("in TMPDIR or else /tmp: No such file"));
}

class WhisperProgram : public SpeechProgram {};

TEST_P(WhisperProgram, SilentWindowsHaveNoText) {
  write_audio(dir / "a.wav", SF_FORMAT_WAV | SF_FORMAT_PCM_16, 16000, 1,
              std::vector<float>(40 * 16000));
  const hub::Json report = transcribed({dir / "a.wav", clips[1].audio});
  EXPECT_EQ(report["texts"].list().at(0).text(), "");
  EXPECT_EQ(report["texts"].list().at(1).text(), reference_text(1));
}

// A stand-in for a model that has room for three words, and hears one in each click.
class ShortOfRoom : public speech::Model {
 public:
  int sample_rate() const override { return 1000; }
  std::int64_t window() const override { return 30000; }
  speech::Collator collator(std::vector<std::int64_t> /*lengths*/) const override {
    return {.input_buckets = Buckets({window()})};
  }
  speech::Example listen(std::vector<float> samples) const override { return {std::move(samples)}; }
  void prepare(const Tensors& /*batch*/) override {}

  std::vector<speech::Heard> transcribe(const Tensors& batch, std::size_t count) override {
    std::vector<speech::Heard> rows(count);
    for (std::size_t row = 0; row < count; ++row) {
      for (const float word : batch[0].read<float>().subspan(row * window(), window())) {
        if (word != 0) rows[row].text += static_cast<char>(word);
      }
      if (rows[row].text.size() > 3)
        rows[row] = {rows[row].text.substr(0, 3), speech::Heard::cut_short};
    }
    return rows;
  }

  std::vector<std::int32_t> spell(const std::string&) const override { std::abort(); }
  std::size_t fitting_labels(std::span<const std::int32_t>, std::int64_t) const override {
    std::abort();
  }
  const speech::Weights& weights() const override { std::abort(); }
  Tensor logits(const Tensors&) const override { std::abort(); }
  Tensor loss(speech::Tape&, const Tensors&) const override { std::abort(); }
};

TEST(Transcriber, AWindowWhoseTextDoesNotFitIsHeardAgainInParts) {
  const TempDir dir;
  const std::string words = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  std::vector<float> samples(words.size() * 1000);
  for (std::size_t i = 0; i < words.size(); ++i) samples[i * 1000] = words[i];
  write_audio(dir / "a.wav", SF_FORMAT_WAV | SF_FORMAT_FLOAT, 1000, 1, samples);
  ShortOfRoom model;
  for (speech::Transcript heard :
       speech::Transcriber(open_device("cpu:0"), model, 3, {dir / "a.wav", dir / "a.wav"}).run()) {
    std::erase(heard.text, ' ');
    EXPECT_EQ(heard.text, words);
    EXPECT_EQ(heard.cut, "");
  }
}

TEST(Transcriber, TextThatDoesNotFitInTheSmallestWindowIsReported) {
  const TempDir dir;
  std::vector<float> samples(20000);
  std::fill_n(samples.begin() + 10500, 100, 'a');
  write_audio(dir / "a.wav", SF_FORMAT_WAV | SF_FORMAT_FLOAT, 1000, 1, samples);
  ShortOfRoom model;
  EXPECT_THAT(speech::Transcriber(open_device("cpu:0"), model, 1, {dir / "a.wav"}).run().at(0).cut,
              HasSubstr("starts 10 s in, the model ran out of tokens"));
}

INSTANTIATE_TEST_SUITE_P(Tiny, WhisperProgram, ::testing::Values("tiny-whisper"));
INSTANTIATE_TEST_SUITE_P(Tiny, SpeechProgram, tiny_models);
INSTANTIATE_TEST_SUITE_P(Tiny, TinySpeechProgram, tiny_models);
INSTANTIATE_TEST_SUITE_P(LongReal, SpeechProgram, real_models);
INSTANTIATE_TEST_SUITE_P(LongTiny, OpenClSpeechProgram, tiny_models);
INSTANTIATE_TEST_SUITE_P(LongReal, OpenClSpeechProgram, real_models);

}  // namespace
}  // namespace tenon::testing
