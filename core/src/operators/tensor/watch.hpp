// Noticing that the program has replaced or dropped a tensor that a cached graph uses.
#pragma once

#include <atomic>
#include <functional>
#include <vector>

#include "operators/tensor/tensor_state.hpp"

namespace tenon::detail {

class Watch {
 public:
  struct Target {
    Storage* storage;
    std::uint32_t references;  // that the watcher holds, for longer than the Watch lives
    bool replaceable;          // the function finds it through a variable of the program's
  };

  // `on_dropped` is called when only watchers hold one of the targets. That may be on any thread,
  // under no lock of the core's, and just after the Watch has ended.
  Watch(std::vector<Target> targets, std::function<void()> on_dropped);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  // How often a handle to a replaceable target has been assigned to, moved from or destroyed. Only
  // handles that are older than the Watch count, which leaves out passing copies.
  std::uint64_t changes() const noexcept { return changes_; }
  // Has all the handles that exist now count.
  void renew();
  // Whether only watchers hold one of the targets.
  bool has_orphan() const;

  // For a Tensor whose storage is watched.
  static void note_change(Storage& storage) noexcept;
  static void drop_reference(Storage& storage) noexcept;

 private:
  const std::vector<Target> targets_;
  const std::function<void()> on_dropped_;
  std::atomic<std::uint64_t> changes_ = 0;
};

}  // namespace tenon::detail
