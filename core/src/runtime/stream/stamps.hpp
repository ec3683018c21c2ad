// What an allocation remembers of the commands that used it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

namespace tenon::detail {

// A device numbers its commands across all streams, so a command never follows one with a higher
// tick. A stream has a slot, which goes to a new stream only after all its commands have finished:
// a stamp that outlives its stream can therefore only name finished work.
using Tick = std::uint64_t;
using Slot = std::uint32_t;

// A place in a stream. Tick 0 comes before everything.
struct Point {
  Slot slot = 0;
  Tick tick = 0;
};

// One stream's latest commands on an allocation. inherited <= written <= used.
struct Stamp {
  Slot slot = 0;
  Tick used = 0;
  Tick written = 0;
  Tick inherited = 0;  // by earlier owners of the memory; manual streams wait for it too
};

// Nearly always one stream uses an allocation, so one stamp is held in place.
class Stamps {
 public:
  Stamps() = default;
  Stamps(const Stamps& other) { merge(other); }
  Stamps(Stamps&&) noexcept = default;
  Stamps& operator=(Stamps&&) noexcept = default;

  bool is_only(Slot slot) const noexcept {
    return !more_ && (first_.slot == slot || first_.used == 0);
  }

  template <typename Visit>
  void for_each(Visit&& visit) const {
    if (first_.used != 0) visit(first_);
    if (more_) [[unlikely]] {
      for (const Stamp& stamp : *more_) visit(stamp);
    }
  }

  Stamp& of(Slot slot) {
    if (is_only(slot)) [[likely]] {
      first_.slot = slot;
      return first_;
    }
    return among_several(slot);
  }

  // Keeps each stream's latest.
  void merge(const Stamps& other) {
    other.for_each([&](const Stamp& theirs) {
      Stamp& ours = of(theirs.slot);
      ours.used = std::max(ours.used, theirs.used);
      ours.written = std::max(ours.written, theirs.written);
      ours.inherited = std::max(ours.inherited, theirs.inherited);
    });
  }

  // For a new owner, whose every command must follow all the uses so far.
  void inherit() noexcept {
    first_.inherited = first_.written = first_.used;
    if (more_) [[unlikely]] {
      for (Stamp& stamp : *more_) stamp.inherited = stamp.written = stamp.used;
    }
  }

  template <typename Predicate>
  void drop_if(Predicate&& predicate) {
    if (first_.used != 0 && predicate(first_)) first_ = {};
    if (!more_) return;
    std::erase_if(*more_, predicate);
    if (first_.used == 0 && !more_->empty()) {
      first_ = more_->back();
      more_->pop_back();
    }
    if (more_->empty()) more_.reset();
  }

  void clear() noexcept {
    first_ = {};
    more_.reset();
  }

  // The tick of the last write, for the profiler. It outlasts the stamps, and is not merged.
  Tick version = 0;

 private:
  [[gnu::noinline]] Stamp& among_several(Slot slot) {
    if (first_.slot == slot) return first_;
    if (!more_) more_ = std::make_unique<std::vector<Stamp>>();
    const auto found = std::ranges::find(*more_, slot, &Stamp::slot);
    return found != more_->end() ? *found : more_->emplace_back(Stamp{.slot = slot});
  }

  Stamp first_;
  std::unique_ptr<std::vector<Stamp>> more_;
};

}  // namespace tenon::detail
