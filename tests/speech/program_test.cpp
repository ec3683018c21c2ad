// tenon-speech transcribe, as a user runs it.
#include "program.hpp"

#include "speech/audio.hpp"

namespace tenon::testing {
namespace {

using ::testing::HasSubstr;

TEST_P(SpeechProgram, TranscriptsEqualTheReference) {
  for (Words arguments :
       {Words{"--batch", "1"}, {"--batch", "3", "--no-graphs", "--bucket-seconds", "2"}}) {
    for (const SpokenClip& clip : clips) arguments.push_back(clip.audio);
    const hub::Json report = report_of(speech("transcribe", arguments));
    ASSERT_EQ(report["texts"].list().size(), clips.size());
    for (std::size_t i = 0; i < clips.size(); ++i)
      EXPECT_EQ(report["texts"].list()[i].text(), reference_text(i));
    EXPECT_EQ(report["compiles_after_warmup"].integer(), 0);
  }
}

TEST_P(SpeechProgram, TranscribesOnMinimal) {
  const hub::Json report =
      report_of(speech("transcribe", {"--device", "minimal:0", clips[1].audio}));
  EXPECT_EQ(report["texts"].list().at(0).text(), reference_text(1));
}

TEST_P(SpeechProgram, TranscribesOnOpenClWithNoFallback) {
  if (run({build_dir() / "bin/tenon", "ops", "opencl:0"}).status != 0)
    GTEST_SKIP() << "needs OpenCL";
  const hub::Json report =
      report_of(speech("transcribe", {"--device", "opencl:0", clips[1].audio}));
  EXPECT_EQ(report["texts"].list().at(0).text(), reference_text(1));
  EXPECT_EQ(report["host_fallbacks"].integer(), 0);
}

class TinySpeechProgram : public SpeechProgram {};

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

INSTANTIATE_TEST_SUITE_P(Tiny, SpeechProgram, tiny_models);
INSTANTIATE_TEST_SUITE_P(Tiny, TinySpeechProgram, tiny_models);
INSTANTIATE_TEST_SUITE_P(LongReal, SpeechProgram, real_models);

}  // namespace
}  // namespace tenon::testing
