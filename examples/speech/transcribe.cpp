#include "transcribe.hpp"

#include <algorithm>
#include <cstdio>
#include <numeric>

#include "audio.hpp"
#include "common/report.hpp"
#include "common/text.hpp"
#include "tenon/progress_line.hpp"
#include "tenon/trace.hpp"

namespace tenon::speech {

Transcriber::Transcriber(const Device& device, Model& model, std::int64_t most_rows,
                         std::vector<std::string> paths)
    : device_(device), model_(model), paths_(std::move(paths)) {
  std::int64_t windows = 0;
  for (const std::string& path : paths_) {
    std::int64_t& length = lengths_.emplace_back(0);
    try {
      length = AudioReader(path, model.sample_rate()).expected_samples();
    } catch (const Error&) {
      continue;  // `run` meets the error again, and reports it
    }
    // A window may be cut a tenth short.
    windows += length <= model.window() ? 1 : length / (model.window() / 10 * 9) + 1;
  }
  collator_ = model.collator(lengths_);
  row_buckets_ = Buckets::linear(1, 8, std::clamp<std::int64_t>(windows, 1, most_rows));
  if (windows == 0) return;
  warm_up("transcription", row_buckets_, [&](std::int64_t rows) {
    const std::vector<std::int64_t>& sizes = collator_.input_buckets.sizes();
    std::for_each(sizes.rbegin(), sizes.rend(), [&](std::int64_t length) {
      model.prepare(collator_.blank(device, rows, length, 1));
    });
  });
}

std::vector<Transcript> Transcriber::run() const {
  std::vector<Transcript> transcripts(paths_.size());
  std::vector<Example> examples;
  std::vector<std::size_t> owners;
  const auto run_batch = [&] {
    const trace::Span span("transcribe batch");
    const Tensors batch =
        collator_.collate(device_, examples, row_buckets_.fit(std::ssize(examples)));
    for (std::size_t row = 0; const Heard& heard : model_.transcribe(batch, examples.size())) {
      const std::string& text = heard.text;
      std::string& whole = transcripts[owners[row++]].text;
      whole += (whole.empty() || text.empty() ? "" : " ") + text;
    }
    examples.clear();
    owners.clear();
  };

  // Files of like length share a batch, so little of it is padding.
  std::vector<std::size_t> order(paths_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](std::size_t file) { return lengths_[file]; });
  ProgressLine progress("transcribing");
  const auto total = static_cast<std::uint64_t>(
      std::accumulate(lengths_.begin(), lengths_.end(), std::int64_t{0}));
  std::uint64_t done = 0;
  for (const std::size_t file : order) {
    std::optional<AudioReader> reader;
    while (true) {
      std::vector<float> samples;
      try {
        if (!reader) reader.emplace(paths_[file], model_.sample_rate());
        samples = reader->next_window(model_.window());
      } catch (const Error& error) {
        transcripts[file].error = error.what();
      }
      if (samples.empty()) break;
      progress.update(std::min(done, total), total);
      done += samples.size();
      examples.push_back(model_.listen(std::move(samples)));
      owners.push_back(file);
      if (std::ssize(examples) == row_buckets_.sizes().back()) run_batch();
    }
  }
  if (!examples.empty()) run_batch();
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
  for (const Transcript& transcript : transcriber.run()) {
    const std::string& path = paths[texts.size()];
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
