#include "transcribe.hpp"

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <utility>

#include "common/report.hpp"
#include "common/text.hpp"
#include "tenon/progress_line.hpp"
#include "tenon/trace.hpp"

namespace tenon::speech {

Transcriber::Transcriber(const Device& device, Model& model, std::int64_t most_rows,
                         const std::vector<std::string>& paths)
    : device_(device), model_(model) {
  std::int64_t windows = 0;
  std::vector<std::int64_t> lengths;
  ProgressLine progress("reading the audio");
  for (const std::string& path : paths) {
    progress.update(recordings_.size(), paths.size());
    Recording& recording = recordings_.emplace_back();
    try {
      AudioReader reader(recording.file.emplace(path), model.sample_rate());
      while (const std::int64_t length = std::ssize(reader.next_window(model.window()))) {
        // A long recording's windows share the largest bucket.
        if (recording.samples == 0)
          lengths.push_back(length);
        else
          lengths.back() = model.window();
        recording.samples += length;
        ++windows;
      }
    } catch (const Error& error) {
      recording.error = error.what();  // what comes before it is still transcribed
    }
  }
  progress.erase();
  if (windows == 0) return;
  collator_ = model.collator(lengths);
  row_buckets_ = Buckets::linear(1, 8, std::min(windows, most_rows));
  warm_up("transcription", row_buckets_, [&](std::int64_t rows) {
    const std::vector<std::int64_t>& sizes = collator_.input_buckets.sizes();
    std::for_each(sizes.rbegin(), sizes.rend(), [&](std::int64_t length) {
      model.prepare(collator_.blank(device, rows, length, 1));
    });
  });
}

void Transcriber::run_batch(std::vector<Piece>& pieces, Texts& texts) const {
  const trace::Span span("transcribe batch");
  const std::int64_t count = std::min(std::ssize(pieces), row_buckets_.sizes().back());
  const std::vector<Piece> taken(std::move_iterator(pieces.end() - count),
                                 std::move_iterator(pieces.end()));
  pieces.erase(pieces.end() - count, pieces.end());
  std::vector<Example> examples;
  for (const Piece& piece : taken) examples.push_back(model_.listen(piece.samples));
  const Tensors batch = collator_.collate(device_, examples, row_buckets_.fit(count));
  for (std::size_t row = 0; const Heard& heard : model_.transcribe(batch, taken.size())) {
    const auto& [recording, start, samples] = taken[row++];
    // A model that repeats itself may do so in every half too, so that is tried less often.
    const std::int64_t size = std::ssize(samples);
    const std::int64_t least_seconds = heard.ending == Heard::repeating ? 8 : 1;
    if (heard.ending == Heard::whole || size <= least_seconds * model_.sample_rate()) {
      texts[{recording, start}] = heard;
      continue;
    }
    const std::int64_t cut = quietest_moment(samples, size / 3, size * 2 / 3, model_.sample_rate());
    for (const auto& [from, to] : {std::pair{std::int64_t{0}, cut}, {cut, size}}) {
      add_piece(pieces, {recording, start + from, {samples.begin() + from, samples.begin() + to}});
    }
  }
}

void Transcriber::add_piece(std::vector<Piece>& pieces, Piece piece) const {
  if (model_.hears_words_in_silence() && is_silent(piece.samples, model_.sample_rate())) return;
  pieces.push_back(std::move(piece));
}

std::vector<Transcript> Transcriber::run() const {
  std::vector<Transcript> transcripts;
  std::uint64_t total = 0;
  for (const Recording& recording : recordings_) {
    transcripts.push_back({.error = recording.error});
    total += recording.samples;
  }
  // Files of like length share a batch, so little of it is padding.
  std::vector<std::size_t> order(recordings_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{},
                           [&](std::size_t i) { return recordings_[i].samples; });

  ProgressLine progress("transcribing");
  std::uint64_t done = 0;
  std::vector<Piece> pieces;
  Texts texts;
  for (const std::size_t i : order) {
    std::optional<AudioReader> reader;
    for (std::int64_t start = 0; start < recordings_[i].samples;) {
      std::vector<float> samples;
      try {
        if (!reader) reader.emplace(*recordings_[i].file, model_.sample_rate());
        samples = reader->next_window(model_.window());
        if (samples.empty()) recordings_[i].file->refuse("it became shorter while it was read");
      } catch (const Error& error) {
        transcripts[i].error = error.what();
        break;
      }
      const std::int64_t size = std::ssize(samples);
      progress.update(std::exchange(done, done + size), total);
      add_piece(pieces, {i, std::exchange(start, start + size), std::move(samples)});
      while (std::ssize(pieces) >= row_buckets_.sizes().back()) run_batch(pieces, texts);
    }
  }
  while (!pieces.empty()) run_batch(pieces, texts);
  for (const auto& [place, heard] : texts) {
    Transcript& whole = transcripts[place.first];
    whole.text += (whole.text.empty() || heard.text.empty() ? "" : " ") + heard.text;
    if (heard.ending == Heard::whole || !whole.cut.empty()) continue;
    whole.cut = "in the window that starts " + std::to_string(place.second / model_.sample_rate()) +
                " s in, the model " +
                (heard.ending == Heard::repeating ? "repeated itself until it " : "") +
                "ran out of tokens";
  }
  return transcripts;
}

int transcribe(const ModelSettings& settings, const std::vector<std::string>& paths) {
  const Device device = open_device(settings.device);
  const std::unique_ptr<Model> model = load_model(device.create_stream("compute"), settings);
  const Transcriber transcriber(device, *model, settings.batch, paths);
  device.end_warmup();

  int status = 0;
  std::vector<std::string> texts;
  std::vector<std::string> errors;
  for (Transcript& transcript : transcriber.run()) {
    const std::string& path = paths[texts.size()];
    if (transcript.error.empty() && !transcript.cut.empty()) {
      transcript.error = "the text of " + path + " is not whole: " + transcript.cut;
    }
    texts.push_back(transcript.text);
    errors.push_back(transcript.error);
    if (!transcript.error.empty()) {
      std::fprintf(stderr, "tenon-speech: %s\n", examples::printable(transcript.error).c_str());
      status = 1;
    }
    if (settings.json || (!transcript.error.empty() && transcript.text.empty())) continue;
    std::puts(examples::printable((paths.size() > 1 ? path + "\t" : "") + transcript.text).c_str());
  }
  if (settings.json) {
    examples::Report report(device);
    report.set("texts", texts);
    report.set("errors", errors);
    report.print();
  }
  return status;
}

}  // namespace tenon::speech
