// From a file's bytes to its samples. FFmpeg reads one recording at a time, and the next is sought
// from the first byte that its packets do not account for.
extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/avstring.h>
#include <libswresample/swresample.h>
}

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "audio.hpp"

namespace tenon::speech {
namespace {

template <typename T, auto release>
using Owned = std::unique_ptr<T, decltype([](T* object) { release(&object); })>;

// FFmpeg tells the cause of an error, and of what it skips, only to its log.
thread_local std::array<char, 200> complaint;

void note_complaint(void* /*source*/, int level, const char* format, va_list values) {
  if (level > AV_LOG_ERROR || complaint[0] != 0) return;
  std::vsnprintf(complaint.data(), complaint.size(), format, values);
  std::ranges::replace(complaint, '\n', '\0');
}

std::string cause(int status) {
  if (complaint[0] == 0) av_strerror(status, complaint.data(), complaint.size());
  return complaint.data();
}

}  // namespace

struct AudioReader::State {
  // What a stream's packets have brought so far.
  struct Tally {
    std::int64_t position = -1;
    std::int64_t end = 0;
    std::int64_t bytes = 0;
    std::int64_t time = AV_NOPTS_VALUE;
  };
  // One of the file's recordings.
  struct Part {
    std::int64_t begin = 0;
    std::int64_t end = 0;  // no later than this
    Owned<AVFormatContext, avformat_close_input> input;
    Owned<AVCodecContext, avcodec_free_context> codec;
    int track = -1;
    std::int64_t accounted = 0;  // up to here, the bytes are its header or good packets
    std::map<int, Tally> tallies;
    // Where another sound track began, unless the main one has gone on since. It may be a seam.
    std::optional<std::int64_t> new_track_at;
    double apart = 0;  // seconds: how far that track's clock was off, and how long it has run alone
    bool past_header_length = false;
    double seconds = 0;
    double packet_seconds = 0;
    double seconds_at_time = 0;  // what `seconds` was at its last packet of sound with a time
    std::string doubt;           // what was wrong with its last packet of sound
  };

  int check(int status) const {
    if (status < 0) file.refuse(cause(status));
    return status;
  }

  bool is_among(const char* formats) const {
    return av_match_list(part.input->iformat->name, formats, ',') > 0;
  }

  AVStream* stream() const { return part.input->streams[part.track]; }

  void limit_hours(double length) const {
    if (length > 100 * 3600) file.refuse("it is longer than the limit of 100 hours");
  }

  void note_damage(const std::string& what) {
    if (!damage.empty() || what.empty()) return;
    damage = "it is damaged or badly joined, by " + std::to_string(std::lround(seconds)) +
             " s in (" + what + ")";
  }

  void open_bytes(AudioFile::Start start, std::int64_t end) {
    const std::string url = "subfile,,start," + std::to_string(start.offset) + ",end," +
                            std::to_string(end) + ",,:file:" + file.location;
    AVDictionary* options = nullptr;
    check(av_dict_set(&options, "format_whitelist", audio_formats, 0));
    AVFormatContext* input = nullptr;
    complaint[0] = 0;
    const int status = avformat_open_input(&input, url.c_str(), start.format, &options);
    av_dict_free(&options);
    part = {start.offset, end, decltype(part.input)(input)};
    if (status < 0) file.refuse("its format or header is not recognised (" + cause(status) + ")");
    part.track = av_find_best_stream(input, AVMEDIA_TYPE_AUDIO, -1, -1, nullptr, 0);
    for (const AVStream* each : std::span(input->streams, input->nb_streams)) {
      AVCodecParameters& kind = *each->codecpar;
      if (part.track < 0 && kind.codec_type == AVMEDIA_TYPE_AUDIO) part.track = each->index;
      // Taken for raw pictures, a video's packets come as they are stored, each with its time.
      if (kind.codec_type == AVMEDIA_TYPE_VIDEO) kind.codec_id = AV_CODEC_ID_RAWVIDEO;
    }
    // Ogg's reader checks its first and last pages now.
    if (is_among("ogg") && std::string(complaint.data()).starts_with("CRC")) part.doubt = cause(0);
    const std::int64_t header = is_among("mov") ? 0 : avio_tell(input->pb);
    part.accounted = start.offset + std::clamp<std::int64_t>(header, 1, end - start.offset);
  }

  // A format's reader may run on into the next recording, so it gets only the bytes before that.
  // The search starts past its own header, which may hold another. MP4's header may lie anywhere,
  // APE and WavPack keep that of a WAV file, and broadcasts have tags among their sound.
  void open_part(AudioFile::Start start) {
    const bool is_mp4 = file.read(start.offset + 4, 4) == "ftyp";
    open_bytes(start, is_mp4 ? file.next_header(start.offset + 1, file.size, false) : file.size);
    if (is_among(bare_formats) && file.has_header(part.begin, false))
      file.refuse("its header is of another format than the frames that are joined to it");
    if (is_among("ape,mov,wv")) return;
    const bool or_tag = !is_among("mpeg,mpegts");
    std::int64_t& end = seams[or_tag];
    if (end < part.accounted) end = file.next_header(part.accounted, part.end, or_tag);
    if (end < part.end) open_bytes(start, end);
  }

  bool is_plain_samples() const {
    return part.track >= 0 && av_get_bits_per_sample(stream()->codecpar->codec_id) > 0 &&
           is_among("aiff,au,avr,caf,epaf,iff,ircam,nistsphere,pvf,sds,w64,wav");
  }

  // A recorder that was cut off leaves more samples than its header counts, where a finished file
  // has nothing, a tag, a named chunk or another recording.
  bool samples_follow() const {
    const std::int64_t at = part.accounted + (file.read(part.accounted, 1)[0] == 0);  // padding
    return is_plain_samples() && part.end - at >= 8 && file.read(at, 3) != "TAG" &&
           file.metadata_size(at, true) == 0 &&
           file.next_recording(at, std::min(at + (1 << 14), part.end), nullptr).offset > at &&
           avio_seek(part.input->pb, part.accounted - part.begin, SEEK_SET) >= 0;
  }

  int read_packet() {
    av_packet_unref(packet.get());
    if (!part.past_header_length) {
      const int status = av_read_frame(part.input.get(), packet.get());
      if (status >= 0 || status == AVERROR(EAGAIN) || !samples_follow()) return status;
    }
    part.past_header_length = true;
    const int align = std::clamp(stream()->codecpar->block_align, 1, 1 << 16);
    const int status = av_get_packet(part.input->pb, packet.get(), align * (4096 / align + 1));
    packet->stream_index = part.track;
    return status;
  }

  void open_codec() {
    limit_hours(av_q2d(stream()->time_base) * stream()->duration);
    const AVCodec* const kind = avcodec_find_decoder(stream()->codecpar->codec_id);
    if (kind == nullptr) file.refuse("FFmpeg has no decoder for its kind of sound");
    AVCodecContext* const codec = avcodec_alloc_context3(kind);
    part.codec.reset(codec);
    check(codec ? avcodec_parameters_to_context(codec, stream()->codecpar) : AVERROR(ENOMEM));
    codec->pkt_timebase = stream()->time_base;
    codec->max_samples = 1 << 22;
    codec->err_recognition = AV_EF_CRCCHECK | AV_EF_BITSTREAM | AV_EF_COMPLIANT;
    check(avcodec_open2(codec, kind, nullptr));
  }

  // Gives what FFmpeg found wrong with the packet, if anything.
  std::string decode(const AVPacket* sound) {
    int status = avcodec_send_packet(part.codec.get(), sound);
    while (status >= 0 && (status = avcodec_receive_frame(part.codec.get(), frame.get())) >= 0) {
      take_frame();
      if (frame->decode_error_flags != 0) cause(AVERROR_INVALIDDATA);
    }
    return status == AVERROR(EAGAIN) || status == AVERROR_EOF ? complaint.data() : cause(status);
  }

  // A broken last packet is only a recording that was cut off, and so is a stream's first.
  void hear_packet(double seconds_since_last) {
    note_damage(part.doubt);
    const bool joins_stream = !part.codec && is_among(seconds == 0 ? "aac,mp3" : "mp3");
    if (!part.codec) open_codec();
    const double heard = part.seconds - part.seconds_at_time;
    if (packet->dts != AV_NOPTS_VALUE) part.seconds_at_time = part.seconds;
    // MP3's decoder passes over zeros without a word, and some readers over lost packets.
    const bool follows_gap = is_among("mp3")
                                 ? packet->size > 0 && packet->data[0] == 0
                                 : is_among("asf,mpeg,mpegts,ogg") && part.packet_seconds > 0 &&
                                       seconds_since_last > heard + part.packet_seconds + 0.1;
    const double before = seconds;
    part.doubt = decode(packet.get());
    part.seconds += part.packet_seconds = seconds - before;
    if (follows_gap) part.doubt = "some sound is missing";
    if (joins_stream) part.doubt.clear();
  }

  // MPEG streams have no header. The next one's time starts again, or its sound is a new track.
  // A track of this stream that merely starts late keeps in step with the main one.
  std::optional<std::int64_t> seam_before(const AVStream& from, const Tally& tally, double step) {
    const std::int64_t at = part.begin + packet->pos;
    if (step < -0.5) return part.new_track_at.value_or(at);
    if (from.codecpar->codec_type != AVMEDIA_TYPE_AUDIO) return {};
    if (from.index == part.track) {
      if (!part.new_track_at || at < *part.new_track_at) return {};
      const auto began = std::exchange(part.new_track_at, {});
      return part.apart > 2 ? began : std::nullopt;
    }
    if (tally.bytes == 0 && part.seconds > 0.75 && !part.new_track_at) {
      part.new_track_at = at;
      const double ticks = 1.0 * packet->dts - part.tallies[part.track].time;
      part.apart = std::abs(av_q2d(from.time_base) * ticks);
    }
    part.apart += step;
    return {};
  }

  void advance() {
    complaint[0] = 0;
    const int status = read_packet();
    check(part.input->pb->error);
    if (status == AVERROR(EAGAIN)) return;
    if (status < 0) return end_part(status, part.new_track_at.value_or(part.end));
    const AVStream& from = *part.input->streams[packet->stream_index];
    const bool is_sound = from.codecpar->codec_type == AVMEDIA_TYPE_AUDIO;
    // Some formats describe a track only with its first packet.
    if (part.track < 0 && is_sound) part.track = from.index;
    Tally& tally = part.tallies[from.index];
    const bool is_timed = packet->dts != AV_NOPTS_VALUE && tally.time != AV_NOPTS_VALUE;
    const double step = is_timed ? av_q2d(from.time_base) * (1.0 * packet->dts - tally.time) : 0;
    if (is_among("mpeg,mpegts") && part.begin + packet->pos >= part.accounted) {
      if (const auto seam = seam_before(from, tally, step)) return end_part(AVERROR_EOF, *seam);
    }
    if (packet->dts != AV_NOPTS_VALUE) tally.time = packet->dts;
    tally.bytes += packet->size;
    if (from.index == part.track) hear_packet(step);
    // A broken packet of frames may hold the next recording.
    if (from.index == part.track && !part.doubt.empty() && !is_plain_samples()) return;
    // Packets that share a page or a block have its position, or none. A transport stream adds 4
    // bytes to each 184.
    if (packet->pos > tally.position) tally.end = tally.position = packet->pos;
    tally.end += is_among("mpegts") ? (packet->size * 188LL + 183) / 184 : packet->size;
    if (part.begin + tally.position < part.new_track_at.value_or(part.end))
      part.accounted = std::max(part.accounted, std::min(part.begin + tally.end, part.end));
  }

  // AVI's reader drops a damaged chunk without a word.
  bool index_has_more() {
    std::int64_t listed = 0;
    for (int i = 0; const AVIndexEntry* entry = avformat_index_get_entry(stream(), i); ++i)
      listed += entry->pos < part.end - part.begin - entry->size ? entry->size : 0;
    return listed > part.tallies[part.track].bytes;
  }

  // Samples take in the frames that follow them, unless their reader stops at the right length.
  bool took_in_frames(bool frames_follow) const {
    const double stated = av_q2d(stream()->time_base) * stream()->duration;
    const bool stopped = is_among("aiff,caf,w64,wav") && std::abs(part.seconds - stated) < 0.01;
    const std::int64_t tail = std::max(part.begin + 1, part.accounted - (1 << 14));
    return is_plain_samples() && (frames_follow || !stopped) &&
           file.next_recording(tail, part.accounted, nullptr).format != nullptr;
  }

  // If `end` is not the part's, a packet of the next MPEG stream lies there.
  void end_part(int status, std::int64_t end) {
    if (part.track < 0 || (!part.codec && !part.tallies.empty()))
      file.refuse(seconds > 0 ? "a later part has no sound track" : "it has no sound track");
    // Matroska's and Ogg's readers search on from damage, and may find nothing more.
    const bool searched = is_among("matroska,ogg") && complaint[0] != 0 &&
                          cause(status).find("premature") == std::string::npos;
    const bool gave_up = avio_feof(part.input->pb) == 0 && status != AVERROR_EOF;
    const std::string stop = searched || gave_up ? cause(status) : "";
    if (part.codec) decode(nullptr);
    const std::int64_t from = damage.empty() ? part.accounted : end;
    AudioFile::Start next = file.next_recording(from, end, part.input->iformat);
    const bool skips_much = next.offset - from > 1 << 16;
    if (skips_much || (next.offset == end && !file.has_header(from, true))) note_damage(stop);
    if (skips_much || part.seconds == 0) note_damage(part.doubt);
    if (is_among("avi") && index_has_more()) note_damage("some sound in its index is missing");
    if (took_in_frames(next.offset < end)) note_damage("another recording lies among its samples");
    if (next.offset == part.end)
      next = file.next_recording(end, file.size, nullptr);
    else if (next.offset == end)
      next = {std::max(part.accounted, end - 188)};  // with its header
    if (next.offset < file.size) return open_part(next);
    resample(nullptr, 0);
    part = {};
  }

  void take_frame() {
    const std::array now{frame->sample_rate, frame->ch_layout.nb_channels, frame->format};
    if (now != form) {
      resample(nullptr, 0);
      const auto [rate, count, format] = form = now;
      if (rate < 1000 || rate > 768000 || count > 64) {
        file.refuse("it has " + std::to_string(count) + " channels at " + std::to_string(rate) +
                    " Hz; the limits are 64 channels, and 1000 to 768000 Hz");
      }
      AVChannelLayout layout{.order = AV_CHANNEL_ORDER_UNSPEC, .nb_channels = count};
      SwrContext* made = nullptr;
      check(swr_alloc_set_opts2(&made, &layout, AV_SAMPLE_FMT_FLT, sample_rate, &layout,
                                static_cast<AVSampleFormat>(format), rate, 0, nullptr));
      resampler.reset(made);
      check(swr_init(made));
    }
    limit_hours(seconds += static_cast<double>(frame->nb_samples) / frame->sample_rate);
    resample(const_cast<const std::uint8_t**>(frame->extended_data), frame->nb_samples);
  }

  // Mixes each second, and what is left once there are no more `planes`.
  void resample(const std::uint8_t** planes, int count) {
    if (!resampler) return;
    const std::size_t channels = form[1], before = unmixed.size();
    const int room = check(swr_get_out_samples(resampler.get(), count));
    unmixed.resize(before + room * channels);
    auto* out = reinterpret_cast<std::uint8_t*>(unmixed.data() + before);
    unmixed.resize(before +
                   check(swr_convert(resampler.get(), &out, room, planes, count)) * channels);
    if (planes != nullptr && unmixed.size() < sample_rate * channels) return;
    for (const float sample : mix(unmixed, channels)) {
      // Some programs store 32-bit integers' values as floats.
      if (!(std::abs(sample) < 0x1p33F))
        file.refuse("it has a sample that is not a number, or is far out of range");
      pending.push_back(sample);
    }
    unmixed.clear();
  }

  const AudioFile file;
  const int sample_rate;
  Owned<AVPacket, av_packet_free> packet{av_packet_alloc()};
  Owned<AVFrame, av_frame_free> frame{av_frame_alloc()};
  Part part{};                          // without an input after the last
  std::array<std::int64_t, 2> seams{};  // the last found: a header, and a header or a tag
  std::array<int, 3> form{};  // the rate, channels and sample format that `resampler` takes
  Owned<SwrContext, swr_free> resampler;
  std::vector<float> unmixed;
  std::vector<float> pending;
  double seconds = 0;
  std::string damage;
};

AudioReader::AudioReader(const AudioFile& file, int sample_rate)
    : state_(new State{file, sample_rate}) {
  static std::once_flag once;
  std::call_once(once, [] {
    av_log_set_callback(note_complaint);
    av_max_alloc(1 << 29);  // whatever a header claims
  });
  state_->check(state_->packet && state_->frame ? 0 : AVERROR(ENOMEM));
  std::int64_t begin = 0;
  while (const std::int64_t tag = file.metadata_size(begin, false)) begin += tag;
  if (begin >= file.size) file.refuse("it has a tag, and no sound");
  state_->open_part({begin});
}

AudioReader::~AudioReader() = default;

double AudioReader::seconds() const { return state_->seconds; }

std::vector<float> AudioReader::next_window(std::int64_t most) {
  std::vector<float>& pending = state_->pending;
  while (state_->part.input && std::ssize(pending) <= most) state_->advance();
  if (pending.empty() && !state_->damage.empty()) state_->file.refuse(state_->damage);
  std::int64_t cut = std::ssize(pending);
  if (cut > most) cut = quietest_moment(pending, most - most / 10, most, state_->sample_rate);
  std::vector<float> window(pending.begin(), pending.begin() + cut);
  pending.erase(pending.begin(), pending.begin() + cut);
  return window;
}

}  // namespace tenon::speech
