#include "audio_file.hpp"

extern "C" {
#include <libavformat/avformat.h>
#include <libavutil/avstring.h>
}

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <vector>

#include "tenon/error.hpp"

namespace tenon::speech {
namespace {

using namespace std::string_view_literals;

// How the formats begin whose readers stop at, or stumble over, a second recording. '?' is any
// byte.
constexpr std::string_view headers[]{
    "RIFF????WAVE",           "RF64????WAVE",       "FORM????AIF",
    "fLaC\0\0\0\x22"sv,       "OggS\0\2"sv,         "\0\0\0?ftyp"sv,
    "\x1a\x45\xdf\xa3?B\x86", ".snd\0\0\0"sv,       "caff\0\1\0\0"sv,
    "riff\x2e\x91\xcf\x11",   "FLV\1?\0\0\0\x09"sv, "0&\xb2u\x8e\x66\xcf\x11"};
// Bare frames of MP3 or AAC have no header, but mostly a tag.
constexpr std::string_view tag = "ID3?\0\0"sv;

bool matches(char byte, char wanted) { return wanted == '?' || byte == wanted; }

}  // namespace

AudioFile::AudioFile(const std::string& path, std::int64_t most_piped_mib)
    : path_(path), location_(path) {
  if (path.find('\0') != std::string::npos) refuse("its name holds a zero byte");
  std::error_code error;
  if (path == "-" || std::filesystem::is_other(path, error)) copy_pipe(most_piped_mib);
  if (std::filesystem::file_size(location_, error) == 0) refuse("the file is empty");
  if (error) refuse(error.message());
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
  const std::string no_room = "a pipe needs a temporary file: ";
  copy_ = own(std::tmpfile(), no_room);
  location_ = "/proc/self/fd/" + std::to_string(fileno(copy_.get()));
  constexpr int mib = 1 << 20;
  std::vector<unsigned char> block(mib + AVPROBE_PADDING_SIZE);
  for (std::int64_t done = 0; const auto size = std::fread(block.data(), 1, mib, pipe.get());) {
    if (++done > most_mib) refuse("a pipe may bring at most " + std::to_string(most_mib) + " MiB");
    if (done == 1 && size == mib) {
      const AVProbeData start{.filename = "", .buf = block.data(), .buf_size = mib};
      int score = 0;
      const AVInputFormat* const format = av_probe_input_format3(&start, 1, &score);
      if (format == nullptr || av_match_list(format->name, audio_formats, ',') <= 0) {
        refuse("its format is not recognised");
      }
    }
    if (std::fwrite(block.data(), 1, size, copy_.get()) != size || std::fflush(copy_.get()) != 0) {
      refuse(no_room + std::strerror(errno));
    }
  }
  if (std::ferror(pipe.get()) != 0) refuse(std::strerror(errno));
}

AudioFile::Part AudioFile::part_at(std::int64_t offset) const {
  std::ifstream file(location_, std::ios::binary);
  std::string block(1 << 14, 0);
  std::string_view bytes;
  const auto read = [&] {
    file.clear();
    file.seekg(offset).read(block.data(), std::ssize(block));
    if (!file && !file.eof()) refuse(std::strerror(errno));
    bytes = std::string_view(block).substr(0, file.gcount());
  };
  const auto begins_with = [&](std::string_view header) {
    return std::ranges::equal(bytes.substr(0, header.size()), header, matches);
  };
  // A tag's size has seven bits in each byte.
  for (read(); begins_with(tag) && bytes.size() >= 10; read()) {
    offset += 10;
    for (int i = 0; i < 4; ++i) offset += (bytes[9 - i] & 0x7f) << (7 * i);
  }
  const std::int64_t begin = offset;
  const auto* const known = std::ranges::find_if(headers, begins_with);
  if (known == std::end(headers) && !begins_with("\xff")) {
    return {begin, std::max<std::int64_t>(begin, std::filesystem::file_size(location_))};
  }
  const std::string_view header = known == std::end(headers) ? tag : *known;
  // An Ogg file begins with such a header for each of its streams, one short page after another.
  const std::int64_t least_gap = header.starts_with("OggS") ? 128 : 1;
  for (std::int64_t last = begin;; read()) {
    for (auto at = bytes.begin(); (at = std::search(at, bytes.end(), header.begin(), header.end(),
                                                    matches)) != bytes.end();) {
      const std::int64_t found = offset + (at++ - bytes.begin());
      if (found - last >= least_gap) return {begin, found};
      last = found;
    }
    if (file.eof()) return {begin, offset + std::ssize(bytes)};
    offset += std::ssize(bytes) - std::ssize(header) + 1;
  }
}

}  // namespace tenon::speech
