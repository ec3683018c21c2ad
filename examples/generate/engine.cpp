#include "generate/engine.hpp"

#include <algorithm>

#include "common/layers.hpp"
#include "tenon/ops.hpp"
#include "tenon/trace.hpp"
#include "tenon/transfer.hpp"

namespace tenon::generate {
namespace {

// A longer prompt is read in pieces, so it needs no bucket of its own and little scratch memory.
constexpr std::int64_t longest_chunk = 256;

// A pinned tensor, and its elements for the host to set.
template <typename T>
struct Input {
  Input(const Device& device, const Shape& shape, T padding = {})
      : tensor(empty_pinned(device, shape, dtype_of<T>())), values(tensor.write<T>()) {
    std::ranges::fill(values, padding);
  }

  Tensor tensor;
  std::span<T> values;
};

// `seen` holds places among all the logits, and may repeat them.
void penalize(const Stream& stream, const Tensor& logits, const Tensor& seen, double penalty) {
  const Tensor table = logits.view({-1, 1});
  const Tensor scores = ops::gather(stream, table, seen);
  const Tensor factor = full(stream, {1}, penalty);
  const Tensor negative = ops::less(stream, scores, full(stream, {1}, 0));
  const Tensor lowered = ops::select(stream, negative, ops::multiply(stream, scores, factor),
                                     ops::divide(stream, scores, factor));
  ops::scatter(stream, lowered, seen, table);
}

}  // namespace

Engine::Engine(const Stream& stream, const Llama& model, std::span<const Request> requests,
               const EngineOptions& options)
    : stream_(stream), model_(model), requests_(requests), options_(options) {
  const std::int64_t context = model.config().context;
  for (const Request& request : requests) {
    const std::int64_t prompt = std::ssize(request.prompt);
    length_ = std::max(length_, prompt + std::min(request.max_tokens - 1, context - prompt));
    chunk_ = std::max(chunk_, std::min(prompt, longest_chunk));
  }

  const auto room = static_cast<std::int64_t>(stream.device().free_bytes() / 2 /
                                              model.cache_bytes_per_token() / length_);
  const std::int64_t slots = std::max<std::int64_t>(
      1, std::min({options.batch, std::ssize(requests), room,
                   INT32_MAX / std::max(length_, model.config().vocabulary)}));
  cache_ = model.make_cache(stream, slots, length_);
  for (auto slot = static_cast<std::int32_t>(slots); slot-- > 0;) free_slots_.push_back(slot);

  std::vector<std::int64_t> sizes = options.buckets.value_or(Buckets::linear(1, 8, slots)).sizes();
  for (std::int64_t& size : sizes) size = std::min(size, slots);
  batch_buckets_ = Buckets(sizes);
  if (!sizes.empty()) {
    prompt_buckets_ = Buckets::linear(std::min<std::int64_t>(8, chunk_), 32, chunk_);
  }

  // Reading a prompt and decoding are one function: [1, Q] tokens for one, [B, 1] for the other.
  graphs_ = GraphCache(stream, [this](const std::vector<Tensor>& in) {
    const Batch batch{in[0], in[1], in[2], in[3], in[4], in[5], in[6]};
    const Tensor logits = model_.forward(stream_, batch, cache_);
    if (in.size() > 12) penalize(stream_, logits, in[12], options_.repetition_penalty);
    const Tensor tokens = ops::sample(stream_, logits, in[7], in[8], in[9], in[10], in[11]);
    return std::vector{examples::unless_nan(stream_, logits, tokens)};
  });
  if (!options.graphs) {
    graphs_.set_graph_limit(0);
  } else if (!sizes.empty()) {
    graphs_.set_graph_limit(sizes.size() + prompt_buckets_.sizes().size());
  }
}

void Engine::warm_up() {
  // Without buckets the sizes to come are unknown, but for the largest.
  const bool bucketed = !batch_buckets_.sizes().empty();
  tenon::warm_up("prompts", bucketed ? prompt_buckets_ : Buckets({chunk_}),
                 [&](std::int64_t width) { graphs_.prepare(arguments({}, 1, width)); });
  tenon::warm_up("decoding", bucketed ? batch_buckets_ : Buckets({std::ssize(free_slots_)}),
                 [&](std::int64_t height) { graphs_.prepare(arguments({}, height, 1)); });
  if (bucketed) graphs_.seal();
}

// What lies beyond `rows` and their tokens is padding: it stores nothing, and a row sees no key.
std::vector<Tensor> Engine::arguments(std::span<const Row> rows, std::int64_t height,
                                      std::int64_t width) const {
  const Device device = stream_.device();
  const Shape grid{height, width};
  const Shape column{height};
  const Input<std::int32_t> tokens(device, grid), positions(device, grid),
      cache_rows(device, grid, Batch::padding_row), slots(device, column), starts(device, column),
      ends(device, column), last(device, column), top_k(device, column);
  const Input<float> temperature(device, column), top_p(device, column);
  const Input<std::int64_t> seed(device, column), counter(device, column);

  for (std::int64_t row = 0; row < std::ssize(rows); ++row) {
    const Sequence& sequence = *rows[row].sequence;
    const std::int64_t count = std::ssize(rows[row].tokens);
    for (std::int64_t i = 0; i < count; ++i) {
      tokens.values[row * width + i] = rows[row].tokens[i];
      positions.values[row * width + i] = sequence.cached + i;
      cache_rows.values[row * width + i] = sequence.slot * length_ + sequence.cached + i;
    }
    slots.values[row] = sequence.slot;
    starts.values[row] = sequence.cached;
    ends.values[row] = sequence.cached + count;
    last.values[row] = row * width + count - 1;

    const Sampling& sampling = requests_[sequence.request].sampling;
    temperature.values[row] = sampling.temperature;
    top_k.values[row] = sampling.top_k;
    top_p.values[row] = sampling.top_p;
    seed.values[row] = sampling.seed;
    counter.values[row] = sequence.generated;
  }
  std::vector all{tokens.tensor, positions.tensor, cache_rows.tensor, slots.tensor,
                  starts.tensor, ends.tensor,      last.tensor,       temperature.tensor,
                  top_k.tensor,  top_p.tensor,     seed.tensor,       counter.tensor};
  if (options_.repetition_penalty != 1) all.push_back(seen_tokens(rows, height));
  return all;
}

// Where the rows' tokens are among the logits. Padding repeats the first one.
Tensor Engine::seen_tokens(std::span<const Row> rows, std::int64_t height) const {
  const Input<std::int32_t> seen(stream_.device(), {height * length_},
                                 rows.empty() ? 0 : rows[0].sequence->tokens[0]);
  for (std::int64_t row = 0; row < std::ssize(rows); ++row) {
    for (std::int64_t place = row * length_; const Token token : rows[row].sequence->tokens) {
      seen.values[place++] = row * model_.config().vocabulary + token;
    }
  }
  return seen.tensor;
}

std::vector<Update> Engine::step() {
  trace::mark_step();
  const bool can_admit = admitted_ < requests_.size() && !free_slots_.empty();
  const std::vector<Update> updates = can_admit ? std::vector{admit()} : decode();
  for (const Update& update : updates) {
    if (!update.ending) continue;
    const auto finished = std::ranges::find(running_, update.request, &Sequence::request);
    free_slots_.push_back(finished->slot);
    running_.erase(finished);
  }
  return updates;
}

Update Engine::admit() {
  const trace::Span span("read prompt");
  Sequence& sequence = running_.emplace_back(Sequence{admitted_++, free_slots_.back()});
  free_slots_.pop_back();
  sequence.tokens = requests_[sequence.request].prompt;
  Tensor drawn;
  for (std::span<const Token> rest = sequence.tokens; !rest.empty();) {
    const std::int64_t count = std::min(std::ssize(rest), chunk_);
    const Row row{&sequence, rest.first(count)};
    drawn = graphs_(arguments({&row, 1}, 1, prompt_buckets_.fit(count)))[0];
    sequence.cached += count;
    rest = rest.subspan(count);
  }
  return advance(sequence, to_vector<Token>(stream_, drawn)[0]);
}

std::vector<Update> Engine::decode() {
  const trace::Span span("decode");
  std::vector<Row> rows;
  for (const Sequence& sequence : running_) {
    rows.push_back({&sequence, {&sequence.tokens.back(), 1}});
  }
  ++batch_sizes_[std::ssize(rows)];
  const Tensor drawn = graphs_(arguments(rows, batch_buckets_.fit(std::ssize(rows)), 1))[0];
  const std::vector<Token> tokens = to_vector<Token>(stream_, drawn);
  std::vector<Update> updates;
  for (std::size_t row = 0; row < rows.size(); ++row) {
    ++running_[row].cached;
    updates.push_back(advance(running_[row], tokens[row]));
  }
  return updates;
}

Update Engine::advance(Sequence& sequence, Token token) const {
  const LlamaConfig& config = model_.config();
  if (token < 0) return {sequence.request, {}, Ending::bad_logits};
  if (std::ranges::count(config.stop_tokens, token) > 0) {
    return {sequence.request, {}, Ending::stop_token};
  }
  sequence.tokens.push_back(token);
  if (options_.stops && options_.stops(sequence.tokens)) {
    return {sequence.request, token, Ending::stop_string};
  }
  if (++sequence.generated == requests_[sequence.request].max_tokens) {
    return {sequence.request, token, Ending::max_tokens};
  }
  if (sequence.cached == config.context) return {sequence.request, token, Ending::context_full};
  return {sequence.request, token, {}};
}

}  // namespace tenon::generate
