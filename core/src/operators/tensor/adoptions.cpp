#include "operators/tensor/adoptions.hpp"

namespace tenon::detail {

void Adoptions::add(Storage& storage) {
  const Span span = span_of(storage.first);
  auto first = ranges_.upper_bound(span.place);
  if (first != ranges_.begin()) {
    const auto& [place, range] = *std::prev(first);
    if (span.meets({place, range.end})) --first;
  }
  const auto last = ranges_.lower_bound({span.place.memory, span.end});
  if (first == last) {
    const auto made = ranges_.emplace(span.place, Range{span.end, {}, {&storage}}).first;
    storage.stamps = &made->second.stamps;
    return;
  }

  Range& kept = first->second;
  for (auto other = std::next(first); other != last; ++other) {
    kept.stamps.merge(other->second.stamps);
  }
  kept.storages.insert(&storage);
  storage.stamps = &kept.stamps;
  kept.end = std::max(span.end, std::prev(last)->second.end);
  for (auto other = std::next(first); other != last; other = ranges_.erase(other)) {
    for (Storage* const each : other->second.storages) each->stamps = &kept.stamps;
    kept.storages.merge(other->second.storages);
  }
  auto node = ranges_.extract(first);
  node.key() = std::min(node.key(), span.place);
  ranges_.insert(std::move(node));
}

void Adoptions::remove(Storage& storage) noexcept {
  Stamps& own = storage.foreign->buffer->stamps;
  if (std::exchange(storage.stamps, &own) == &own) return;  // `add` has thrown
  const auto found = std::prev(ranges_.upper_bound(storage.foreign->place));
  Range& range = found->second;
  range.storages.erase(&storage);
  if (!range.storages.empty()) return own.merge(range.stamps);
  own = std::move(range.stamps);
  ranges_.erase(found);
}

}  // namespace tenon::detail
