// The audio and the models that the speech tests use.
#pragma once

#include <sndfile.h>

#include "hub/model_folder.hpp"
#include "support/support.hpp"

namespace tenon::testing {

struct SpokenClip {
  std::string audio;
  std::string text;
};

// Five clips of a LibriVox reading, from Debian's pocketsphinx-testdata.
inline std::vector<SpokenClip> librivox_clips() {
  const std::string folder = "/usr/share/pocketsphinx/test/data/librivox/";
  std::vector<SpokenClip> clips;
  std::istringstream lines(read_file(folder + "transcription"));
  for (std::string line; std::getline(lines, line);) {
    const std::size_t name = line.find('(') + 1;
    clips.push_back({folder + line.substr(name, line.find(')') - name) + ".wav",
                     line.substr(4, line.find(" </s>") - 4)});
  }
  return clips;
}

// A name with no '/' is one of the tiny random models in data/. Empty if a download is missing.
inline std::string model_folder(const std::string& name) {
  if (name.find('/') == std::string::npos) return source_dir() / "tests/speech/data" / name;
  try {
    return hub::find_model(name);
  } catch (const std::exception&) {
    return {};
  }
}

// `samples` holds the channels interleaved.
inline void write_audio(const std::string& path, int format, int rate, int channels,
                        const std::vector<float>& samples) {
  SF_INFO info{.samplerate = rate, .channels = channels, .format = format};
  SNDFILE* const file = sf_open(path.c_str(), SFM_WRITE, &info);
  ASSERT_NE(file, nullptr) << sf_strerror(nullptr);
  sf_write_float(file, samples.data(), std::ssize(samples));
  sf_close(file);
}

// For suites whose parameter is a model's name.
class SpeechTest : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (clips.empty()) GTEST_SKIP() << "needs the package pocketsphinx-testdata";
    if (model.empty()) GTEST_SKIP() << "needs a download of " << GetParam();
  }

  bool is_whisper() const { return GetParam().find("whisper") != std::string::npos; }
  // What transformers computes, from make_references.py.
  std::string reference_path() const {
    const std::string name = GetParam().substr(GetParam().find('/') + 1);
    return source_dir() / "tests/speech/data" / (name + ".safetensors");
  }

  const std::vector<SpokenClip> clips = librivox_clips();
  std::string model = model_folder(GetParam());
};

}  // namespace tenon::testing
