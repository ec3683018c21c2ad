// Graphs, and the arena that those of one stream share.
#include <atomic>
#include <map>
#include <thread>

#include "graphs/graph_state.hpp"
#include "runtime/stream/host_wait.hpp"

namespace tenon {
namespace detail {

// A stream runs one graph at a time, so one block, as large as the largest needs, serves them all.
class Arena {
 public:
  // Holding it keeps other threads' replays from coming between the parts of this one.
  class Turn {
   public:
    explicit Turn(Arena& arena) : arena_(arena) {
      if (arena.holder_ == std::this_thread::get_id()) {
        fail(ErrorCode::invalid_state, "a graph of stream '", arena.stream_.name(),
             "' cannot be used from inside a replay on that stream");
      }
      lock_ = Lock(arena.mutex_);
      arena.holder_ = std::this_thread::get_id();
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { arena_.holder_ = std::thread::id{}; }

   private:
    Arena& arena_;
    Lock lock_;
  };

  explicit Arena(Stream stream) : stream_(std::move(stream)) {}

  static std::shared_ptr<Arena> of(const Stream& stream) {
    struct Registry {
      std::mutex mutex;
      std::map<const StreamOwner*, std::weak_ptr<Arena>> arenas;
    };
    static Registry& registry = *new Registry;  // graphs held in globals outlive statics
    const Lock lock(registry.mutex);
    std::erase_if(registry.arenas, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<Arena>& entry = registry.arenas[&owner_of(stream)];
    std::shared_ptr<Arena> arena = entry.lock();
    if (!arena) entry = arena = std::make_shared<Arena>(stream);
    return arena;
  }

  // The next three are called during a Turn.

  void join(const std::shared_ptr<Recording>& recording) {
    members_.push_back(recording);
    changed_ = true;
  }

  void place(Recording& recording) {
    if (changed_.exchange(false)) resize();
    if (recording.placed()) return;
    if (!memory_ && recording.plan().bytes != 0) {
      memory_ = empty(stream_, {static_cast<std::int64_t>(bytes_)}, DType::u8);
    }
    recording.place(memory_);
  }

  // So that no replay after warm-up has to build anything.
  void place_all() {
    for (const auto& member : members()) place(*member);
  }

  // After a graph has gone. Never blocks, since graphs may be dropped in callbacks and in users'
  // kernels: if a replay is under way, the arena shrinks before the next one.
  void shrink() noexcept {
    changed_ = true;
    if (holder_ == std::this_thread::get_id()) return;
    const Lock lock(mutex_, std::try_to_lock);
    if (!lock) return;
    holder_ = std::this_thread::get_id();
    if (changed_.exchange(false)) resize();
    holder_ = std::thread::id{};
  }

 private:
  std::vector<std::shared_ptr<Recording>> members() {
    std::erase_if(members_, [](const auto& member) { return member.expired(); });
    std::vector<std::shared_ptr<Recording>> held;
    for (const auto& member : members_) {
      if (auto recording = member.lock()) held.push_back(std::move(recording));
    }
    return held;
  }

  // Only frees, so that the old block and the new one are never both live.
  void resize() {
    const auto held = members();
    std::uint64_t needed = 0;
    for (const auto& member : held) needed = std::max(needed, member->plan().bytes);
    if (needed == bytes_) return;
    for (const auto& member : held) {
      if (member->plan().bytes != 0) member->displace();
    }
    memory_ = {};
    bytes_ = needed;
  }

  const Stream stream_;
  std::mutex mutex_;
  std::atomic<std::thread::id> holder_;
  std::atomic<bool> changed_ = false;
  std::vector<std::weak_ptr<Recording>> members_;
  std::uint64_t bytes_ = 0;
  Tensor memory_;  // `bytes_` long, or not yet allocated
};

GraphState::GraphState(std::unique_ptr<Recording> recording)
    : arena_(Arena::of(recording->stream())), recording_(std::move(recording)) {
  try {
    recording_->allocate_outputs();
    const Arena::Turn turn(*arena_);
    arena_->join(recording_);
    arena_->place_all();
  } catch (...) {
    leave_arena();
    throw;
  }
}

GraphState::~GraphState() { leave_arena(); }

void GraphState::leave_arena() noexcept {
  const bool abandoned = owner_of(recording_->stream()).device->driver.abandoned();
  recording_.reset();
  if (!abandoned) arena_->shrink();
}

void GraphState::make_ready() {
  const Arena::Turn turn(*arena_);
  arena_->place(*recording_);
}

void GraphState::replay() {
  refuse_in_capture(recording_->stream(), "Graph::replay");
  const Arena::Turn turn(*arena_);
  arena_->place(*recording_);
  recording_->run();
}

}  // namespace detail

using detail::Access;

void Graph::replay() const { Access::state(*this, "Graph").replay(); }

std::uint64_t Graph::scratch_bytes() const {
  return Access::state(*this, "Graph").recording().plan().bytes;
}

std::uint64_t Graph::live_scratch_bytes() const {
  return Access::state(*this, "Graph").recording().plan().live_bytes;
}

Graph capture(const Stream& stream, const std::function<void()>& body) {
  if (!body) detail::refuse("capture needs a function");
  return Access::make<Graph>(
      std::make_shared<detail::GraphState>(std::make_unique<detail::Recording>(stream, body)));
}

}  // namespace tenon
