// Where a file's recordings begin, and which of its other bytes are metadata.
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
#include <ranges>

#include "audio.hpp"
#include "tenon/error.hpp"

namespace tenon::speech {
namespace {

using namespace std::string_view_literals;

// How tags and recordings begin. '?' is any byte.
constexpr auto tags_and_headers =
    "ID3\2\0\0|ID3\3\0\0|ID3\4\0\0|APETAGEX|LYRICSBEGIN|"
    "RIFF????WAVE|RF64????WAVE|RIFF????AVI |riff\x2e\x91\xcf\x11|FORM????AIF|FORM????16SV|"
    "FORM????8SVX|fLaC?\0\0\x22|OggS\0\2|\0\0\0?ftyp|\x1a\x45\xdf\xa3?B\x86|.snd\0\0\0|"
    "caff\0\1\0\0|FLV\1?\0\0\0\x09|0&\xb2u\x8e\x66\xcf\x11|Creative Voice F|TTA1\1\0|#!AMR\n|"
    "#!AMR-WB|MAC ?\x0f\0\0|wvpk???\0?\4|NIST_1A\n|2BIT????????\0\0|2BIT????????\xff\xff|"
    " paf\0\0\0|fap \0\0\0|d\xa3?\0????\1\0\0\0|d\xa3?\0????\2\0\0\0|PVF1\n? |"
    "\xf0\x7e\0\1\0\0"sv;
constexpr auto headers = tags_and_headers.substr(tags_and_headers.find("RIFF"));

// The one of `formats` that FFmpeg takes the bytes for, if any.
const AVInputFormat* probe(std::string bytes, const char* formats) {
  const int size = static_cast<int>(bytes.size());
  bytes.append(AVPROBE_PADDING_SIZE, 0);
  const AVProbeData data{"", reinterpret_cast<unsigned char*>(bytes.data()), size};
  int score = 0;
  const AVInputFormat* const format = av_probe_input_format3(&data, 1, &score);
  if (format == nullptr || av_match_list(format->name, formats, ',') <= 0) return nullptr;
  // A scrap of a transport stream can pass for a program stream, and faint samples for a few long
  // frames of AAC.
  if (format->name == "mpeg"sv && size <= 4000) --score;
  if (format->name == "aac"sv && size > 4000) return probe(bytes.substr(size - 4000, 4000), "aac");
  return formats == audio_formats || score >= AVPROBE_SCORE_RETRY ? format : nullptr;
}

}  // namespace

AudioFile::AudioFile(const std::string& path, std::int64_t most_piped_mib)
    : name(path), location(path) {
  if (path.find('\0') != std::string::npos) refuse("its name holds a zero byte");
  std::error_code error;
  if (path == "-" || std::filesystem::is_other(path, error)) {
    using File = std::unique_ptr<FILE, decltype([](FILE* f) { f == stdin || std::fclose(f); })>;
    const File pipe(path == "-" ? stdin : std::fopen(path.c_str(), "rbe"));
    if (!pipe) refuse(std::strerror(errno));
    const std::string no_room = "a pipe needs a temporary file, in TMPDIR or else /tmp: ";
    location = std::filesystem::temp_directory_path(error) / "tenon-audio-XXXXXX";
    const int descriptor = error ? -1 : mkostemp(location.data(), O_CLOEXEC);
    if (descriptor < 0) refuse(no_room + (error ? error.message() : std::strerror(errno)));
    copy.reset(this, [descriptor](void*) { close(descriptor); });
    unlink(location.c_str());
    location = "/proc/self/fd/" + std::to_string(descriptor);
    std::ofstream writer(location, std::ios::binary);
    std::string block(1 << 20, 0);
    for (int mib = 1; const auto got = std::fread(block.data(), 1, 1 << 20, pipe.get()); ++mib) {
      if (mib > most_piped_mib)
        refuse("a pipe may bring at most " + std::to_string(most_piped_mib) + " MiB");
      if (mib == 1 && got == block.size() && probe(block, audio_formats) == nullptr)
        refuse("its format is not recognised");
      if (!writer.write(block.data(), got).flush()) refuse(no_room + std::strerror(errno));
    }
    if (std::ferror(pipe.get()) != 0) refuse(std::strerror(errno));
  }
  size = static_cast<std::int64_t>(std::filesystem::file_size(location, error));
  if (error || size == 0) refuse(error ? error.message() : "the file is empty");
}

void AudioFile::refuse(const std::string& problem) const {
  throw Error(ErrorCode::bad_data, "cannot read the audio " + name + ": " + problem);
}

std::string AudioFile::read(std::int64_t offset, std::int64_t most) const {
  std::string bytes(std::clamp<std::int64_t>(size - offset, 0, most), 0);
  std::ifstream file(location, std::ios::binary);
  if (!file.seekg(offset).read(bytes.data(), std::ssize(bytes)))
    refuse(file.eof() ? "it became shorter while it was read" : std::strerror(errno));
  return bytes;
}

std::int64_t AudioFile::metadata_size(std::int64_t offset, bool or_chunk) const {
  const std::string head = read(offset, 10) + std::string(10, 0);
  const auto seven_bits = [&](int at) { return (head[at] & 0x7f) << (7 * (9 - at)); };
  if (head.starts_with("ID3") && head[3] != ' ')
    return 10 + seven_bits(6) + seven_bits(7) + seven_bits(8) + seven_bits(9);
  if (or_chunk && head.substr(4, 4) == "moov") return AV_RB32(head.data());
  const auto is_letter = [](char c) { return c >= ' ' && c <= 'z'; };
  if (!or_chunk || !std::ranges::all_of(head.substr(0, 4), is_letter)) return 0;
  const std::int64_t length = 8LL + std::min(AV_RL32(&head[4]), AV_RB32(&head[4]));
  return length <= size - offset ? length + length % 2 : 0;
}

std::int64_t AudioFile::next_header(std::int64_t offset, std::int64_t end, bool or_tag) const {
  const auto matches = [](char byte, char wanted) { return wanted == '?' || byte == wanted; };
  for (; offset < end; offset += 1 << 15) {
    const std::size_t step = std::min<std::int64_t>(1 << 15, end - offset);
    const std::string block = read(offset, step + 16);
    std::size_t first = step;
    for (const auto header : std::views::split(or_tag ? tags_and_headers : headers, '|')) {
      for (std::size_t at = 0; (at = block.find(header[0], at)) < first; ++at) {
        const std::string_view here = std::string_view(block).substr(at, header.size());
        if (std::ranges::equal(here, header, matches)) first = at;
      }
    }
    if (first < step) return offset + static_cast<std::int64_t>(first);
  }
  return end;
}

AudioFile::Start AudioFile::next_recording(std::int64_t offset, std::int64_t end,
                                           const AVInputFormat* own) const {
  for (; offset < end; own = nullptr) {
    if (has_header(offset, false)) return {offset};
    const std::int64_t tag = metadata_size(offset, false);
    const std::int64_t header = tag > 0 ? offset + tag : next_header(offset + 1, end, true);
    for (std::int64_t length = 1; length > 0 && offset < header; offset += length)
      length = metadata_size(offset, true);
    // FFmpeg knows frames that fill half a window, unless what comes before them outscores them.
    const std::int64_t first = offset;
    for (std::string window; header - offset > 256; offset += std::ssize(window) / 3) {
      window = read(offset, std::min<std::int64_t>(1 << 14, header - offset));
      const AVInputFormat* format = probe(window, bare_formats);
      if (format != nullptr && format == own)
        format = probe(window = window.substr(0, 4000), bare_formats);
      if (format != nullptr && format != own) return {std::max(first, offset - (1 << 13)), format};
    }
    offset = header;
  }
  return {end};
}

}  // namespace tenon::speech
