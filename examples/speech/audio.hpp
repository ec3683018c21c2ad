// Audio files as windows of one channel, at a chosen sample rate.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

struct AVInputFormat;

namespace tenon::speech {

// FFmpeg's names for the formats that are read. None of them refers to another file.
inline constexpr const char* audio_formats =
    "aac,ac3,aiff,amr,ape,asf,au,avi,avr,caf,eac3,epaf,flac,flv,iff,ircam,matroska,mov,mp3,mpeg,"
    "mpegts,nistsphere,ogg,pvf,sds,tta,voc,w64,wav,wv";
// Those that are bare frames, with no header.
inline constexpr const char* bare_formats = "aac,ac3,eac3,mp3,mpeg,mpegts";

// The bytes of a file, which may be several recordings joined end to end.
struct AudioFile {
  struct Start {
    std::int64_t offset;
    const AVInputFormat* format = nullptr;  // of bare frames, which may follow other bytes
  };

  // "-" is the standard input. It and any other pipe are copied, so that they can be read again.
  AudioFile(const std::string& path, std::int64_t most_piped_mib = 16 << 10);

  [[noreturn]] void refuse(const std::string& problem) const;
  std::string read(std::int64_t offset, std::int64_t most) const;
  // The length of the ID3 tag or named chunk at `offset`, or else 0.
  std::int64_t metadata_size(std::int64_t offset, bool or_chunk) const;
  // These two give a place from `offset` on, or else `end`. Frames of the format `own` that come
  // before any header are the last of the recording before.
  std::int64_t next_header(std::int64_t offset, std::int64_t end, bool or_tag) const;
  Start next_recording(std::int64_t offset, std::int64_t end, const AVInputFormat* own) const;
  bool has_header(std::int64_t at, bool or_tag) const {
    return next_header(at, at + 1, or_tag) == at;
  }

  std::string name;
  std::string location;  // a path by which the bytes can be opened
  std::int64_t size = 0;
  std::shared_ptr<void> copy;  // keeps a pipe's copy open
};

// Holds little more than it is asked for. Errors name the file.
class AudioReader {
 public:
  AudioReader(const std::string& path, int rate) : AudioReader(AudioFile(path), rate) {}
  AudioReader(const AudioFile& file, int sample_rate);
  ~AudioReader();

  // The next `most` samples or fewer. If the audio goes on, the window ends at its quietest moment
  // in the last tenth. At the end it gives none, or throws if some of the file was damaged.
  std::vector<float> next_window(std::int64_t most);
  // The recording's exact length, once all of it has been read.
  double seconds() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// The mean of `count` interleaved channels or, if they cancel, the first of the loud ones.
std::vector<float> mix(std::span<const float> samples, std::size_t count);

// The quietest moment between two offsets, where a word is seldom cut in two.
std::int64_t quietest_moment(std::span<const float> samples, std::int64_t from, std::int64_t to,
                             int sample_rate);

// Whether they hold no more than a quiet, steady hiss or hum. Speech rises and falls at any volume.
bool is_silent(std::span<const float> samples, int sample_rate);

// To zero mean and unit variance.
void standardise(std::span<float> samples);

}  // namespace tenon::speech
