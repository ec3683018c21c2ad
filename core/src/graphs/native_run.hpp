// A run of commands as one graph of the plugin's.
#pragma once

#include <list>
#include <memory>
#include <set>
#include <span>
#include <vector>

#include "runtime/stream/capture.hpp"
#include "runtime/stream/enqueue.hpp"

namespace tenon::detail {

// Whether the plugin's graph table can be given the command. Copies of pinned memory are left out,
// so that the host waits for the copy alone, and learns of bad data as after an eager one.
bool is_native(const Command& command);

class NativeRun {
 public:
  // The storages of `commands` are bound, and stay so while the result exists. `local` are those
  // that no other command needs. `arena` holds all that are in `temporaries`. Gives null if the
  // plugin declines, with `no_room` set if it lacks room rather than the means.
  static std::unique_ptr<NativeRun> build(const Stream& stream, std::span<const Command> commands,
                                          const std::set<const Storage*>& temporaries,
                                          const std::set<const Storage*>& local,
                                          const Tensor& arena, bool& no_room);
  NativeRun(const NativeRun&) = delete;
  NativeRun& operator=(const NativeRun&) = delete;
  // Never blocks: the plugin's graph is released once its last launch has finished.
  ~NativeRun();

  // Queues it as one command, ordered over all that it reads and writes.
  void launch();

 private:
  explicit NativeRun(const StreamOwner& owner) : device_(*owner.device), stream_(owner.state) {}

  void list_uses(std::span<const Command> commands, const std::set<const Storage*>& temporaries);

  DeviceState& device_;
  StreamState& stream_;
  Tensor arena_;
  std::vector<Use> uses_;
  std::set<std::string_view> data_checkers_;
  hooks::Name trace_name_{}, trace_nodes_{};
  tenon_graph* handle_ = nullptr;
  std::list<std::function<void()>>::iterator on_close_;
  Tick last_launch_ = 0;
};

}  // namespace tenon::detail
