#include "audio_decoder.hpp"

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
#include <numeric>
#include <utility>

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

// Appends the mean of the channels or, if they cancel, the first of the loud ones.
void mix(const std::vector<float>& block, std::size_t channels, std::vector<float>& samples) {
  if (channels == 1) {
    samples.insert(samples.end(), block.begin(), block.end());
    return;
  }
  const std::size_t frames = block.size() / channels;
  const auto mean = [&](std::size_t frame) {
    const float* const first = &block[frame * channels];
    return std::accumulate(first, first + channels, 0.0F) / channels;
  };
  const auto power = [&](const auto& sample) {
    double sum = 0, squares = 0;
    for (std::size_t i = 0; i < frames; ++i) sum += sample(i), squares += std::pow(sample(i), 2);
    return squares - sum * sum / frames;
  };
  std::vector<double> powers;
  for (std::size_t c = 0; c < channels; ++c) {
    powers.push_back(power([&](std::size_t frame) { return block[frame * channels + c]; }));
  }
  // The sum of unrelated channels has the sum of their powers.
  const bool cancel =
      4 * power(mean) * channels * channels < std::reduce(powers.begin(), powers.end());
  const double loud = std::ranges::max(powers) / 2;
  const auto kept =
      std::ranges::find_if(powers, [&](double p) { return p >= loud; }) - powers.begin();
  for (std::size_t i = 0; i < frames; ++i) {
    samples.push_back(cancel && loud > 0 ? block[i * channels + kept] : mean(i));
  }
}

}  // namespace

struct AudioDecoder::State {
  int check(int status) const {
    if (status < 0) file.refuse(cause(status));
    return status;
  }

  bool is_among(const char* formats) const {
    return av_match_list(input->iformat->name, formats, ',') > 0;
  }

  void limit_hours(double length) const {
    if (length <= most_hours * 3600) return;
    file.refuse("it is longer than the limit of " + std::to_string(most_hours) + " hours");
  }

  // FFmpeg gets the bytes of one part, and can open nothing by itself.
  void open_part() {
    codec.reset();
    input.reset();
    const std::string url = "subfile,,start," + std::to_string(part.begin) + ",end," +
                            std::to_string(part.end) + ",,:file:" + file.location();
    complaint[0] = 0;
    AVIOContext* opened = nullptr;
    check(avio_open(&opened, url.c_str(), AVIO_FLAG_READ));
    bytes.reset(opened);
    const AVInputFormat* format = nullptr;
    if (av_probe_input_buffer2(opened, &format, "", nullptr, 0, 0) < 0 ||
        av_match_list(format->name, audio_formats, ',') <= 0) {
      file.refuse("its format is not recognised");
    }
    AVFormatContext* context = avformat_alloc_context();
    check(context ? av_opt_set(context, "protocol_whitelist", "none", 0) : AVERROR(ENOMEM));
    context->pb = opened;
    check(avformat_open_input(&context, "", format, nullptr));
    input.reset(context);
    track = av_find_best_stream(context, AVMEDIA_TYPE_AUDIO, -1, -1, nullptr, 0);
    sound_end = avio_tell(opened);
    past_header_length = false;
    complaint[0] = 0;
  }

  // A recorder that was cut off leaves more samples than its header counts, where a finished file
  // has nothing, a tag or a named chunk.
  bool samples_follow() const {
    if (!is_among("aiff,au,caf,w64,wav") || track < 0 ||
        av_get_bits_per_sample(input->streams[track]->codecpar->codec_id) == 0) {
      return false;
    }
    std::array<unsigned char, 8> next{};
    avio_seek(bytes.get(), sound_end, SEEK_SET);
    if (avio_r8(bytes.get()) != 0) avio_seek(bytes.get(), sound_end, SEEK_SET);  // no padding
    if (avio_read(bytes.get(), next.data(), next.size()) < std::ssize(next)) return false;
    const std::string name(next.begin(), next.begin() + 4);
    const bool is_chunk = std::ranges::all_of(name, [](char c) { return c >= ' ' && c <= '~'; }) &&
                          (is_among("w64") || std::min(AV_RL32(&next[4]), AV_RB32(&next[4])) <=
                                                  avio_size(bytes.get()) - sound_end);
    return !is_chunk && !name.starts_with("ID3") && !name.starts_with("TAG") && name != "APET" &&
           avio_seek(bytes.get(), sound_end, SEEK_SET) >= 0;
  }

  // The part's next packet of sound. False at its end.
  bool read_packet() {
    while (!past_header_length) {
      av_packet_unref(packet.get());
      const int status = av_read_frame(input.get(), packet.get());
      check(bytes->error);
      if (status == AVERROR(EAGAIN)) continue;
      if (status < 0) {
        // Matroska's and Ogg's readers search on from damage, and may find nothing more.
        const bool searched = is_among("matroska,ogg") && complaint[0] != 0 &&
                              cause(status).find("premature") == std::string::npos;
        if (searched || (avio_feof(bytes.get()) == 0 && status != AVERROR_EOF))
          note_damage(cause(status));
        if (!samples_follow()) return false;
        past_header_length = true;
      } else if (input->streams[packet->stream_index]->codecpar->codec_type == AVMEDIA_TYPE_AUDIO) {
        // Some formats describe a track only with its first packet.
        if (track < 0) track = packet->stream_index;
        if (packet->stream_index != track) continue;
        sound_end = packet->pos < 0 ? avio_tell(bytes.get()) : packet->pos + packet->size;
        return true;
      }
    }
    av_packet_unref(packet.get());
    const int align = std::clamp(input->streams[track]->codecpar->block_align, 1, 1 << 16);
    const int size = av_get_packet(bytes.get(), packet.get(), align * (4096 / align + 1));
    check(bytes->error);
    return size > 0;
  }

  void open_codec() {
    const AVStream& stream = *input->streams[track];
    limit_hours(av_q2d(stream.time_base) * stream.duration);
    const AVCodec* const kind = avcodec_find_decoder(stream.codecpar->codec_id);
    if (kind == nullptr) file.refuse("FFmpeg has no decoder for its kind of sound");
    codec.reset(avcodec_alloc_context3(kind));
    check(codec ? avcodec_parameters_to_context(codec.get(), stream.codecpar) : AVERROR(ENOMEM));
    codec->pkt_timebase = stream.time_base;
    codec->max_samples = 1 << 22;
    codec->err_recognition = AV_EF_CRCCHECK;
    check(avcodec_open2(codec.get(), kind, nullptr));
  }

  void note_damage(const std::string& what) {
    if (!damage.empty()) return;
    damage = "it is damaged " + std::to_string(std::lround(seconds)) + " s in (" + what + ")";
  }

  // Decodes one packet. False at the file's end.
  bool advance(std::vector<float>& samples) {
    complaint[0] = 0;
    const bool more = read_packet();
    // A broken last packet is only a recording that was cut off. In MP3 and AAC, a few may be a
    // small tag or a cut between joined files.
    if (more && doubtful_bytes > (is_among("aac,mp3") ? 1 << 13 : 0)) note_damage(doubt);
    if (more && !codec) open_codec();
    if (codec) {
      int status = avcodec_send_packet(codec.get(), more ? packet.get() : nullptr);
      while (status >= 0 && (status = avcodec_receive_frame(codec.get(), frame.get())) >= 0) {
        take_frame(samples);
      }
      const bool failed = status != AVERROR(EAGAIN) && status != AVERROR_EOF;
      if (failed || complaint[0] != 0) {
        doubt = cause(status);
        doubtful_bytes += packet->size;
      } else if (++good_packets % 100 == 0) {
        doubtful_bytes = 0;
      }
    }
    if (more) return true;
    if (seconds == 0 && !doubt.empty()) file.refuse(doubt);
    if (track < 0) file.refuse("it has no sound track");
    doubtful_bytes = 0;
    part = file.part_at(part.end);
    if (part.begin < part.end) open_part();
    return part.begin < part.end;
  }

  void take_frame(std::vector<float>& samples) {
    const std::array now{frame->sample_rate, frame->ch_layout.nb_channels, frame->format};
    if (now != form) {
      flush(samples);
      form = now;
      if (form[0] < least_rate || form[0] > most_rate || form[1] > most_channels) {
        file.refuse("it has " + std::to_string(form[1]) + " channels at " +
                    std::to_string(form[0]) + " Hz; the limits are " +
                    std::to_string(most_channels) + " channels, and " + std::to_string(least_rate) +
                    " to " + std::to_string(most_rate) + " Hz");
      }
      AVChannelLayout layout{.order = AV_CHANNEL_ORDER_UNSPEC, .nb_channels = form[1]};
      SwrContext* made = nullptr;
      check(swr_alloc_set_opts2(&made, &layout, AV_SAMPLE_FMT_FLT, sample_rate, &layout,
                                static_cast<AVSampleFormat>(form[2]), form[0], 0, nullptr));
      resampler.reset(made);
      check(swr_init(made));
    }
    limit_hours(seconds += static_cast<double>(frame->nb_samples) / form[0]);
    resample(frame->extended_data, frame->nb_samples);
    if (std::ssize(block) >= sample_rate * form[1]) mix(std::exchange(block, {}), form[1], samples);
  }

  void resample(std::uint8_t** planes, int count) {
    const int room = check(swr_get_out_samples(resampler.get(), count));
    const std::size_t before = block.size();
    block.resize(before + static_cast<std::size_t>(room) * form[1]);
    auto* out = reinterpret_cast<std::uint8_t*>(block.data() + before);
    const int made = check(
        swr_convert(resampler.get(), &out, room, const_cast<const std::uint8_t**>(planes), count));
    block.resize(before + static_cast<std::size_t>(made) * form[1]);
    // Some programs store 32-bit integers' values as floats.
    if (!std::all_of(block.begin() + before, block.end(),
                     [](float x) { return std::abs(x) < 0x1p33F; })) {
      file.refuse("it has a sample that is not a number, or is far out of range");
    }
  }

  void flush(std::vector<float>& samples) {
    if (!resampler) return;
    resample(nullptr, 0);
    mix(std::exchange(block, {}), form[1], samples);
  }

  const AudioFile file;
  const int sample_rate;
  Owned<AVPacket, av_packet_free> packet{av_packet_alloc()};
  Owned<AVFrame, av_frame_free> frame{av_frame_alloc()};

  // The part that is being read.
  AudioFile::Part part = file.part_at(0);
  Owned<AVIOContext, avio_closep> bytes;
  Owned<AVFormatContext, avformat_close_input> input;
  Owned<AVCodecContext, avcodec_free_context> codec;
  int track = -1;
  std::int64_t sound_end = 0;  // of its last packet
  bool past_header_length = false;

  std::array<int, 3> form{};  // the rate, channels and sample format that `resampler` takes
  Owned<SwrContext, swr_free> resampler;
  std::vector<float> block;  // resampled, with its channels interleaved
  double seconds = 0;
  std::string doubt;                // what last went wrong with a packet
  std::int64_t doubtful_bytes = 0;  // of such packets, lately
  std::int64_t good_packets = 0;
  std::string damage;
};

AudioDecoder::AudioDecoder(const AudioFile& file, int sample_rate)
    : state_(new State{file, sample_rate}) {
  static std::once_flag once;
  std::call_once(once, [] {
    av_log_set_callback(note_complaint);
    av_max_alloc(1 << 29);  // whatever a header claims
  });
  state_->check(state_->packet && state_->frame ? 0 : AVERROR(ENOMEM));
  if (state_->part.begin == state_->part.end) file.refuse("it has a tag, and no sound");
  state_->open_part();
}

AudioDecoder::~AudioDecoder() = default;

bool AudioDecoder::decode(std::vector<float>& samples) {
  for (const std::size_t before = samples.size(); samples.size() == before;) {
    if (state_->advance(samples)) continue;
    state_->flush(samples);
    return false;
  }
  return true;
}

double AudioDecoder::seconds() const { return state_->seconds; }

void AudioDecoder::require_whole() const {
  if (!state_->damage.empty()) state_->file.refuse(state_->damage);
}

}  // namespace tenon::speech
