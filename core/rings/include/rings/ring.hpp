#pragma once

#include <algorithm>
#include <memory>
#include <tuple>
#include <utility>

#include "rings/mapping.hpp"
#include "rings/ring_format.hpp"

namespace tenon::detail::rings {

// The writing side of a ring, for one thread at a time. It never blocks: what does not fit is
// dropped and counted. Room is kept for the end of all that has begun, so the two always pair up.
class Ring {
 public:
  // Without a `header` it drops everything.
  Ring(std::shared_ptr<Control> control, std::shared_ptr<RingHeader> header)
      : control_(std::move(control)), header_(std::move(header)), use_tsc_(control_->use_tsc != 0) {
    if (!header_) return;
    records_ = reinterpret_cast<Record*>(header_.get() + 1);
    mask_ = header_->capacity - 1;
    correlation_ = std::uint64_t{header_->index} << correlation_count_bits;
  }

  std::uint64_t now() const noexcept { return ticks(use_tsc_); }
  std::uint64_t next_correlation() noexcept { return ++correlation_; }
  void count_dropped(std::uint64_t events) noexcept {
    control_->dropped.fetch_add(events, std::memory_order_relaxed);
  }

  void count_launch_cost(std::uint64_t nanoseconds) noexcept {
    control_->launch_cost += nanoseconds;
  }

  bool drops_all() const noexcept { return !header_; }
  // Whether another thread can take it over.
  bool reusable() const noexcept {
    return header_ && open_ == 0 && skipped_ == 0 && header_->tail.load() == head_;
  }

  void add(const Record& record) noexcept {
    if (has_room()) {
      push(record);
    } else {
      count_dropped(1);
    }
  }

  // For a record that is no event, and so is not counted when it is dropped.
  void note(const Record& record) noexcept {
    if (has_room()) push(record);
  }

  // Returns whether it was kept. `end` follows either way.
  [[gnu::always_inline]] bool begin(const Record& record) noexcept {
    if (skipped_ != 0 || !has_room()) [[unlikely]] {
      ++skipped_;
      count_dropped(1);
      return false;
    }
    ++open_;
    push(record);
    return true;
  }

  // Ignores the end of what began before this recording.
  void end(std::uint64_t bytes = 0, bool timed = true) noexcept {
    if (skipped_ != 0) [[unlikely]] {
      --skipped_;
    } else if (open_ != 0) {
      --open_;
      push({.time = timed ? now() : 0, .type = Type::end, .a = bytes});
    }
  }

 private:
  bool has_room() noexcept {
    const std::uint64_t needed = head_ + open_ + 2;
    if (needed > limit_ && header_) [[unlikely]] {
      raise_limit();
    }
    return needed <= limit_;
  }

  // Pages are claimed during the first lap, so that a thread that records little pays little.
  [[gnu::noinline]] void raise_limit() noexcept {
    const std::uint64_t capacity = mask_ + 1;
    const std::uint64_t wanted = std::min(capacity, claimed_ + 2048);
    if (wanted > claimed_ && claim_pages(records_ + claimed_, records_ + wanted)) claimed_ = wanted;
    limit_ =
        claimed_ < capacity ? claimed_ : header_->tail.load(std::memory_order_acquire) + capacity;
  }

  // Field by field: a whole record is built on the stack first, and loading it from there stalls.
  [[gnu::always_inline]] void push(const Record& from) noexcept {
    Record& to = records_[head_ & mask_];
    std::tie(to.time, to.type, to.flag, to.extra, to.place, to.a, to.b, to.c, to.d) = std::tie(
        from.time, from.type, from.flag, from.extra, from.place, from.a, from.b, from.c, from.d);
    header_->head.store(++head_, std::memory_order_release);
    __builtin_prefetch(&records_[(head_ + 16) & mask_], 1);
  }

  std::shared_ptr<Control> control_;
  std::shared_ptr<RingHeader> header_;
  bool use_tsc_;
  Record* records_ = nullptr;
  std::uint64_t mask_ = 0;
  std::uint64_t head_ = 0;
  std::uint64_t limit_ = 0;    // `head_` may grow to here without a look at the tail
  std::uint64_t claimed_ = 0;  // records that have memory behind them
  std::uint64_t open_ = 0;     // begun and kept
  std::uint64_t skipped_ = 0;  // begun and dropped, inside those
  std::uint64_t correlation_ = 0;
};

}  // namespace tenon::detail::rings
