#include "operators/ops/kernel_cache.hpp"

namespace tenon::detail {

// Dropping a kernel takes the device's lock, so what is evicted outlasts this cache's.

void KernelCache::add_plan(std::uint64_t key, const Plan& plan) {
  std::vector<Plan> evicted;
  const std::scoped_lock lock(mutex_);
  if (plans_.use(key) != nullptr) return;
  while (plans_.size() == capacity || (plans_.size() != 0 && steps_ + plan.steps > step_capacity)) {
    Plan& oldest = evicted.emplace_back();
    oldest = plans_.remove(plans_.oldest().key);
    steps_ -= oldest.steps;
  }
  plans_.add(key, plan);
  steps_ += plan.steps;
}

std::shared_ptr<Kernel> KernelCache::find_kernel(const KernelKey& key) {
  const std::scoped_lock lock(mutex_);
  for (Kernels* table : {&compiled_, &declined_}) {
    if (const auto* found = table->use(key)) return *found;
  }
  return nullptr;
}

std::shared_ptr<Kernel> KernelCache::add_kernel(const KernelKey& key,
                                                const std::shared_ptr<Kernel>& kernel) {
  // A few for each one added keep up, even while most are held.
  constexpr int most_examined = 4;
  std::vector<std::shared_ptr<Kernel>> evicted;
  const std::scoped_lock lock(mutex_);
  Kernels& table = kernel->handle != nullptr ? compiled_ : declined_;
  if (const auto* first = table.use(key)) return *first;
  for (int examined = 0; examined < most_examined && table.size() >= capacity; ++examined) {
    const auto& [oldest, held] = table.oldest();
    if (held.use_count() > 1) {
      table.use(oldest);
    } else {
      evicted.push_back(table.remove(oldest));
    }
  }
  return table.add(key, kernel);
}

KernelCache::Neighbours KernelCache::neighbours(const KernelKey& key, std::size_t least,
                                                std::size_t most) {
  const std::scoped_lock lock(mutex_);
  const auto& sorted = compiled_.index();
  const auto agreement = [&](auto entry) {
    return static_cast<std::size_t>(std::ranges::mismatch(key, entry->first).in1 - key.begin());
  };
  const auto next = sorted.lower_bound(key);
  Neighbours found{.place = std::max(next == sorted.end() ? 0 : agreement(next),
                                     next == sorted.begin() ? 0 : agreement(std::prev(next)))};
  if (found.place < least || found.place == key.size()) return {};
  const auto first_from = [&](std::int64_t value) {
    KernelKey start(key.begin(), key.begin() + static_cast<std::ptrdiff_t>(found.place));
    start.push_back(value);
    return sorted.lower_bound(start);
  };
  const auto end = first_from(INT64_MAX);
  for (auto each = first_from(0); each != end; each = first_from(found.values.back() + 1)) {
    found.values.push_back(
        (found.values.size() < most ? each : std::prev(end))->first[found.place]);
  }
  return found;
}

const hal::Schema& KernelCache::own_schema(const std::vector<std::string>& names,
                                           const std::function<void(OwnSchema&)>& make) {
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] = own_schemas_.try_emplace(names);
  if (is_new) make(entry->second);
  return entry->second.schema;
}

bool KernelCache::note_fallback(std::string_view operator_name) {
  const std::scoped_lock lock(mutex_);
  return !fallbacks_.contains(operator_name) && fallbacks_.emplace(operator_name).second;
}

}  // namespace tenon::detail
