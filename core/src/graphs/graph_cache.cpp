#include <algorithm>
#include <list>
#include <numeric>
#include <set>

#include "graphs/graph_state.hpp"
#include "tenon/transfer.hpp"

namespace tenon {
namespace detail {
namespace {

using Tensors = std::vector<Tensor>;
using Key = std::vector<std::int64_t>;

constexpr std::size_t most_oversized_keys = 1024;

void add_to_key(Key& key, const Tensor& handle, bool by_identity) {
  if (!handle) return key.push_back(0);
  const TensorState& tensor = state_of(handle);
  key.insert(key.end(), {static_cast<std::int64_t>(tensor.dtype), std::ssize(tensor.shape)});
  key.insert(key.end(), tensor.shape.begin(), tensor.shape.end());
  key.insert(key.end(), tensor.strides.begin(), tensor.strides.end());
  if (!by_identity) return;
  key.insert(key.end(), {reinterpret_cast<std::intptr_t>(tensor.storage),
                         static_cast<std::int64_t>(tensor.offset)});
}

Key key_of(const Tensors& arguments, const Tensors& bound) {
  Key key{std::ssize(arguments)};
  for (const Tensor& tensor : arguments) add_to_key(key, tensor, false);
  for (const Tensor& tensor : bound) add_to_key(key, tensor, true);
  return key;
}

// Dense device memory with the argument's order of axes, so that a transposed one stays so.
Tensor place_for(const Stream& stream, const Tensor& argument) {
  const TensorState& like = state_of(argument);
  Tensor memory = empty(stream, like.shape, like.dtype);
  if (argument.is_contiguous() || like.repeats()) return memory;
  std::vector<std::size_t> axes(like.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::sort(axes, {}, [&](std::size_t axis) { return like.strides[axis]; });
  Shape strides = like.strides;
  std::int64_t stride = 1;
  for (const std::size_t axis : axes) {
    strides[axis] = stride;
    stride *= like.shape[axis];
  }
  return make_view(state_of(memory), like.dtype, like.shape, strides, 0);
}

// What the function is given.
Tensors inputs_for(const Stream& stream, const Tensors& arguments, const Tensors& bound) {
  Tensors inputs;
  for (const Tensor& tensor : arguments)
    inputs.push_back(tensor ? place_for(stream, tensor) : tensor);
  inputs.insert(inputs.end(), bound.begin(), bound.end());
  return inputs;
}

void copy_each(const Stream& stream, const Tensors& sources, const Tensors& targets) {
  for (std::size_t i = 0; i < sources.size(); ++i) {
    if (sources[i]) copy(stream, sources[i], targets[i]);
  }
}

}  // namespace

class GraphCacheState {
 public:
  GraphCacheState(Stream stream, GraphCache::Function function)
      : stream_(std::move(stream)),
        device_(*owner_of(stream_).device),
        function_(std::move(function)) {}

  Tensors call(const Tensors& arguments, const Tensors& bound) {
    // Inside another capture, the function's commands become part of that graph.
    if (recorder_of(stream_) == nullptr) {
      const Key key = key_of(arguments, bound);
      const Lock lock(mutex_);
      Tensors results;
      const bool allowed = !sealed_ || sealed_->contains(key);
      if (const Entry* entry = allowed ? obtain(key, arguments, bound, results) : nullptr) {
        replay(*entry);
        copy_each(stream_, entry->outputs, results);
        return results;
      }
      device_.count(&Counters::eager_runs);
    }
    return run_eagerly(arguments, bound);
  }

  void prepare(const Tensors& arguments, const Tensors& bound) {
    const Key key = key_of(arguments, bound);
    device_.driver.require_usable();
    const Lock lock(mutex_);
    if (sealed_) sealed_->insert(key);
    oversized_.erase(key);
    Tensors results;
    if (obtain(key, arguments, bound, results) == nullptr) {
      const Recording compiled(stream_, [&] { run_eagerly(arguments, bound); });
    }
  }

  void seal() {
    const Lock lock(mutex_);
    if (!sealed_) sealed_.emplace();
    for (const Entry& entry : entries_) sealed_->insert(entry.key);
  }

  void set_limits(std::optional<std::size_t> graphs, std::optional<std::uint64_t> bytes) {
    const Lock lock(mutex_);
    graph_limit_ = graphs.value_or(graph_limit_);
    byte_limit_ = bytes.value_or(byte_limit_);
    oversized_.clear();
    while (entries_.size() > graph_limit_ || bytes_with(0, 0) > byte_limit_) evict();
  }

  std::vector<Graph> graphs() {
    const Lock lock(mutex_);
    std::vector<Graph> held;
    for (const Entry& entry : entries_) held.push_back(entry.graph);
    return held;
  }

  std::uint64_t byte_count() {
    const Lock lock(mutex_);
    return bytes_with(0, 0);
  }

 private:
  struct Entry {
    Key key;
    Tensors inputs;
    Tensors outputs;
    std::uint64_t own_bytes = 0;  // of the arguments and outputs
    Graph graph;
  };

  // With the copies of a replay, so that the function sees the same either way.
  Tensors run_eagerly(const Tensors& arguments, const Tensors& bound) const {
    const Tensors inputs = inputs_for(stream_, arguments, bound);
    copy_each(stream_, arguments, inputs);
    Tensors results = function_(inputs);
    for (Tensor& result : results) {
      if (result) result = clone(stream_, result);
    }
    return results;
  }

  // A host step may need memory in the middle of a graph, when it is too late to start again.
  void replay(const Entry& newest) {
    try {
      newest.graph.replay();
    } catch (const Error& error) {
      while (error.code() == ErrorCode::out_of_memory && entries_.size() > 1) evict();
      throw;
    }
  }

  // The entry, with the arguments copied in, and tensors for its results; or null if there is no
  // room for it.
  const Entry* obtain(const Key& key, const Tensors& arguments, const Tensors& bound,
                      Tensors& results) {
    while (graph_limit_ > 0 && !oversized_.contains(key)) {
      try {
        const auto found = std::ranges::find(entries_, key, &Entry::key);
        if (found != entries_.end()) {
          entries_.splice(entries_.begin(), entries_, found);
        } else if (!add(key, arguments, bound)) {
          note_oversized(key);
          break;
        }
        const Entry& entry = entries_.front();
        Access::state(entry.graph, "Graph").make_ready();
        for (const Tensor& output : entry.outputs) {
          results.push_back(output ? empty(stream_, output.shape(), output.dtype()) : output);
        }
        copy_each(stream_, arguments, entry.inputs);
        return &entry;
      } catch (const Error& error) {
        if (error.code() != ErrorCode::out_of_memory) throw;
        results.clear();
        // With every other graph gone, trying again would only empty the cache at each call.
        if (entries_.empty() || entries_.back().key == key) note_oversized(key);
        if (!entries_.empty()) evict();
      }
    }
    return nullptr;
  }

  // Returns false if the graph alone would pass the byte limit, or the device's largest allocation.
  bool add(const Key& key, const Tensors& arguments, const Tensors& bound) {
    Entry entry{.key = key, .inputs = inputs_for(stream_, arguments, bound)};
    auto recording = std::make_unique<Recording>(stream_, [&] {
      entry.outputs = function_(entry.inputs);
      for (Tensor& output : entry.outputs) {
        if (output) output = contiguous(stream_, output);
      }
    });
    entry.own_bytes = recording->output_bytes();
    for (const Tensor& tensor : arguments) entry.own_bytes += tensor ? tensor.byte_count() : 0;
    const std::uint64_t scratch = recording->plan().bytes;
    if (entry.own_bytes + scratch > byte_limit_ || !device_can_allocate(scratch)) return false;
    while (entries_.size() >= graph_limit_ || bytes_with(entry.own_bytes, scratch) > byte_limit_) {
      evict();
    }
    entry.graph = Access::make<Graph>(std::make_shared<GraphState>(std::move(recording)));
    entries_.push_front(std::move(entry));
    return true;
  }

  bool device_can_allocate(std::uint64_t bytes) const {
    const tenon_device_info& info = device_.driver.info;
    return info.max_allocation_bytes == 0 || bytes + info.tail_padding <= info.max_allocation_bytes;
  }

  void note_oversized(const Key& key) {
    if (oversized_.size() == most_oversized_keys) oversized_.clear();
    oversized_.insert(key);
  }

  // What the cache would hold with one more graph.
  std::uint64_t bytes_with(std::uint64_t own_bytes, std::uint64_t scratch) const {
    for (const Entry& entry : entries_) {
      own_bytes += entry.own_bytes;
      scratch = std::max(scratch, entry.graph.scratch_bytes());
    }
    return own_bytes + scratch;
  }

  void evict() {
    entries_.pop_back();
    device_.count(&Counters::graph_evictions);
  }

  const Stream stream_;
  DeviceState& device_;
  const GraphCache::Function function_;

  std::mutex mutex_;          // held through a call, whose inputs and outputs are the entry's
  std::list<Entry> entries_;  // most recently used first
  std::size_t graph_limit_ = 64;
  std::uint64_t byte_limit_ = UINT64_MAX;
  std::optional<std::set<Key>> sealed_;  // the only signatures that get a graph
  std::set<Key> oversized_;              // not worth capturing again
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
