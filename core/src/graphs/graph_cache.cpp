// Which graphs a GraphCache keeps, and what a call does with them.
#include <map>
#include <set>

#include "graphs/function_call.hpp"
#include "graphs/graph_state.hpp"
#include "runtime/device/device_state.hpp"
#include "runtime/submit/capture.hpp"
#include "support/by_age.hpp"
#include "support/log.hpp"

namespace tenon {
namespace detail {

class GraphCacheState : public std::enable_shared_from_this<GraphCacheState> {
 public:
  GraphCacheState(Stream stream, GraphCache::Function function)
      : stream_(std::move(stream)),
        device_(*owner_of(stream_).device),
        function_(std::move(function)) {}

  Tensors call(const Tensors& arguments, const Tensors& bound) {
    const FunctionCall call{stream_, function_, arguments, bound};
    device_.driver.require_usable();
    // Inside another capture, the function's commands become part of that graph.
    if (recorder_for(owner_of(stream_), "a GraphCache's function") == nullptr) {
      const Key key = call.signature();
      const Section section(*this);
      if (graph_limit_ > 0 && (!sealed_ || sealed_->contains(key))) return run(key, call);
      ++device_.counters.eager_runs;
    }
    return call.run_eagerly();
  }

  void prepare(const Tensors& arguments, const Tensors& bound) {
    const FunctionCall call{stream_, function_, arguments, bound};
    const Key key = call.signature();
    device_.driver.require_usable();
    const Section section(*this);
    if (sealed_) sealed_->insert(key);
    if (graph_limit_ == 0) {
      record(stream_, std::make_shared<Recorder>(), [&] { call.run_eagerly(); });
      return;
    }
    History& history = history_of(key);
    history.no_room = false;
    history.prepared = true;
    if (const auto seen = compare(key, call); !seen->repeats()) {
      const RecordedCall fresh(call, *seen);
      if (!add(key, fresh) && fresh.recording->leaks()) fresh.set_up(call, seen->functions());
    }
    with_graph(key, [&](const Entry& entry) {
      state_of(entry).make_ready();
      const Tensors results = entry.call.new_results();
      entry.call.copy_in(arguments);  // which may need kernels of its own
    });
  }

  void seal() {
    const Section section(*this);
    if (!sealed_) sealed_.emplace();
    for (const auto& [key, entry] : entries_.entries()) sealed_->insert(key);
    for (const auto& [key, history] : histories_.entries()) {
      if (history.prepared) sealed_->insert(key);
    }
  }

  void set_limits(std::optional<std::size_t> graphs, std::optional<std::uint64_t> bytes) {
    const Section section(*this);
    graph_limit_ = graphs.value_or(graph_limit_);
    byte_limit_ = bytes.value_or(byte_limit_);
    for (const auto& [key, history] : histories_.index()) history->value.misses = 0;
    while (entries_.size() > graph_limit_ || bytes_with(0, 0) > byte_limit_) evict();
  }

  std::vector<Graph> graphs() {
    const Section section(*this);
    std::vector<Graph> held;
    for (const auto& [key, entry] : entries_.entries()) held.push_back(entry.graph);
    return held;
  }

  std::uint64_t byte_count() {
    const Section section(*this);
    return bytes_with(0, 0);
  }

 private:
  using Key = std::vector<std::int64_t>;

  // What is known of a signature, with or without a graph.
  struct History {
    // Calls that found no graph to repeat, less those that did. The more there are, the more seldom
    // a graph is made, since it may well go unused.
    std::uint64_t misses = 0;
    bool prepared = false;
    bool no_room = false;
    std::int64_t room_then = 0;
  };

  struct Entry {
    RecordedCall call;
    Graph graph;
    std::unique_ptr<Watch> watch;  // it ends first
    std::uint64_t own_bytes;       // of the arguments and results
  };

  // The cache's lock, held through a call, whose inputs and outputs are the entry's. As it ends, it
  // evicts the graphs whose tensors were dropped meanwhile.
  class Section {
   public:
    explicit Section(GraphCacheState& cache) : cache_(cache) {
      if (cache.holder_ == std::this_thread::get_id()) {
        fail(ErrorCode::invalid_state, "a GraphCache cannot be used from inside its own function");
      }
      cache.mutex_.lock();
      cache.holder_ = std::this_thread::get_id();
    }
    Section(const Section&) = delete;
    Section& operator=(const Section&) = delete;
    ~Section() {
      cache_.holder_ = std::thread::id{};
      cache_.mutex_.unlock();
      cache_.evict_orphans();
    }

   private:
    GraphCacheState& cache_;
  };

  static GraphState& state_of(const Entry& entry) { return Access::state(entry.graph, "Graph"); }

  std::shared_ptr<Comparison> compare(const Key& key, const FunctionCall& call) {
    const Entry* const known = entries_.use(key);
    return call.compare_with(known != nullptr ? known->call.recording : nullptr);
  }

  Tensors run(const Key& key, const FunctionCall& call) {
    History& history = history_of(key);
    const std::shared_ptr<Comparison> seen = compare(key, call);
    std::optional<RecordedCall> fresh;
    bool has_graph = seen->repeats();
    if (has_graph) {
      if (history.misses != 0) --history.misses;
    } else {
      fresh.emplace(call, *seen);
      if (is_time_to_try(++history.misses) || (history.no_room && room() > history.room_then)) {
        has_graph = add(key, *fresh);
      } else if (!seen->difference().empty()) {
        explain_once(
            concat("keeps changing what it queues, so most calls run without a graph: ",
                   seen->difference(),
                   ". Pass what changes as a tensor, among the arguments or the bound ones"));
      }
    }

    Tensors results;
    const auto replay = [&](const Entry& entry) {
      entry.call.check(call.arguments);
      state_of(entry).make_ready();
      Tensors made = entry.call.new_results();
      entry.call.copy_in(call.arguments);
      state_of(entry).replay(seen->functions(), begun_);
      entry.call.copy_out(made);
      results = std::move(made);
    };
    if (has_graph && with_graph(key, replay)) return results;
    if (!fresh) fresh.emplace(call, *seen);
    fresh->check(call.arguments);
    for (;;) {
      try {
        begun_ = false;
        return fresh->run_once(call.arguments, seen->functions(), begun_);
      } catch (const Error& error) {
        if (error.code() != ErrorCode::out_of_memory || begun_) throw;
        const std::size_t held = entries_.size();
        make_room(key);
        if (entries_.size() == held) throw;
      }
    }
  }

  void explain_once(std::string_view text) {
    if (std::exchange(has_explained_, true)) return;
    log(LogLevel::warning,
        concat("the function of a GraphCache on stream '", stream_.name(), "' ", text));
  }

  // Makes the recording the signature's graph, if it can be one and there is room.
  bool add(const Key& key, const RecordedCall& fresh) {
    Recording& recording = *fresh.recording;
    auto watch = std::make_unique<Watch>(
        fresh.targets(), [cache = weak_from_this(), key = std::make_shared<const Key>(key)] {
          if (const auto alive = cache.lock()) alive->note_orphan(*key);
        });
    History& history = history_of(key);
    if (recording.leaks() || watch->has_orphan()) {
      // The first call may do so, to set itself up.
      if (history.misses > 1) {
        explain_once(
            "keeps a tensor that it makes, or drops one that it uses, so it runs without a graph. "
            "Return such a tensor, or write into one in place");
      }
      return false;
    }
    if (entries_.index().contains(key)) remove(key);
    history.room_then = room();
    const std::uint64_t own_bytes = recording.output_bytes();
    const std::uint64_t scratch = recording.plan().bytes;
    if (own_bytes + scratch > byte_limit_ || !can_allocate(device_.driver.info, scratch)) {
      return false;
    }
    while (entries_.size() >= graph_limit_ || bytes_with(own_bytes, scratch) > byte_limit_) evict();
    Graph graph;
    while (!graph) {
      try {
        graph = Access::make<Graph>(std::make_shared<GraphState>(fresh.recording));
      } catch (const Error& error) {
        Arena::displace_former_member(recording);
        if (error.code() != ErrorCode::out_of_memory) throw;
        if (!make_room(key)) return false;
      }
    }
    entries_.add(key, {fresh, std::move(graph), std::move(watch), own_bytes});
    own_bytes_ += own_bytes;
    scratch_sizes_.insert(scratch);
    return true;
  }

  // Calls `use` with the signature's entry, making room for it. Returns false if it has none, or
  // has had to give it up.
  template <typename Use>
  bool with_graph(const Key& key, const Use& use) {
    while (const Entry* const entry = entries_.use(key)) {
      try {
        begun_ = false;
        use(*entry);
        if (History& history = history_of(key); std::exchange(history.no_room, false))
          history.misses = 0;
        return true;
      } catch (const Error& error) {
        if (error.code() != ErrorCode::out_of_memory || begun_) throw;
        make_room(key);
      }
    }
    return false;
  }

  // Evicts another signature's graph, or else gives this one's up. One that has not fitted before
  // evicts none, since it would only empty the cache again and again.
  bool make_room(const Key& key) {
    History& history = history_of(key);
    const bool has_graph = entries_.use(key) != nullptr;
    if (!history.no_room && entries_.size() > (has_graph ? 1 : 0)) {
      evict();
      return true;
    }
    if (has_graph) evict(key);
    if (!std::exchange(history.no_room, true)) history.misses = 0;
    return false;
  }

  // It grows when the program frees memory or raises the limit.
  std::int64_t room() const {
    const Device device = stream_.device();
    const std::uint64_t limit = device.memory_limit();
    return static_cast<std::int64_t>((limit != 0 ? limit : device.memory_bytes()) -
                                     device.statistic(Statistic::live_bytes));
  }

  // What the cache would hold with one more graph.
  std::uint64_t bytes_with(std::uint64_t own_bytes, std::uint64_t scratch) const {
    return own_bytes_ + own_bytes +
           std::max(scratch, scratch_sizes_.empty() ? 0 : *scratch_sizes_.rbegin());
  }

  History& history_of(const Key& key) {
    constexpr std::size_t most_without_graph = 1024;
    if (History* const history = histories_.use(key)) return *history;
    if (histories_.size() >= entries_.size() + most_without_graph) {
      const Key oldest = histories_.oldest().key;
      histories_.remove(oldest);
      if (entries_.index().contains(oldest)) remove(oldest);
    }
    return histories_.add(key, {});
  }

  void remove(const Key& key) {
    const Entry entry = entries_.remove(key);
    own_bytes_ -= entry.own_bytes;
    scratch_sizes_.erase(scratch_sizes_.find(entry.graph.scratch_bytes()));
  }

  void evict(const Key& key) {
    remove(key);
    ++device_.counters.graph_evictions;
  }
  // The least recently used. That it has to go says nothing against making it again.
  void evict() {
    const Key key = entries_.oldest().key;
    histories_.index().at(key)->value.misses = 0;
    evict(key);
  }

  void note_orphan(const Key& key) {
    if (device_.driver.abandoned()) return;
    {
      const std::scoped_lock lock(orphans_mutex_);
      orphans_.push_back(key);
      has_orphans_ = true;
    }
    evict_orphans();
  }

  // Never blocks: if a call is under way, it comes here as it ends.
  void evict_orphans() noexcept {
    while (has_orphans_ && holder_ != std::this_thread::get_id() && mutex_.try_lock()) {
      holder_ = std::this_thread::get_id();
      std::unique_lock lock(orphans_mutex_);
      const std::vector<Key> keys = std::exchange(orphans_, {});
      has_orphans_ = false;
      lock.unlock();
      for (const Key& key : keys) {
        const auto found = entries_.index().find(key);
        if (found != entries_.index().end() && found->second->value.watch->has_orphan()) evict(key);
      }
      holder_ = std::thread::id{};
      mutex_.unlock();
    }
  }

  const Stream stream_;
  DeviceState& device_;
  const GraphCache::Function function_;

  std::mutex orphans_mutex_;
  std::vector<Key> orphans_;  // signatures whose graphs may hold a dropped tensor
  std::atomic<bool> has_orphans_ = false;

  std::mutex mutex_;  // guards the rest
  std::atomic<std::thread::id> holder_;
  ByAge<Key, History, std::map> histories_;
  ByAge<Key, Entry, std::map> entries_;
  std::uint64_t own_bytes_ = 0;
  std::multiset<std::uint64_t> scratch_sizes_;
  std::size_t graph_limit_ = 64;
  std::uint64_t byte_limit_ = UINT64_MAX;
  std::optional<std::set<Key>> sealed_;  // the only signatures that get a graph
  bool begun_ = false;                   // the present replay has queued something
  bool has_explained_ = false;
};

}  // namespace detail

using detail::Access;

GraphCache::GraphCache(const Stream& stream, Function function) {
  if (!function) detail::refuse("a GraphCache needs a function");
  state_ = std::make_shared<detail::GraphCacheState>(stream, std::move(function));
}

std::vector<Tensor> GraphCache::operator()(const std::vector<Tensor>& arguments,
                                           const std::vector<Tensor>& bound) const {
  return Access::state(*this, "GraphCache").call(arguments, bound);
}

void GraphCache::prepare(const std::vector<Tensor>& arguments,
                         const std::vector<Tensor>& bound) const {
  Access::state(*this, "GraphCache").prepare(arguments, bound);
}

void GraphCache::seal() const { Access::state(*this, "GraphCache").seal(); }

void GraphCache::set_graph_limit(std::size_t count) const {
  Access::state(*this, "GraphCache").set_limits(count, {});
}

void GraphCache::set_byte_limit(std::uint64_t bytes) const {
  Access::state(*this, "GraphCache").set_limits({}, bytes);
}

std::vector<Graph> GraphCache::graphs() const {
  return Access::state(*this, "GraphCache").graphs();
}

std::uint64_t GraphCache::byte_count() const {
  return Access::state(*this, "GraphCache").byte_count();
}

}  // namespace tenon
