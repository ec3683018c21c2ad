#include "operators/tensor/watch.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "operators/tensor/lifetime.hpp"
#include "support/process.hpp"

namespace tenon::detail {
namespace {

// Under table_mutex.
auto& watches() {
  static auto& all = *new std::unordered_map<const Storage*, std::unordered_set<const Watch*>>;
  return all;
}

}  // namespace

Watch::Watch(std::vector<Target> targets, std::function<void()> on_dropped)
    : targets_(std::move(targets)), on_dropped_(std::move(on_dropped)) {
  const std::scoped_lock lock(table_mutex());
  try {
    for (const Target& target : targets_) watches()[target.storage].insert(this);
  } catch (...) {
    leave_table();
    throw;
  }
  for (const Target& target : targets_) target.storage->watched += target.references;
}

Watch::~Watch() {
  const std::scoped_lock lock(table_mutex());
  for (const Target& target : targets_) target.storage->watched -= target.references;
  leave_table();
}

void Watch::leave_table() const noexcept {
  for (const Target& target : targets_) {
    const auto found = watches().find(target.storage);
    if (found == watches().end()) continue;
    found->second.erase(this);
    if (found->second.empty()) watches().erase(found);
  }
}

bool Watch::has_orphan() const {
  const std::scoped_lock lock(table_mutex());
  return std::ranges::any_of(targets_, [](const Target& target) {
    return target.storage->references == target.storage->watched;
  });
}

void Watch::drop_reference(Storage& storage) noexcept {
  // A passing view of a tensor that the program holds needs no lock.
  for (std::uint32_t count = storage.references; count > storage.watched + 1;) {
    if (storage.references.compare_exchange_weak(count, count - 1)) return;
  }
  std::vector<std::function<void()>> calls;
  std::unique_lock lock(table_mutex());
  const std::uint32_t watched = storage.watched;
  const std::uint32_t left = --storage.references;
  if (left != 0 && left == watched) {
    for (const Watch* watch : watches().at(&storage)) calls.push_back(watch->on_dropped_);
  }
  lock.unlock();
  if (left == 0) release_storage(storage);
  for (const auto& call : calls) call();
}

}  // namespace tenon::detail
