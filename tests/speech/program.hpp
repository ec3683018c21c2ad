// Running tenon-speech and reading its report.
#pragma once

#include "clips.hpp"
#include "hub/json.hpp"
#include "tenon/checkpoint.hpp"

namespace tenon::testing {

using Words = std::vector<std::string>;

class SpeechProgram : public SpeechTest {
 protected:
  Outcome speech(const std::string& command, const Words& arguments) const {
    Words words{"TENON_PLUGIN_PATH=" + (build_dir() / "tests/plugins").string(),
                "TENON_DEVICE=cpu:0",
                build_dir() / "bin/tenon-speech",
                command,
                "--model",
                model,
                "--json"};
    words.insert(words.end(), arguments.begin(), arguments.end());
    return run(words);
  }

  static hub::Json report_of(const Outcome& outcome) {
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return hub::Json::parse(outcome.out, "the report");
  }

  // The tiny random Whisper never ends a text, which is an error.
  hub::Json transcribed(const Words& arguments) const {
    const Outcome outcome = speech("transcribe", arguments);
    const bool endless = GetParam() == "tiny-whisper";
    EXPECT_EQ(outcome.status, endless ? 1 : 0) << outcome.err;
    EXPECT_EQ(outcome.err.find("ran out of tokens") != std::string::npos, endless) << outcome.err;
    return hub::Json::parse(outcome.out, "the report");
  }

  std::string reference_text(std::size_t clip) const {
    return Checkpoint(reference_path()).metadata().at("text." + std::to_string(clip));
  }

  const TempDir dir;
};

inline const auto tiny_models = ::testing::Values("tiny-wav2vec2", "tiny-whisper");
inline const auto real_models =
    ::testing::Values("facebook/wav2vec2-base-960h", "openai/whisper-tiny");

}  // namespace tenon::testing
