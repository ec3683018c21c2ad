#pragma once

#include <list>
#include <utility>

namespace tenon::detail {

// A table that knows which entry has gone unused longest. `Index` is std::map or
// std::unordered_map. Entries stay where they are in memory. Not thread-safe.
template <typename Key, typename Value, template <typename...> class Index>
class ByAge {
 public:
  struct Entry {
    const Key key;
    Value value;
  };

  // Null if there is none. Otherwise the entry becomes the youngest.
  Value* use(const Key& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &found->second->value;
  }

  // The key must be new.
  Value& add(const Key& key, Value value) {
    entries_.push_front({key, std::move(value)});
    index_.emplace(key, entries_.begin());
    return entries_.front().value;
  }

  // The key must be there. Gives the value, which the caller may want to drop outside a lock.
  Value remove(const Key& key) {
    const auto entry = index_.extract(key).mapped();
    Value value = std::move(entry->value);
    entries_.erase(entry);
    return value;
  }

  std::size_t size() const noexcept { return entries_.size(); }
  const Entry& oldest() const noexcept { return entries_.back(); }
  // The youngest first.
  const std::list<Entry>& entries() const noexcept { return entries_; }
  // From each key to an iterator of its entry.
  const auto& index() const noexcept { return index_; }

 private:
  std::list<Entry> entries_;
  Index<Key, typename std::list<Entry>::iterator> index_;
};

}  // namespace tenon::detail
