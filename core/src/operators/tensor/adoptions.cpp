#include "operators/tensor/adoptions.hpp"

#include <bit>

#include "runtime/device/device_state.hpp"

namespace tenon::detail {

Place locate(const Driver& driver, const Driver::Allocation& memory) {
  const tenon_interop_table& interop = *driver.interop;
  void* parent = nullptr;
  std::uint64_t offset = std::bit_cast<std::uintptr_t>(memory.address);
  if (interop.locate_buffer != nullptr) {
    offset = interop.locate_buffer(memory.buffer, &parent);
  } else if (memory.address == nullptr) {
    parent = interop.native_memory(memory.buffer);
  }
  return {std::bit_cast<std::uintptr_t>(parent), offset};
}

bool is_tenons(const DeviceState& device, const Span& span) {
  return device.memory.pool().any_slab([&](const Slab& slab) {
    const Place place = locate(device.driver, slab.memory);
    return span.meets({place, place.offset + slab.bytes});
  });
}

void Adoptions::Range::take(Storage& storage) noexcept {
  storage.stamps = &stamps;
  storage.shared = &bad_data;
}

void Adoptions::add(Storage& storage) {
  const Span span = span_of(storage.first);
  auto first = ranges_.upper_bound(span.place);
  if (first != ranges_.begin()) {
    const auto& [place, range] = *std::prev(first);
    if (span.meets({place, range.end})) --first;
  }
  const auto last = ranges_.lower_bound({span.place.memory, span.end});
  if (first == last) {
    Range range{span.end, {}, {{}, storage.bytes}, {&storage}};
    return ranges_.emplace(span.place, std::move(range)).first->second.take(storage);
  }

  Range& kept = first->second;
  for (auto other = std::next(first); other != last; ++other) {
    kept.stamps.merge(other->second.stamps);
    kept.bad_data.taint.add(other->second.bad_data.taint);
  }
  kept.storages.insert(&storage);
  kept.take(storage);
  kept.end = std::max(span.end, std::prev(last)->second.end);
  for (auto other = std::next(first); other != last; other = ranges_.erase(other)) {
    for (Storage* const each : other->second.storages) kept.take(*each);
    kept.storages.merge(other->second.storages);
  }
  auto node = ranges_.extract(first);
  node.key() = std::min(node.key(), span.place);
  kept.bad_data.bytes = kept.end - node.key().offset;
  ranges_.insert(std::move(node));
}

void Adoptions::remove(Storage& storage) noexcept {
  Stamps& own = storage.foreign->buffer->stamps;
  if (std::exchange(storage.stamps, &own) == &own) return;  // `add` has thrown
  storage.shared = nullptr;
  const auto found = std::prev(ranges_.upper_bound(storage.foreign->place));
  Range& range = found->second;
  range.storages.erase(&storage);
  if (!range.storages.empty()) return own.merge(range.stamps);
  own = std::move(range.stamps);
  ranges_.erase(found);
}

}  // namespace tenon::detail
