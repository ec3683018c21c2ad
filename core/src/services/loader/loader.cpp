#include "tenon/loader.hpp"

#include <condition_variable>
#include <limits>
#include <map>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "runtime/device/background.hpp"
#include "services/loader/batch.hpp"
#include "services/loader/options.hpp"
#include "services/loader/permutation.hpp"
#include "support/fail.hpp"
#include "support/process.hpp"
#include "support/trace/hooks.hpp"
#include "tenon/trace.hpp"
#include "tenon/transfer.hpp"

namespace tenon {
namespace detail {
namespace {

std::int64_t divide_up(std::int64_t count, std::int64_t part) {
  return count / part + (count % part != 0 ? 1 : 0);
}

// Whether the same work may succeed later.
bool is_shortage(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    return error.code() == ErrorCode::out_of_memory || error.code() == ErrorCode::busy;
  } catch (const std::bad_alloc&) {
    return true;
  } catch (...) {
    return false;
  }
}

}  // namespace

// Workers claim positions in order, at most `depth` ahead of the consumer, and finish in any order.
// A failure stops the claims. If it is a shortage, the consumer has it tried again on reaching it.
class LoaderState {
 public:
  LoaderState(const Device& device, std::int64_t example_count,
              std::function<void(BatchBuilder&)> source, const LoaderOptions& options)
      : settings_(options.settings_ ? *options.settings_ : LoaderSettings{}),
        example_count_(example_count),
        source_(std::move(source)),
        stream_(create_hidden_stream(device, "loader")) {
    require_at_least("example count", example_count, 0);
    if (!source_) refuse("the loader's source is empty");
    if (settings_.start) {
      settings_.start->require_order_of(bookmark());
      claimed_ = delivered_ = settings_.start->position;
    }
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
    claimable_.notify_all();
    for (std::thread& worker : workers_) worker.join();
  }

  void start() {
    const int wanted = std::min(settings_.workers, settings_.depth);
    try {
      while (std::ssize(workers_) < wanted) workers_.emplace_back([this] { work(); });
    } catch (const std::system_error& error) {
      fail(ErrorCode::busy, "the loader cannot start worker thread ", workers_.size() + 1, " of ",
           wanted, ": ", error.code().message());
    }
  }

  // A forked child has this object but not its threads.
  bool inherited() const { return process_epoch != epoch_at_start_; }

  std::int64_t batches_per_epoch() const { return divide_up(example_count_, settings_.batch_size); }

  Bookmark bookmark() {
    const std::lock_guard lock(mutex_);
    return {delivered_, example_count_, settings_.batch_size, settings_.seed};
  }

  Batch next() {
    const std::lock_guard turn(consumer_mutex_);
    std::unique_lock lock(mutex_);
    if (delivered_ >= end_) return {};
    wait_until(lock, [&] { return finished_.contains(delivered_) || next_has_failed(); });
    // The shortage may be long over, so only an attempt that this call asks for counts.
    if (next_has_failed() && is_shortage(failure_.error)) try_again(lock);
    if (next_has_failed()) std::rethrow_exception(failure_.error);
    Batch batch;
    batch.state_ = std::move(finished_.extract(delivered_++).mapped());
    lock.unlock();
    claimable_.notify_one();
    return batch;
  }

 private:
  struct Attempt {
    std::int64_t position = 0;
    std::shared_ptr<BatchState> filled;  // once the source has returned, so it is not asked twice
    std::exception_ptr error;
  };

  bool next_has_failed() const { return failure_.error && failure_.position == delivered_; }

  bool can_claim() const {
    const int depth = retrying_ ? 1 : settings_.depth;
    return !failure_.error && claimed_ < end_ && claimed_ - delivered_ < depth;
  }

  template <typename Condition>
  void wait_until(std::unique_lock<std::mutex>& lock, const Condition& condition) {
    if (condition()) return;
    const auto traced = hooks::loader_stall();
    attempted_.wait(lock, condition);
  }

  // Makes the failed batch alone. Later ones are dropped, since they may hold the room it needs.
  void try_again(std::unique_lock<std::mutex>& lock) {
    wait_until(lock, [&] { return busy_workers_ == 0; });
    finished_.clear();
    claimed_ = delivered_;
    failure_.error = nullptr;
    retrying_ = true;
    claimable_.notify_one();
    wait_until(lock, [&] { return finished_.contains(delivered_) || next_has_failed(); });
    retrying_ = false;
  }

  void work() {
    std::unique_lock lock(mutex_);
    while (true) {
      claimable_.wait(lock, [&] { return stopping_ || can_claim(); });
      if (stopping_) return;
      Attempt attempt{.position = claimed_++, .filled = std::move(failure_.filled)};
      ++busy_workers_;
      if (can_claim()) claimable_.notify_one();
      lock.unlock();
      try {
        std::shared_ptr<const BatchState> batch = make(attempt);
        lock.lock();
        finished_.emplace(attempt.position, std::move(batch));
      } catch (...) {
        attempt.error = std::current_exception();
      }
      if (!lock) lock.lock();
      if (attempt.error && (!failure_.error || attempt.position < failure_.position)) {
        failure_ = std::move(attempt);
      }
      --busy_workers_;
      attempted_.notify_one();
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
    // Padded ranks fill up in turn. Others share evenly, so that few are left with no row.
    const std::int64_t padded_rows = divide_up(settings_.batch_size, settings_.ranks);
    const auto start_of = [&](std::int64_t rank) {
      return settings_.pads
                 ? std::min(count, padded_rows * rank)
                 : count / settings_.ranks * rank + std::min(rank, count % settings_.ranks);
    };
    const std::int64_t begin = start_of(settings_.rank);
    batch.indices =
        std::span{batch.global_indices}.subspan(begin, start_of(settings_.rank + 1) - begin);
    batch.rows = settings_.pads ? padded_rows : std::ssize(batch.indices);
  }

  std::shared_ptr<BatchState> fill(std::int64_t position) const {
    auto batch = std::make_shared<BatchState>();
    batch->device = stream_.device();
    batch->position = position;
    choose_examples(*batch);
    batch->mask = empty_pinned(batch->device, {batch->rows}, DType::boolean);
    for (std::size_t row = 0; bool& real : batch->mask.write<bool>()) {
      real = row++ < batch->indices.size();
    }
    BatchBuilder builder(*batch);
    source_(builder);
    return batch;
  }

  // If it throws, the batch stays wholly in pinned memory.
  void copy_to_device(BatchState& batch) const {
    const Tensor mask = clone(stream_, batch.mask);
    auto fields = batch.fields;
    for (auto& [name, tensor] : fields) tensor = clone(stream_, tensor);
    batch.mask = mask;
    batch.fields = std::move(fields);
  }

  std::shared_ptr<const BatchState> make(Attempt& attempt) const {
    const BackgroundTask task(stream_.device());
    const trace::Span span("load batch");
    if (!attempt.filled) attempt.filled = fill(attempt.position);
    copy_to_device(*attempt.filled);
    return std::move(attempt.filled);
  }

  const LoaderSettings settings_;
  const std::int64_t example_count_;
  const std::function<void(BatchBuilder&)> source_;
  const Stream stream_;
  const std::uint32_t epoch_at_start_ = process_epoch;
  std::int64_t end_ = 0;
  std::vector<std::thread> workers_;

  std::mutex consumer_mutex_;  // one `next` at a time; taken before `mutex_`
  std::mutex mutex_;
  std::condition_variable claimable_;
  std::condition_variable attempted_;
  std::int64_t claimed_ = 0;
  std::int64_t delivered_ = 0;
  std::map<std::int64_t, std::shared_ptr<const BatchState>> finished_;
  Attempt failure_;  // the earliest
  int busy_workers_ = 0;
  bool retrying_ = false;
  bool stopping_ = false;
};

}  // namespace detail

namespace {

detail::LoaderState& checked(const std::shared_ptr<detail::LoaderState>& state) {
  if (!state) detail::refuse("this Loader is an empty handle");
  if (state->inherited()) {
    throw Error(ErrorCode::invalid_state,
                "this Loader was made before fork, and only the parent process can use it");
  }
  return *state;
}

}  // namespace

Loader::Loader(const Device& device, std::int64_t example_count,
               std::function<void(BatchBuilder&)> source, const LoaderOptions& options) try
    : state_(new detail::LoaderState(device, example_count, std::move(source), options),
             [](detail::LoaderState* state) {
               if (!state->inherited()) delete state;
             }) {
  state_->start();
} catch (const std::bad_alloc&) {
  throw Error(ErrorCode::out_of_memory, "the host has no memory for a loader");
}

Batch Loader::next() const try { return checked(state_).next(); } catch (const std::bad_alloc&) {
  detail::fail(ErrorCode::out_of_memory, "the host has no memory for the loader's batch ",
               position());
}

std::int64_t Loader::position() const { return checked(state_).bookmark().position; }
std::string Loader::bookmark() const { return checked(state_).bookmark().text(); }
std::int64_t Loader::batches_per_epoch() const { return checked(state_).batches_per_epoch(); }

}  // namespace tenon
