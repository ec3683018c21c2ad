// The bytes of an audio file, which may be several recordings joined end to end.
#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>

namespace tenon::speech {

// FFmpeg's names for the formats that are read. None of them refers to another file.
inline constexpr const char* audio_formats =
    "aac,ac3,aiff,amr,ape,asf,au,avi,avr,caf,eac3,epaf,flac,flv,iff,ircam,matroska,mov,mp3,mpeg,"
    "mpegts,nistsphere,ogg,pvf,sds,tta,voc,w64,wav,wv";

class AudioFile {
 public:
  // "-" is the standard input. It and any other pipe are copied to a temporary file, so that they
  // can be read out of order, and again.
  AudioFile(const std::string& path, std::int64_t most_piped_mib = 16 << 10);

  // A path by which the bytes can be opened.
  const std::string& location() const { return location_; }
  std::int64_t size() const { return size_; }
  std::string read(std::int64_t offset, std::int64_t most) const;

  // Each of these gives a place at or after `offset`, or else the size.
  std::int64_t past_tags(std::int64_t offset) const;
  std::int64_t next_header(std::int64_t offset, bool or_tag = true) const;
  std::int64_t next_recording(std::int64_t offset) const;

  // How sure FFmpeg is, from 0 to 100, that a recording without a known header lies here. Up to 50,
  // it may be after other bytes.
  int headless_score(std::int64_t offset, std::int64_t end) const;

  // Throws, naming the file.
  [[noreturn]] void refuse(const std::string& problem) const;

 private:
  void copy_pipe(std::int64_t most_mib);

  std::string path_;
  std::string location_;
  std::int64_t size_ = 0;
  std::shared_ptr<std::FILE> copy_;
};

}  // namespace tenon::speech
