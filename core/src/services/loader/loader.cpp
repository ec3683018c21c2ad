#include "tenon/loader.hpp"

#include <condition_variable>
#include <limits>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "runtime/device/device_state.hpp"
#include "services/loader/batch.hpp"
#include "services/loader/permutation.hpp"
#include "support/fail.hpp"
#include "support/process.hpp"
#include "support/trace/hooks.hpp"
#include "support/unshared.hpp"
#include "tenon/trace.hpp"
#include "tenon/transfer.hpp"

namespace tenon {
namespace detail {

struct LoaderSettings {
  std::int64_t batch_size = 1;
  std::optional<std::uint64_t> seed;
  std::int64_t epochs = 1;
  int depth = 2;
  int workers = 1;
  int rank = 0;
  int ranks = 1;
  std::int64_t start = 0;
};

namespace {

void require_at_least(std::string_view name, std::int64_t value, std::int64_t least) {
  if (value < least)
    refuse("the loader's ", name, " is ", value, ", but must be ", least, " or more");
}

std::int64_t divide_up(std::int64_t count, std::int64_t part) {
  return count / part + (count % part != 0 ? 1 : 0);
}

}  // namespace

// Workers claim positions in order, at most `depth` ahead of the consumer, and finish in any order.
class LoaderState {
 public:
  LoaderState(const Device& device, std::int64_t example_count,
              std::function<void(BatchBuilder&)> source, const LoaderOptions& options)
      : settings_(options.settings_ ? *options.settings_ : LoaderSettings{}),
        example_count_(example_count),
        source_(std::move(source)),
        stream_(create_hidden_stream(device, "loader")),
        claimed_(settings_.start),
        delivered_(settings_.start) {
    require_at_least("example count", example_count, 0);
    if (!source_) refuse("the loader's source is empty");
    if (__builtin_mul_overflow(settings_.epochs, batches_per_epoch(), &end_) ||
        (settings_.epochs == 0 && example_count > 0)) {
      end_ = std::numeric_limits<std::int64_t>::max();
    }
  }

  ~LoaderState() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    changed_.notify_all();
    for (std::thread& worker : workers_) worker.join();
  }

  void start() {
    for (int count = 0; count < std::min(settings_.workers, settings_.depth); ++count) {
      workers_.emplace_back([this] { work(); });
    }
  }

  // A forked child has this object but not its threads.
  bool inherited() const { return process_epoch != epoch_at_start_; }

  std::int64_t batches_per_epoch() const { return divide_up(example_count_, settings_.batch_size); }

  std::int64_t position() {
    const std::lock_guard lock(mutex_);
    return delivered_;
  }

  Batch next() {
    std::unique_lock lock(mutex_);
    const auto can_answer = [&] { return delivered_ >= end_ || finished_.contains(delivered_); };
    if (!can_answer()) {
      const auto traced = hooks::loader_stall();
      changed_.wait(lock, can_answer);
    }
    if (delivered_ >= end_) return {};
    const auto found = finished_.find(delivered_);
    if (found->second.error) std::rethrow_exception(found->second.error);
    Batch batch = std::move(found->second.batch);
    finished_.erase(found);
    ++delivered_;
    lock.unlock();
    changed_.notify_all();
    return batch;
  }

 private:
  struct Outcome {
    Batch batch;
    std::exception_ptr error;
  };

  void work() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return stopping_ || claimed_ - delivered_ < settings_.depth; });
      if (stopping_ || claimed_ >= end_) return;
      const std::int64_t position = claimed_++;
      lock.unlock();
      Outcome outcome;
      try {
        outcome.batch = make(position);
      } catch (...) {
        outcome.error = std::current_exception();
      }
      lock.lock();
      if (outcome.error) stopping_ = true;
      finished_.emplace(position, std::move(outcome));
      changed_.notify_all();
    }
  }

  void choose_examples(BatchState& batch) const {
    batch.epoch = batch.position / batches_per_epoch();
    const std::int64_t first = batch.position % batches_per_epoch() * settings_.batch_size;
    const std::int64_t count = std::min(settings_.batch_size, example_count_ - first);
    const Permutation order(example_count_, settings_.seed.value_or(0), batch.epoch);
    batch.global_indices.reserve(count);
    for (std::int64_t place = first; place < first + count; ++place) {
      batch.global_indices.push_back(settings_.seed ? std::int64_t(order[place]) : place);
    }
    batch.rows = divide_up(settings_.batch_size, settings_.ranks);
    const std::int64_t begin = std::min(count, batch.rows * settings_.rank);
    batch.indices =
        std::span{batch.global_indices}.subspan(begin, std::min(batch.rows, count - begin));
  }

  Batch make(std::int64_t position) const {
    const BackgroundTask task(*owner_of(stream_).device);
    const trace::Span span("load batch");
    const auto state = std::make_shared<BatchState>();
    state->device = stream_.device();
    state->position = position;
    choose_examples(*state);
    BatchBuilder builder(*state);
    source_(builder);

    const Tensor mask = empty_pinned(state->device, {state->rows}, DType::boolean);
    std::size_t row = 0;
    for (bool& real : mask.write<bool>()) real = row++ < state->indices.size();
    state->mask = clone(stream_, mask);
    for (BatchState::Field& field : state->fields) field.tensor = clone(stream_, field.tensor);
    Batch batch;
    batch.state_ = state;
    return batch;
  }

  const LoaderSettings settings_;
  const std::int64_t example_count_;
  const std::function<void(BatchBuilder&)> source_;
  const Stream stream_;
  const std::uint32_t epoch_at_start_ = process_epoch;
  std::int64_t end_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::int64_t claimed_;
  std::int64_t delivered_;
  std::map<std::int64_t, Outcome> finished_;
  bool stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace detail

namespace {

using detail::require_at_least;
using detail::unshared;

detail::LoaderState& checked(const std::shared_ptr<detail::LoaderState>& state) {
  if (!state) detail::refuse("this Loader is an empty handle");
  if (state->inherited()) {
    throw Error(ErrorCode::invalid_state,
                "this Loader was made before fork, and only the parent process can use it");
  }
  return *state;
}

}  // namespace

LoaderOptions& LoaderOptions::batch_size(std::int64_t examples) {
  require_at_least("batch size", examples, 1);
  unshared(settings_).batch_size = examples;
  return *this;
}

LoaderOptions& LoaderOptions::shuffle(std::int64_t seed) {
  unshared(settings_).seed = static_cast<std::uint64_t>(seed);
  return *this;
}

LoaderOptions& LoaderOptions::epochs(std::int64_t count) {
  require_at_least("epoch count", count, 0);
  unshared(settings_).epochs = count;
  return *this;
}

LoaderOptions& LoaderOptions::depth(int batches) {
  require_at_least("depth", batches, 1);
  unshared(settings_).depth = batches;
  return *this;
}

LoaderOptions& LoaderOptions::workers(int threads) {
  require_at_least("worker count", threads, 1);
  unshared(settings_).workers = threads;
  return *this;
}

LoaderOptions& LoaderOptions::shard(int rank, int ranks) {
  require_at_least("rank", rank, 0);
  require_at_least("number of ranks", ranks, std::int64_t{rank} + 1);
  detail::LoaderSettings& settings = unshared(settings_);
  settings.rank = rank;
  settings.ranks = ranks;
  return *this;
}

LoaderOptions& LoaderOptions::start_at(std::int64_t position) {
  require_at_least("position", position, 0);
  unshared(settings_).start = position;
  return *this;
}

Loader::Loader(const Device& device, std::int64_t example_count,
               std::function<void(BatchBuilder&)> source, const LoaderOptions& options)
    : state_(new detail::LoaderState(device, example_count, std::move(source), options),
             [](detail::LoaderState* state) {
               if (!state->inherited()) delete state;
             }) {
  state_->start();
}

Batch Loader::next() const { return checked(state_).next(); }
std::int64_t Loader::position() const { return checked(state_).position(); }
std::int64_t Loader::batches_per_epoch() const { return checked(state_).batches_per_epoch(); }

}  // namespace tenon
