#include "runtime/bad_data/records.hpp"

#include <cstring>

namespace tenon::detail {
namespace {

constexpr std::uint64_t record_bytes = sizeof(tenon_bad_data);
constexpr std::uint64_t page_bytes = CheckRecords::capacity * record_bytes;

void queue(Driver& driver, tenon_stream* stream, tenon_copy copy) {
  copy.size = sizeof copy;
  driver.check(driver.api.copy(stream, &copy), "checking for bad data");
}

}  // namespace

void CheckRecords::clear(Driver& driver, tenon_stream* stream, std::size_t count) const {
  queue(driver, stream,
        {.target = device_.buffer, .source = zeros_.buffer, .bytes = count * record_bytes});
}

void CheckRecords::turn_page(Driver& driver, tenon_stream* stream, Tick done) {
  if (zeros_.buffer == nullptr) {
    zeros_ = driver.allocate(true, page_bytes);
    std::memset(zeros_.address, 0, page_bytes);
  }
  if (device_.buffer == nullptr) {
    device_ = driver.allocate(false, page_bytes + driver.info.tail_padding);
  }
  // Two from the start, so that a steady loop never allocates: one fills while the other is read.
  if (pages_.empty()) {
    clear(driver, stream, capacity);
    pages_.push_back({driver.allocate(true, page_bytes), 0});
  }
  if (pages_.size() > 1 && pages_.front().last_use <= done) {
    pages_.push_back(pages_.front());
    pages_.pop_front();
  } else {
    pages_.push_back({driver.allocate(true, page_bytes), 0});
  }
  copied_ = 0;
}

CheckRecords::Place CheckRecords::take(std::size_t checks, Tick tick) noexcept {
  Page& page = pages_.back();
  page.last_use = tick;
  const std::size_t first = std::exchange(used_, used_ + checks);
  return {first * record_bytes,
          reinterpret_cast<const tenon_bad_data*>(page.memory.address) + copied_ + first};
}

void CheckRecords::copy_out(Driver& driver, tenon_stream* stream) {
  if (used_ == 0) return;
  queue(driver, stream,
        {.target = pages_.back().memory.buffer,
         .target_offset = copied_ * record_bytes,
         .source = device_.buffer,
         .bytes = used_ * record_bytes});
  clear(driver, stream, used_);
  copied_ += std::exchange(used_, 0);
}

void CheckRecords::release(Driver& driver) noexcept {
  if (device_.buffer != nullptr) driver.deallocate(device_.buffer, false, page_bytes);
  if (zeros_.buffer != nullptr) driver.deallocate(zeros_.buffer, true, page_bytes);
  for (const Page& page : pages_) driver.deallocate(page.memory.buffer, true, page_bytes);
  *this = {};
}

}  // namespace tenon::detail
