// The bytes of a recording.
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
  // Recordings can be joined end to end, each with its own header. Gives the bytes of the one at
  // `offset`, without the tags before it. Past the last, it is empty.
  struct Part {
    std::int64_t begin = 0;
    std::int64_t end = 0;
  };
  Part part_at(std::int64_t offset) const;

  // Throws, naming the file.
  [[noreturn]] void refuse(const std::string& problem) const;

 private:
  void copy_pipe(std::int64_t most_mib);

  std::string path_;
  std::string location_;
  std::shared_ptr<std::FILE> copy_;
};

}  // namespace tenon::speech
