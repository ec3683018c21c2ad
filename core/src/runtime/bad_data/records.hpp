// The memory in which one slot's kernels note bad data, and its way to the host.
#pragma once

#include <deque>

#include "driver/driver.hpp"
#include "runtime/stream/stamps.hpp"

namespace tenon::detail {

// Each check has a record of its own on the device. Before each event, the stream copies the used
// records to a pinned page and clears them, so no wait is added. It is used during a Turn.
class CheckRecords {
 public:
  // The most checks that one command can have.
  static constexpr std::size_t capacity = 256;

  // It stays the same until the device closes, since freeing it could stall the device.
  tenon_buffer* buffer() const noexcept { return device_.buffer; }
  bool has_room(std::size_t checks) const noexcept {
    return !pages_.empty() && copied_ + used_ + checks <= capacity;
  }
  // Whether the next check gets the first record.
  bool unused() const noexcept { return used_ == 0; }

  // Without the device's lock, and with no record in use. Afterwards there is room for `capacity`.
  // The stream has run as far as `done`.
  void turn_page(Driver& driver, tenon_stream* stream, Tick done);

  struct Place {
    std::uint64_t offset;           // into `buffer`
    const tenon_bad_data* results;  // to be read once the command is done
  };
  // For the checks of the command with that tick.
  Place take(std::size_t checks, Tick tick) noexcept;

  // Without the device's lock.
  void copy_out(Driver& driver, tenon_stream* stream);
  void release(Driver& driver) noexcept;

 private:
  struct Page {
    Driver::Allocation memory;
    Tick last_use;
  };

  void clear(Driver& driver, tenon_stream* stream, std::size_t count) const;

  Driver::Allocation device_;
  Driver::Allocation zeros_;
  std::deque<Page> pages_;  // the last is being filled
  std::size_t copied_ = 0;  // records in that page
  std::size_t used_ = 0;    // records on the device
};

}  // namespace tenon::detail
