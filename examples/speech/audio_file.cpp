#include "audio_file.hpp"

extern "C" {
#include <libavformat/avformat.h>
#include <libavutil/avstring.h>
#include <libavutil/intreadwrite.h>
}
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "tenon/error.hpp"

namespace tenon::speech {
namespace {

using namespace std::string_view_literals;

// How recordings and tags begin. '?' is any byte.
constexpr std::string_view headers[]{"RIFF????WAVE",
                                     "RF64????WAVE",
                                     "RIFF????AVI ",
                                     "FORM????AIF",
                                     "fLaC\0\0\0\x22"sv,
                                     "OggS\0\2"sv,
                                     "\0\0\0?ftyp"sv,
                                     "\x1a\x45\xdf\xa3?B\x86",
                                     ".snd\0\0\0"sv,
                                     "caff\0\1\0\0"sv,
                                     "riff\x2e\x91\xcf\x11",
                                     "FLV\1?\0\0\0\x09"sv,
                                     "0&\xb2u\x8e\x66\xcf\x11",
                                     "Creative Voice F",
                                     "TTA1\1\0"sv,
                                     "ID3\2\0\0"sv,
                                     "ID3\3\0\0"sv,
                                     "ID3\4\0\0"sv,
                                     "APETAGEX",
                                     "LYRICSBEGIN"};
constexpr int probe_size = 1 << 14;

// How sure FFmpeg is that the bytes are of one of the formats, from 0 to 100.
int score_among(const char* formats, std::string bytes) {
  const int size = static_cast<int>(bytes.size());
  bytes.append(AVPROBE_PADDING_SIZE, 0);
  const AVProbeData data{"", reinterpret_cast<unsigned char*>(bytes.data()), size};
  int score = 0;
  const AVInputFormat* const format = av_probe_input_format3(&data, 1, &score);
  return format != nullptr && av_match_list(format->name, formats, ',') > 0 ? score : 0;
}

}  // namespace

AudioFile::AudioFile(const std::string& path, std::int64_t most_piped_mib)
    : path_(path), location_(path) {
  if (path.find('\0') != std::string::npos) refuse("its name holds a zero byte");
  std::error_code error;
  if (path == "-" || std::filesystem::is_other(path, error)) copy_pipe(most_piped_mib);
  size_ = static_cast<std::int64_t>(std::filesystem::file_size(location_, error));
  if (error) refuse(error.message());
  if (size_ == 0) refuse("the file is empty");
}

void AudioFile::refuse(const std::string& problem) const {
  throw Error(ErrorCode::bad_data, "cannot read the audio " + path_ + ": " + problem);
}

void AudioFile::copy_pipe(std::int64_t most_mib) {
  const auto own = [&](std::FILE* file, const std::string& what) {
    if (file == nullptr) refuse(what + std::strerror(errno));
    return std::shared_ptr<std::FILE>(file, [](std::FILE* f) { f == stdin || std::fclose(f); });
  };
  const auto pipe = own(path_ == "-" ? stdin : std::fopen(path_.c_str(), "rbe"), "");
  const std::string no_room = "a pipe needs a temporary file, in TMPDIR or else /tmp: ";
  std::error_code error;
  std::string name = std::filesystem::temp_directory_path(error) / "tenon-audio-XXXXXX";
  const int descriptor = error ? -1 : mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) refuse(no_room + (error ? error.message() : std::strerror(errno)));
  unlink(name.c_str());
  copy_ = own(fdopen(descriptor, "wb"), no_room);
  location_ = "/proc/self/fd/" + std::to_string(descriptor);
  std::string block(1 << 20, 0);
  for (int mib = 1; const auto size = std::fread(block.data(), 1, 1 << 20, pipe.get()); ++mib) {
    if (mib > most_mib) refuse("a pipe may bring at most " + std::to_string(most_mib) + " MiB");
    if (mib == 1 && size == block.size() && score_among(audio_formats, block) == 0) {
      refuse("its format is not recognised");
    }
    if (std::fwrite(block.data(), 1, size, copy_.get()) != size || std::fflush(copy_.get()) != 0) {
      refuse(no_room + std::strerror(errno));
    }
  }
  if (std::ferror(pipe.get()) != 0) refuse(std::strerror(errno));
}

std::string AudioFile::read(std::int64_t offset, std::int64_t most) const {
  std::string bytes(std::clamp<std::int64_t>(size_ - offset, 0, most), 0);
  std::ifstream file(location_, std::ios::binary);
  if (!file.seekg(offset).read(bytes.data(), std::ssize(bytes))) {
    refuse(file.eof() ? "it became shorter while it was read" : std::strerror(errno));
  }
  return bytes;
}

std::int64_t AudioFile::past_tags(std::int64_t offset) const {
  for (std::string tag; (tag = read(offset, 10)).starts_with("ID3") && tag.size() == 10;) {
    if (tag[3] == ' ') break;  // a chunk of that name
    offset += 10;
    for (int i = 0; i < 4; ++i) offset += (tag[9 - i] & 0x7f) << (7 * i);
  }
  return std::min(offset, size_);
}

std::int64_t AudioFile::next_header(std::int64_t offset, bool or_tag) const {
  const auto matches = [](char byte, char wanted) { return wanted == '?' || byte == wanted; };
  for (constexpr std::size_t step = 1 << 15; offset < size_; offset += step) {
    const std::string block = read(offset, step + 16);
    std::size_t first = step;
    for (const std::string_view header : headers) {
      if (!or_tag && header.starts_with("ID3")) continue;
      for (std::size_t at = 0; (at = block.find(header[0], at)) < first; ++at) {
        const std::string_view here = std::string_view(block).substr(at, header.size());
        if (std::ranges::equal(here, header, matches)) first = at;
      }
    }
    if (first < step) return offset + static_cast<std::int64_t>(first);
  }
  return size_;
}

int AudioFile::headless_score(std::int64_t offset, std::int64_t end) const {
  return score_among("aac,ac3,amr,ape,eac3,mp3,mpegts,nistsphere,wv",
                     read(offset, std::min<std::int64_t>(probe_size, end - offset)));
}

std::int64_t AudioFile::next_recording(std::int64_t offset) const {
  while ((offset = past_tags(offset)) < size_) {
    // An MP4 file's index would pass for another such file, and hide frames that follow it.
    if (const std::string box = read(offset, 8); box.size() == 8 && box.ends_with("moov")) {
      offset += std::max<std::int64_t>(8, AV_RB32(box.data()));
      continue;
    }
    const std::int64_t header = next_header(offset);
    const std::string name = read(offset, 3);
    if (header == offset && name != "APE" && name != "LYR") return offset;
    // What lies before the next header is an index, a tag's content, or bare frames.
    const std::int64_t end = header == offset ? next_header(offset + 1) : header;
    for (; offset < end; offset += probe_size / 4) {
      if (headless_score(offset, end) >= AVPROBE_SCORE_RETRY) return offset;
    }
    offset = end;
  }
  return size_;
}

}  // namespace tenon::speech
