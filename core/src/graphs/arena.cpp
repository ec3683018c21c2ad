#include "graphs/arena.hpp"

#include "runtime/device/device_state.hpp"

namespace tenon::detail {

Arena::Visit::Visit(Arena& arena) : arena_(arena) {
  if (arena.holder_ == std::this_thread::get_id()) {
    fail(ErrorCode::invalid_state, "a graph of stream '", arena.stream_.name(),
         "' cannot be used from inside a replay on that stream");
  }
  lock_ = std::unique_lock(arena.mutex_);
  arena.holder_ = std::this_thread::get_id();
}

std::shared_ptr<Arena> Arena::of(const Stream& stream) {
  std::weak_ptr<void>& known = owner_of(stream).arena;
  const std::scoped_lock lock(table_mutex());
  auto arena = std::static_pointer_cast<Arena>(known.lock());
  if (!arena) known = arena = std::make_shared<Arena>(stream);
  return arena;
}

std::vector<std::shared_ptr<Recording>> Arena::held(const Members& members) {
  std::vector<std::shared_ptr<Recording>> recordings;
  for (const auto& [address, member] : members) {
    if (auto recording = member.lock()) recordings.push_back(std::move(recording));
  }
  return recordings;
}

void Arena::join(const std::shared_ptr<Recording>& recording) {
  // A change of size displaces every graph. They are built again at once, so that no replay after
  // warm-up has to, unless they are so many that each capture would pay for them all.
  constexpr std::size_t most_rebuilt = 64;
  const std::uint64_t need = recording->plan().bytes;
  std::vector<std::shared_ptr<Recording>> wanted{recording};
  {
    const std::scoped_lock lock(members_mutex_);
    members_.emplace(recording.get(), recording);
    need_of_.emplace(recording.get(), needs_.insert(need));
    if (members_.size() <= most_rebuilt) wanted = held(members_);
  }
  for (const auto& member : wanted) place(member);
}

void Arena::place(const std::shared_ptr<Recording>& recording) {
  resize();
  if (recording->placed()) return;
  if (recording->plan().bytes != 0) {
    if (!memory_) memory_ = empty(stream_, {static_cast<std::int64_t>(bytes_)}, DType::u8);
    const std::scoped_lock lock(members_mutex_);
    if (members_.contains(recording.get())) placed_.emplace(recording.get(), recording);
  }
  recording->place(memory_);
}

void Arena::leave(const Recording* recording) noexcept {
  {
    const std::scoped_lock lock(members_mutex_);
    members_.erase(recording);
    placed_.erase(recording);
    if (const auto need = need_of_.extract(recording)) needs_.erase(need.mapped());
  }
  if (holder_ == std::this_thread::get_id()) return;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  holder_ = std::this_thread::get_id();
  resize();
  holder_ = std::thread::id{};
}

void Arena::displace_former_member(Recording& recording) {
  const std::shared_ptr<Arena> arena = of(recording.stream());
  const Visit visit(*arena);
  recording.displace();
}

// Only frees, so that the old block and the new one are never both live.
void Arena::resize() {
  std::vector<std::shared_ptr<Recording>> displaced;
  {
    const std::scoped_lock lock(members_mutex_);
    const std::uint64_t needed = needs_.empty() ? 0 : *needs_.rbegin();
    if (std::exchange(bytes_, needed) == needed) return;
    displaced = held(std::exchange(placed_, {}));
  }
  for (const auto& member : displaced) member->displace();
  memory_ = {};
}

}  // namespace tenon::detail
