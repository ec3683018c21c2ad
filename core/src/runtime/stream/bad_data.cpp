#include "runtime/stream/bad_data.hpp"

#include <cstring>

#include "runtime/stream/timeline.hpp"
#include "support/fail.hpp"

namespace tenon::detail {
namespace {

constexpr std::uint64_t record_bytes = sizeof(tenon_bad_data);
constexpr std::size_t ring_slots = 256;

void queue_copy(Timeline& timeline, StreamState& stream, tenon_buffer* source, tenon_buffer* target,
                std::uint64_t target_offset) {
  Driver& driver = timeline.driver();
  const tenon_copy copy{.size = sizeof copy,
                        .target = target,
                        .target_offset = target_offset,
                        .source = source,
                        .bytes = record_bytes};
  driver.check(driver.api.copy(stream.handle, &copy), "checking for bad data");
  timeline.advance(stream);
}

std::string_view kind_of(std::int32_t code) {
  switch (code) {
    case TENON_BAD_INDEX:
      return "an index out of range";
    case TENON_BAD_LABEL:
      return "a label out of range";
    case TENON_BAD_LENGTH:
      return "a length out of range";
    default:
      return "bad data";
  }
}

}  // namespace

tenon_buffer* BadData::buffer(Timeline& timeline, StreamState& stream) {
  if (cleared_) return record_.buffer;
  Driver& driver = timeline.driver();
  if (ring_.buffer == nullptr) {
    ring_ = driver.allocate(true, ring_slots * record_bytes);
    std::memset(ring_.address, 0, record_bytes);
  }
  if (record_.buffer == nullptr) {
    record_ = driver.allocate(false, record_bytes + driver.info.tail_padding);
  }
  queue_clear(timeline, stream);
  cleared_ = true;
  return record_.buffer;
}

void BadData::queue_clear(Timeline& timeline, StreamState& stream) {
  queue_copy(timeline, stream, ring_.buffer, record_.buffer, 0);
}

void BadData::queue_check(Timeline& timeline, StreamState& stream) {
  if (suspects_.empty()) return;
  harvest(timeline.driver(), stream);
  if (checks_.size() >= ring_slots - (stream.dropped ? 1 : 2)) return;
  const std::size_t ring_slot = 1 + checks_queued_ % (ring_slots - 1);
  queue_copy(timeline, stream, record_.buffer, ring_.buffer, ring_slot * record_bytes);
  queue_clear(timeline, stream);
  ++checks_queued_;
  std::string names;
  for (const std::string_view op : suspects_) names.append(names.empty() ? "" : " or ").append(op);
  checks_.push_back({stream.last, ring_slot, std::move(names)});
  suspects_.clear();
}

void BadData::harvest(const Driver& driver, const StreamState& stream) {
  for (; !checks_.empty() && checks_.front().tick <= stream.done; checks_.pop_front()) {
    tenon_bad_data record{};
    std::memcpy(&record, ring_.address + checks_.front().ring_slot * record_bytes, record_bytes);
    if (record.code == 0) continue;
    report(concat(checks_.front().suspects, " met ", kind_of(record.code), " in row ", record.row,
                  " and skipped it, on stream '", stream.name, "' of ", driver.name));
  }
}

void BadData::report(std::string message) {
  if (!finding_) finding_ = std::move(message);
}

void BadData::raise(const Driver& driver, const StreamState& stream) {
  harvest(driver, stream);
  if (finding_) throw Error(ErrorCode::bad_data, *std::exchange(finding_, std::nullopt));
}

std::optional<std::string> BadData::start_anew(const Driver& driver, const StreamState& stream) {
  harvest(driver, stream);
  cleared_ = false;  // the last check may have failed
  suspects_.clear();
  return std::exchange(finding_, std::nullopt);
}

void BadData::release(Driver& driver) noexcept {
  if (record_.buffer != nullptr) driver.deallocate(record_.buffer, false, record_bytes);
  if (ring_.buffer != nullptr) driver.deallocate(ring_.buffer, true, ring_slots * record_bytes);
  record_ = ring_ = {};
  checks_.clear();
}

}  // namespace tenon::detail
