// Audio files as people have them, and as no one should.
#include "speech/audio.hpp"

#include <cmath>
#include <numbers>
#include <random>

#include "clips.hpp"
#include "support/memory_cap.hpp"

namespace tenon::testing {
namespace {

using namespace speech;
using ::testing::AllOf;
using ::testing::HasSubstr;
using Samples = std::vector<float>;

constexpr int wav = SF_FORMAT_WAV | SF_FORMAT_PCM_16;
constexpr int float_wav = SF_FORMAT_WAV | SF_FORMAT_FLOAT;
constexpr int flac = SF_FORMAT_FLAC | SF_FORMAT_PCM_16;
constexpr int vorbis = SF_FORMAT_OGG | SF_FORMAT_VORBIS;
constexpr int opus = SF_FORMAT_OGG | SF_FORMAT_OPUS;
constexpr int mp3 = SF_FORMAT_MPEG | SF_FORMAT_MPEG_LAYER_III;
// In tone.ts, a packet with this header begins a run of sound.
const std::string begins_sound("\x47\x41\x00", 3);

float tone(std::size_t sample, int rate) {
  return static_cast<float>(0.4 * std::sin(2 * std::numbers::pi * 440 * sample / rate));
}

Samples noise(std::size_t count, float peak) {
  std::mt19937 random(1);
  Samples samples(count);
  for (float& sample : samples) sample = std::uniform_real_distribution(-peak, peak)(random);
  return samples;
}

class Audio : public ::testing::Test {
 protected:
  std::string encoded(int format, int rate, int channels, const Samples& samples) const {
    write_audio(path, format, rate, channels, samples);
    return read_file(path);
  }

  std::string encoded_tone(int format, int seconds, int rate = 16000, int channels = 1) const {
    Samples samples;
    for (int i = 0; i < seconds * rate; ++i) samples.insert(samples.end(), channels, tone(i, rate));
    return encoded(format, rate, channels, samples);
  }

  Samples heard(const std::string& bytes) const {
    write_file(path, bytes);
    AudioReader reader(path, 16000);
    Samples all;
    for (Samples window; !(window = reader.next_window(50000)).empty();) {
      all.insert(all.end(), window.begin(), window.end());
    }
    return all;
  }

  double seconds_in(const std::string& bytes) const { return std::ssize(heard(bytes)) / 16000.0; }

  std::string refusal(const std::string& bytes) const {
    return thrown_under_cap(64 << 20, [&] { heard(bytes); });
  }

  // From FFmpeg's sine=d=4, at 24 kbit/s or less.
  static std::string sample(const char* name) {
    return read_file(source_dir() / "tests/speech/data" / name);
  }

  static std::string with_number(std::string bytes, std::size_t at, std::uint32_t number) {
    return bytes.replace(at, 4, reinterpret_cast<const char*>(&number), 4);
  }

  const TempDir dir;
  const std::string path = dir / "a, b:c";
};

TEST_F(Audio, AnyFormatRateAndChannelCountGivesTheSameSound) {
  for (const auto& [format, rate, channels] : {std::tuple{wav, 8000, 1},
                                               {float_wav, 16000, 64},
                                               {SF_FORMAT_AIFF | SF_FORMAT_PCM_24, 384000, 1},
                                               {SF_FORMAT_FLAC | SF_FORMAT_PCM_24, 44100, 2},
                                               {vorbis, 48000, 2}}) {
    const Samples samples = heard(encoded_tone(format, 1, rate, channels));
    ASSERT_NEAR(samples.size(), 16000, format == vorbis ? 50 : 0) << rate;
    for (std::size_t i = 1000; i < 15000; i += 97)
      ASSERT_NEAR(samples[i], tone(i, 16000), 0.03) << rate;
  }
}

TEST_F(Audio, WindowsEndInAPauseAndLoseNothing) {
  Samples samples(250000);
  for (std::size_t i = 0; i < samples.size(); ++i) samples[i] = i / 3000 == 31 ? 0 : tone(i, 16000);
  EXPECT_TRUE(heard(encoded(float_wav, 16000, 1, samples)) == samples);
  EXPECT_EQ(AudioReader(path, 16000).next_window(100000).size() / 3000, 31U);
}

TEST_F(Audio, JoinedFilesAreReadWholeThoughTheirRatesAndChannelsDiffer) {
  for (const int format : {wav, flac, vorbis, opus, mp3, SF_FORMAT_AIFF | SF_FORMAT_PCM_16}) {
    const std::string first = encoded_tone(format, 1);
    EXPECT_NEAR(seconds_in(first + first + encoded_tone(format, 2, 48000, 2)), 4, 0.25) << format;
  }
  EXPECT_NEAR(seconds_in(encoded_tone(vorbis, 1) + encoded_tone(opus, 2)), 3, 0.05);
}

TEST_F(Audio, FilesOfDifferentFormatsAreReadWholeWhenJoined) {
  const auto formats = {wav, flac, vorbis, mp3, SF_FORMAT_AIFF | SF_FORMAT_PCM_16};
  for (const int first : formats) {
    for (const int second : formats) {
      EXPECT_NEAR(seconds_in(encoded_tone(first, 1) + encoded_tone(second, 2)), 3, 0.3)
          << first << " " << second;
    }
  }
  for (const char* name : {"tone.avi", "tone.wma", "tone.aac", "tone.m4a"}) {
    const std::string first = sample(name);
    EXPECT_NEAR(seconds_in(first + encoded_tone(wav, 1)), seconds_in(first) + 1, 0.01) << name;
  }
  const std::string m4a = sample("tone.m4a");
  EXPECT_NEAR(seconds_in(m4a + encoded(mp3, 16000, 1, noise(64000, 0.4F))), 8, 0.3);
}

TEST_F(Audio, NoJoinLosesAPartWithoutAnError) {
  const Samples hiss = noise(32000, 0.4F);
  const std::string plain = encoded(wav, 16000, 1, hiss);
  std::vector files{plain, with_number(plain, 40, 0xffffffff), with_number(plain, 40, 16000),
                    plain.substr(0, plain.size() - 4000)};
  for (const int format :
       {flac, vorbis, mp3, SF_FORMAT_AU | SF_FORMAT_PCM_16, SF_FORMAT_NIST | SF_FORMAT_PCM_16}) {
    files.push_back(encoded(format, 16000, 1, hiss));
  }
  for (const char* name : {"tone.aac", "tone.avi", "tone.m4a", "tone.ts", "video.mpg", "video.ts"})
    files.push_back(sample(name));
  std::vector<double> lengths;
  for (const std::string& file : files) lengths.push_back(seconds_in(file));
  for (std::size_t i = 0; i < files.size(); ++i) {
    for (std::size_t j = 0; j < files.size(); ++j) {
      try {
        EXPECT_NEAR(seconds_in(files[i] + files[j]), lengths[i] + lengths[j], 0.2) << i << " " << j;
      } catch (const std::runtime_error& error) {
        EXPECT_THAT(error.what(), HasSubstr("badly joined")) << i << " " << j;
      }
    }
  }
}

// The second file's sound has the number that the first one's pictures had.
TEST_F(Audio, JoinedBroadcastsAreReadWholeThoughTheirTracksDiffer) {
  const std::string video = sample("video.ts");
  EXPECT_NEAR(seconds_in(video + sample("tone.ts") + video), 12, 0.4);
}

// The main track has 4 seconds. The other starts after 2, and ends with it.
TEST_F(Audio, ATrackThatStartsLateIsNoJoinedFile) {
  for (const char* name : {"late_track.mpg", "late_track.m2ts"}) {
    const std::string file = sample(name);
    EXPECT_NEAR(seconds_in(file), 4, 0.25) << name;
    EXPECT_NEAR(seconds_in(file + file), 8, 0.4) << name;
  }
}

TEST_F(Audio, AClipInTheMiddleOfABroadcastIsHeard) {
  const std::string tone = sample("tone.ts");
  const std::size_t middle = tone.find(begins_sound, tone.size() / 2);
  EXPECT_NEAR(seconds_in(std::string(tone).insert(middle, sample("video.ts"))), 8, 0.4);
}

TEST_F(Audio, LostPacketsAndPagesAreReported) {
  const std::string ogg = encoded(vorbis, 16000, 1, noise(160000, 0.4F));
  for (auto [file, mark] :
       {std::pair{ogg, std::string("OggS")}, {sample("tone.ts"), begins_sound}}) {
    EXPECT_GT(seconds_in(file), 3.7);
    const std::size_t from = file.find(mark, file.size() / 3), to = file.find(mark, from + 1);
    EXPECT_THAT(refusal(file.erase(from, to - from)), HasSubstr("some sound is missing"));
  }
}

TEST_F(Audio, ALongLossInABroadcastIsReportedAfterAllOfItsSound) {
  std::string file = sample("tone.ts");
  const double whole = seconds_in(file);
  // The eleventh byte of a sound packet's header counts time in steps of 47 seconds.
  for (auto at = file.size() / 2; (at = file.find(begins_sound, at + 1)) != std::string::npos;) {
    ++file[file.find(std::string("\0\0\1\xc0", 4), at) + 10];
  }
  EXPECT_THAT(refusal(file), HasSubstr("some sound is missing"));
  AudioReader reader(path, 16000);
  EXPECT_NEAR(std::ssize(reader.next_window(1 << 20)) / 16000.0, whole, 0.01);
}

TEST_F(Audio, SmallDamageIsReported) {
  std::vector files{encoded(mp3, 16000, 1, noise(64000, 0.4F))};
  for (const char* name : {"tone.avi", "tone.wma", "tone.aac"}) {
    files.push_back(sample(name));
  }
  for (const std::string& whole : files) {
    EXPECT_NEAR(seconds_in(whole), 4, 0.25);
    for (const char byte : {'x', '\0'}) {
      EXPECT_THAT(refusal(std::string(whole).replace(whole.size() / 2 - 600, 1200, 1200, byte)),
                  HasSubstr("it is damaged"))
          << whole.substr(0, 4) << int{byte};
    }
  }
}

TEST_F(Audio, TagsAreNeitherNeededNorHeard) {
  std::mt19937 random(1);
  std::string picture(1 << 14, 0);
  for (char& byte : picture) byte = static_cast<char>(random());
  const std::string song = encoded_tone(mp3, 2);
  const std::string tagged =
      std::string("ID3\3\0\0\0\1\0\0", 10) + picture + song + "TAG" + std::string(125, ' ');
  EXPECT_NEAR(seconds_in(tagged + tagged), 4, 0.1);
  const std::string ape = "APETAGEX" + picture + "APETAGEX" + std::string(24, 0);
  EXPECT_NEAR(seconds_in(song + ape + song + ape), 4, 0.15);
  // The first frame holds the length.
  EXPECT_NEAR(seconds_in(song.substr(song.find(song.substr(0, 2), 4))), 2, 0.15);
  const std::string chunk = with_number("LIST....INFO" + picture, 4, 4 + (1 << 14));
  EXPECT_EQ(seconds_in(encoded_tone(wav, 1) + chunk), 1);
}

TEST_F(Audio, ARecordingThatWasCutOffGivesAllThatItHolds) {
  const std::string whole = encoded_tone(wav, 4);
  const Samples samples = heard(whole);
  for (const std::uint32_t size : {0U, 32000U, 0x7fffffffU, 0xffffffffU}) {
    const std::string stale = with_number(with_number(whole, 4, size + 36), 40, size);
    EXPECT_TRUE(heard(stale) == samples) << size;
  }
  const std::string stereo = encoded_tone(wav, 1, 16000, 2);
  EXPECT_EQ(heard(stereo.substr(0, stereo.size() - 2)).size(), 15999U);
  for (const int format : {wav, flac, mp3}) {
    const std::string bytes = encoded(format, 16000, 1, noise(64000, 0.4F));
    EXPECT_NEAR(seconds_in(bytes.substr(0, bytes.size() * 3 / 4 + 1)), 3, 0.3) << format;
  }
}

TEST_F(Audio, DamageIsReportedOnceTheRestHasBeenRead) {
  for (const int format : {flac, vorbis}) {
    std::string bytes = encoded(format, 16000, 1, noise(160000, 0.4F));
    write_file(path, bytes.replace(bytes.size() / 2, 100, 100, 'x'));
    AudioReader reader(path, 16000);
    EXPECT_GT(reader.next_window(1 << 20).size(), 128000U);
    EXPECT_THAT(thrown_by([&] { reader.next_window(1 << 20); }), HasSubstr("it is damaged"));
  }
}

TEST_F(Audio, ChannelsAreAveragedUnlessTheyCancel) {
  const Samples left = noise(40000, 0.4F);
  for (const auto& [right_gain, gain] :
       {std::pair{-1.0F, 1.0F}, {-0.8F, 1}, {-1.5F, -1.5F}, {0, 0.5F}, {1, 1}}) {
    Samples both;
    for (const float sample : left) both.insert(both.end(), {sample, sample * right_gain});
    const Samples samples = heard(encoded(float_wav, 16000, 2, both));
    ASSERT_EQ(samples.size(), left.size());
    for (std::size_t i = 0; i < left.size(); ++i)
      ASSERT_EQ(samples[i], gain * left[i]) << right_gain;
  }
}

TEST_F(Audio, SilenceMayHissButQuietSpeechIsNotSilence) {
  EXPECT_TRUE(is_silent(Samples(100, 0.1F), 16000));
  EXPECT_TRUE(is_silent(noise(80000, 0.003F), 16000));
  EXPECT_FALSE(is_silent(noise(80000, 0.3F), 16000));
  for (const SpokenClip& clip : librivox_clips()) {
    Samples faint = heard(read_file(clip.audio));
    for (float& sample : faint) sample /= 1000;
    EXPECT_FALSE(is_silent(faint, 16000));
    for (std::size_t i = 0; i < faint.size(); ++i) {
      faint[i] = 10 * faint[i] + tone(i, 140800) / 100;  // under a hum of 50 Hz
    }
    EXPECT_FALSE(is_silent(faint, 16000));
  }
}

TEST_F(Audio, WhatCannotBeReadIsNamed) {
  EXPECT_THAT(refusal(""), AllOf(HasSubstr(path), HasSubstr("is empty")));
  EXPECT_THAT(refusal("this is not audio"), AllOf(HasSubstr(path), HasSubstr("not recognised")));
  EXPECT_THAT(refusal(encoded(float_wav, 16000, 1, {0, NAN})), HasSubstr("not a number"));
  for (const auto& [name, cause] : {std::pair{dir / "absent", "No such file"},
                                    {dir.path(), "directory"},
                                    {"/dev/zero", "not recognised"}}) {
    const std::string file = name;
    EXPECT_THAT(thrown_under_cap(64 << 20, [&] { AudioReader(file, 16000); }),
                AllOf(HasSubstr(file), HasSubstr(cause)));
  }
}

TEST_F(Audio, OnlyTheNamedFileIsOpened) {
  write_file(dir / "other.mp3", encoded_tone(mp3, 1));
  const std::string other = dir / "other.mp3";
  EXPECT_THAT(refusal("ffconcat version 1.0\nfile other.mp3\n"), HasSubstr("not recognised"));
  EXPECT_THAT(
      refusal("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n" + other + "\n#EXT-X-ENDLIST\n"),
      HasSubstr("not recognised"));
  for (const std::string protocol : {"file:", "concat:"}) {
    EXPECT_THAT(thrown_by([&] { AudioReader(protocol + other, 16000); }),
                HasSubstr("No such file"));
  }
  EXPECT_THAT(thrown_by([&] { AudioReader(other + '\0' + "x", 16000); }), HasSubstr("other.mp3"));
}

TEST_F(Audio, WhatIsPastALimitIsRefusedInLittleMemory) {
  const std::string second = encoded_tone(wav, 1);
  EXPECT_THAT(refusal(with_number(second, 24, 1)), HasSubstr("at 1 Hz; the limits are"));
  EXPECT_THAT(refusal(with_number(second, 24, 2'000'000'000)), HasSubstr("to 768000 Hz"));
  EXPECT_THAT(refusal(encoded(wav, 16000, 65, Samples(650))), HasSubstr("it has 65 channels"));
  // The count of samples in FLAC's header has 36 bits.
  std::string endless = encoded_tone(flac, 1);
  endless[21] |= 0xf;
  EXPECT_THAT(refusal(endless), HasSubstr("limit of 100 hours"));

  write_file(path, encoded_tone(wav, 100));
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe(popen(("cat '" + path + "'").c_str(), "r"),
                                                   pclose);
  EXPECT_THAT(thrown_by([&] { AudioFile("/dev/fd/" + std::to_string(fileno(pipe.get())), 2); }),
              HasSubstr("at most 2 MiB"));
}

TEST_F(Audio, ALongRecordingTakesTheMemoryOfAWindow) {
  const std::string minute = encoded(flac, 16000, 1, Samples(60 * 16000));
  std::string long_one;
  for (int i = 0; i < 20; ++i) long_one += minute;
  write_file(path, long_one);
  const MemoryCap cap(32 << 20);
  AudioReader reader(path, 16000);
  std::size_t samples = 0;
  while (const std::size_t more = reader.next_window(480000).size()) samples += more;
  EXPECT_EQ(samples, 20U * 60 * 16000);
}

}  // namespace
}  // namespace tenon::testing
