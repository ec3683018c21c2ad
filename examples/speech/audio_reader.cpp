// From a file's bytes to its samples, through FFmpeg's libraries.
extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/avstring.h>
#include <libavutil/intreadwrite.h>
#include <libavutil/opt.h>
#include <libswresample/swresample.h>
}

#include <algorithm>
#include <array>
#include <cmath>
#include <mutex>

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
  // One of the file's recordings.
  struct Part {
    std::int64_t begin = 0;
    std::int64_t end = 0;        // no later than this
    std::int64_t sound_end = 0;  // of its last good packet
    Owned<AVIOContext, avio_closep> bytes;
    Owned<AVFormatContext, avformat_close_input> input;
    Owned<AVCodecContext, avcodec_free_context> codec;
    int track = -1;
    std::int64_t bytes_heard = 0;
    bool past_header_length = false;
    // Of its last packet.
    std::string doubt;  // what was wrong with it
    double last_time = 0;
    double last_seconds = 0;
  };

  int check(int status) const {
    if (status < 0) file.refuse(cause(status));
    return status;
  }

  bool is_among(const char* formats) const {
    return av_match_list(part->input->iformat->name, formats, ',') > 0;
  }

  std::int64_t position() const { return part->begin + avio_tell(part->bytes.get()); }

  void limit_hours(double length) const {
    if (length > 100 * 3600) file.refuse("it is longer than the limit of 100 hours");
  }

  void note_damage(const std::string& what) {
    if (!damage.empty() || what.empty()) return;
    damage = "it is damaged " + std::to_string(std::lround(seconds)) + " s in (" + what + ")";
  }

  // FFmpeg gets these bytes, and can open nothing by itself.
  void open_bytes(std::int64_t begin, std::int64_t end) {
    part = std::make_unique<Part>(Part{begin, end});
    const std::string url = "subfile,,start," + std::to_string(begin) + ",end," +
                            std::to_string(end) + ",,:file:" + file.location();
    complaint[0] = 0;
    AVIOContext* opened = nullptr;
    check(avio_open(&opened, url.c_str(), AVIO_FLAG_READ));
    part->bytes.reset(opened);
    const AVInputFormat* format = nullptr;
    if (av_probe_input_buffer2(opened, &format, "", nullptr, 0, 0) < 0 ||
        av_match_list(format->name, audio_formats, ',') <= 0) {
      file.refuse("its format is not recognised");
    }
    AVFormatContext* context = avformat_alloc_context();
    check(context ? av_opt_set(context, "protocol_whitelist", "none", 0) : AVERROR(ENOMEM));
    context->pb = opened;
    check(avformat_open_input(&context, "", format, nullptr));
    part->input.reset(context);
    part->track = av_find_best_stream(context, AVMEDIA_TYPE_AUDIO, -1, -1, nullptr, 0);
    part->sound_end = is_among("mov") ? begin + 1 : std::max(position(), begin + 1);
  }

  // A format's reader may run on into the next recording, so it gets only the bytes before that.
  // The search starts past its own header, which may hold another. MP4's header may lie anywhere,
  // APE and WavPack keep that of a WAV file, and broadcasts have tags among their sound.
  void open_part(std::int64_t begin) {
    const bool is_mp4 = file.read(begin + 4, 4) == "ftyp";
    open_bytes(begin, is_mp4 ? file.next_header(begin + 1, false) : file.size());
    if (is_among("ape,mov,wv")) return;
    const std::int64_t end = file.next_header(part->sound_end, !is_among("mpeg,mpegts"));
    if (end < part->end) open_bytes(begin, end);
  }

  // A recorder that was cut off leaves more samples than its header counts, where a finished file
  // has nothing, a tag, a named chunk or another recording.
  bool samples_follow() const {
    if (!is_among("aiff,au,caf,w64,wav") || part->track < 0) return false;
    const AVCodecID kind = part->input->streams[part->track]->codecpar->codec_id;
    const std::int64_t at = part->sound_end + (file.read(part->sound_end, 1)[0] == 0);  // padding
    if (av_get_bits_per_sample(kind) == 0 || part->end - at < 8) return false;
    const std::string next = file.read(at, 8);
    const bool is_chunk =
        std::ranges::all_of(next.substr(0, 4), [](char c) { return c >= ' ' && c <= '~'; }) &&
        (is_among("w64") || std::min(AV_RL32(&next[4]), AV_RB32(&next[4])) <= file.size() - at);
    return !is_chunk && !next.starts_with("ID3") && !next.starts_with("TAG") &&
           file.headless_score(at, part->end) <= 50 &&
           avio_seek(part->bytes.get(), part->sound_end - part->begin, SEEK_SET) >= 0;
  }

  // Gives FFmpeg's status for the part's next packet of sound.
  int read_packet() {
    while (true) {
      av_packet_unref(packet.get());
      if (part->past_header_length) {
        const int align =
            std::clamp(part->input->streams[part->track]->codecpar->block_align, 1, 1 << 16);
        return av_get_packet(part->bytes.get(), packet.get(), align * (4096 / align + 1));
      }
      const int status = av_read_frame(part->input.get(), packet.get());
      if (status >= 0) {
        const AVStream& stream = *part->input->streams[packet->stream_index];
        // Some formats describe a track only with its first packet.
        if (part->track < 0 && stream.codecpar->codec_type == AVMEDIA_TYPE_AUDIO)
          part->track = stream.index;
        if (stream.index == part->track) return status;
        part->sound_end = std::max(part->sound_end, position());
      } else if (status != AVERROR(EAGAIN) || part->bytes->error != 0) {
        part->past_header_length = samples_follow();
        if (!part->past_header_length) return status;
      }
    }
  }

  void open_codec() {
    const AVStream& stream = *part->input->streams[part->track];
    limit_hours(av_q2d(stream.time_base) * stream.duration);
    const AVCodec* const kind = avcodec_find_decoder(stream.codecpar->codec_id);
    if (kind == nullptr) file.refuse("FFmpeg has no decoder for its kind of sound");
    AVCodecContext* const codec = avcodec_alloc_context3(kind);
    part->codec.reset(codec);
    check(codec ? avcodec_parameters_to_context(codec, stream.codecpar) : AVERROR(ENOMEM));
    codec->pkt_timebase = stream.time_base;
    codec->max_samples = 1 << 22;
    codec->err_recognition = AV_EF_CRCCHECK | AV_EF_BITSTREAM | AV_EF_COMPLIANT;
    check(avcodec_open2(codec, kind, nullptr));
  }

  // Gives what FFmpeg found wrong with the packet, if anything.
  std::string decode(const AVPacket* sound) {
    int status = avcodec_send_packet(part->codec.get(), sound);
    while (status >= 0 && (status = avcodec_receive_frame(part->codec.get(), frame.get())) >= 0) {
      take_frame();
      if (frame->decode_error_flags != 0) cause(AVERROR_INVALIDDATA);
    }
    return status == AVERROR(EAGAIN) || status == AVERROR_EOF ? complaint.data() : cause(status);
  }

  // Some readers and decoders pass over damage without a word.
  bool follows_gap() const {
    if (is_among("mp3")) return packet->size > 0 && packet->data[0] == 0;
    // WMA's packets are of like length, and are timed in milliseconds.
    return is_among("asf") && part->last_seconds > 0 && packet->dts != AV_NOPTS_VALUE &&
           packet->dts / 1e3 - part->last_time > 2 * part->last_seconds + 0.1;
  }

  void advance() {
    complaint[0] = 0;
    const int status = read_packet();
    check(part->bytes->error);
    if (status < 0) return end_part(status);
    // A broken last packet is only a recording that was cut off, and so is a stream's first.
    note_damage(part->doubt);
    const bool joins_stream = !part->codec && is_among("aac,mp3");
    if (!part->codec) open_codec();
    const double before = seconds;
    part->doubt = decode(packet.get());
    if (follows_gap()) part->doubt = "some sound is missing";
    if (joins_stream) part->doubt.clear();
    part->last_seconds = seconds - before;
    part->last_time = packet->dts == AV_NOPTS_VALUE ? INFINITY : packet->dts / 1e3;
    part->bytes_heard += packet->size;
    // A broken packet of bare frames may hold the next recording.
    if (!part->doubt.empty() && is_among("ac3,eac3,flac,mp3")) return;
    const bool reads_ahead = is_among("ac3,eac3,flac,mp3,w64,wav") && packet->pos >= 0;
    part->sound_end = std::max(part->sound_end,
                               reads_ahead ? part->begin + packet->pos + packet->size : position());
  }

  // AVI's reader drops a damaged chunk without a word.
  bool index_has_more() const {
    AVStream* const stream = part->input->streams[part->track];
    std::int64_t listed = 0;
    for (int i = 0; const AVIndexEntry* entry = avformat_index_get_entry(stream, i); ++i) {
      if (entry->pos + entry->size < part->end - part->begin) listed += entry->size;
    }
    return listed > part->bytes_heard;
  }

  void end_part(int status) {
    if (part->track < 0) file.refuse("it has no sound track");
    // Matroska's and Ogg's readers search on from damage, and may find nothing more.
    const bool searched = is_among("matroska,ogg") && complaint[0] != 0 &&
                          cause(status).find("premature") == std::string::npos;
    const bool gave_up = avio_feof(part->bytes.get()) == 0 && status != AVERROR_EOF;
    const std::string stop = searched || gave_up ? cause(status) : "";
    if (part->codec) decode(nullptr);
    if (seconds == 0 && !part->doubt.empty()) file.refuse(part->doubt);
    const std::int64_t next = file.next_recording(part->codec ? part->sound_end : part->end);
    const std::int64_t unheard = std::min(next, part->end) - part->sound_end;
    if (unheard > 0 || next == file.size()) note_damage(stop);
    if (unheard > 1 << 16) note_damage(part->doubt);
    if (damage.empty() && is_among("avi") && index_has_more())
      damage = "it is damaged (some of the sound in its index is missing)";
    if (next < file.size()) return open_part(next);
    flush();
    part.reset();
  }

  void take_frame() {
    const std::array now{frame->sample_rate, frame->ch_layout.nb_channels, frame->format};
    if (now != form) {
      flush();
      const auto [rate, count, format] = form = now;
      if (rate < 1000 || rate > 768000 || count > 64) {
        file.refuse("it has " + std::to_string(count) + " channels at " + std::to_string(rate) +
                    " Hz; the limits are 64 channels, and 1000 to 768000 Hz");
      }
      AVChannelLayout layout{.order = AV_CHANNEL_ORDER_UNSPEC, .nb_channels = count};
      SwrContext* made = nullptr;
      check(swr_alloc_set_opts2(&made, &layout, AV_SAMPLE_FMT_FLTP, sample_rate, &layout,
                                static_cast<AVSampleFormat>(format), rate, 0, nullptr));
      resampler.reset(made);
      check(swr_init(made));
      channels.resize(count);
    }
    limit_hours(seconds += static_cast<double>(frame->nb_samples) / frame->sample_rate);
    resample(frame->extended_data, frame->nb_samples);
  }

  // Mixes each second, and what is left once there are no more `planes`.
  void resample(std::uint8_t** planes, int count) {
    const int room = check(swr_get_out_samples(resampler.get(), count));
    const std::size_t before = channels[0].size();
    std::vector<std::uint8_t*> out;
    for (std::vector<float>& channel : channels) {
      channel.resize(before + room);
      out.push_back(reinterpret_cast<std::uint8_t*>(channel.data() + before));
    }
    const int made = check(swr_convert(resampler.get(), out.data(), room,
                                       const_cast<const std::uint8_t**>(planes), count));
    for (std::vector<float>& channel : channels) channel.resize(before + made);
    if (planes != nullptr && std::ssize(channels[0]) < sample_rate) return;
    for (const float sample : mix(channels)) {
      // Some programs store 32-bit integers' values as floats.
      if (!(std::abs(sample) < 0x1p33F))
        file.refuse("it has a sample that is not a number, or is far out of range");
      pending.push_back(sample);
    }
    for (std::vector<float>& channel : channels) channel.clear();
  }

  void flush() {
    if (resampler) resample(nullptr, 0);
  }

  const AudioFile file;
  const int sample_rate;
  Owned<AVPacket, av_packet_free> packet{av_packet_alloc()};
  Owned<AVFrame, av_frame_free> frame{av_frame_alloc()};
  std::unique_ptr<Part> part;  // none after the last
  std::array<int, 3> form{};   // the rate, channels and sample format that `resampler` takes
  Owned<SwrContext, swr_free> resampler;
  std::vector<std::vector<float>> channels;  // resampled, and not yet mixed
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
  const std::int64_t begin = file.past_tags(0);
  if (begin == file.size()) file.refuse("it has a tag, and no sound");
  state_->open_part(begin);
}

AudioReader::~AudioReader() = default;

double AudioReader::seconds() const { return state_->seconds; }

std::vector<float> AudioReader::next_window(std::int64_t most) {
  std::vector<float>& pending = state_->pending;
  while (state_->part && std::ssize(pending) <= most) state_->advance();
  if (pending.empty() && !state_->damage.empty()) state_->file.refuse(state_->damage);
  std::int64_t cut = std::ssize(pending);
  if (cut > most) cut = quietest_moment(pending, most - most / 10, most, state_->sample_rate);
  std::vector<float> window(pending.begin(), pending.begin() + cut);
  pending.erase(pending.begin(), pending.begin() + cut);
  return window;
}

}  // namespace tenon::speech
