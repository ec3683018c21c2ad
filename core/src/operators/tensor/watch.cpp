#include "operators/tensor/watch.hpp"

#include <unordered_map>

#include "operators/tensor/lifetime.hpp"
#include "support/process.hpp"

namespace tenon::detail {

std::atomic<std::uint32_t> watch_epoch{0};

namespace {

struct Watchers {
  std::uint32_t references = 0;
  std::unordered_map<Watch*, bool> replaceable;
};

// Under table_mutex.
std::unordered_map<const Storage*, Watchers>& watched() {
  static auto& all = *new std::unordered_map<const Storage*, Watchers>;
  return all;
}

}  // namespace

Watch::Watch(std::vector<Target> targets, std::function<void()> on_dropped)
    : targets_(std::move(targets)), on_dropped_(std::move(on_dropped)) {
  {
    const std::scoped_lock lock(table_mutex());
    for (const Target& target : targets_) {
      Watchers& watchers = watched()[target.storage];
      watchers.references += target.references;
      watchers.replaceable.emplace(this, target.replaceable);
    }
  }
  renew();
}

Watch::~Watch() {
  const std::scoped_lock lock(table_mutex());
  for (const Target& target : targets_) {
    Watchers& watchers = watched().at(target.storage);
    watchers.references -= target.references;
    watchers.replaceable.erase(this);
    if (!watchers.replaceable.empty()) continue;
    watched().erase(target.storage);
    target.storage->watched = 0;
  }
}

void Watch::renew() {
  const std::scoped_lock lock(table_mutex());
  const std::uint32_t epoch = ++watch_epoch;
  for (const Target& target : targets_) target.storage->watched = epoch;
}

bool Watch::has_orphan() const {
  const std::scoped_lock lock(table_mutex());
  return std::ranges::any_of(targets_, [](const Target& target) {
    return target.storage->references == watched().at(target.storage).references;
  });
}

void Watch::note_change(Storage& storage) noexcept {
  const std::scoped_lock lock(table_mutex());
  const auto found = watched().find(&storage);
  if (found == watched().end()) return;
  for (const auto& [watch, replaceable] : found->second.replaceable) {
    if (replaceable) ++watch->changes_;
  }
}

void Watch::drop_reference(Storage& storage) noexcept {
  std::vector<std::function<void()>> calls;
  std::unique_lock lock(table_mutex());
  const std::uint32_t left = --storage.references;
  const auto found = watched().find(&storage);
  if (found != watched().end() && left == found->second.references) {
    for (const auto& [watch, replaceable] : found->second.replaceable) {
      calls.push_back(watch->on_dropped_);
    }
  }
  lock.unlock();
  if (left == 0) release_storage(storage);
  for (const auto& call : calls) call();
}

}  // namespace tenon::detail
