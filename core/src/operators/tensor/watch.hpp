// Noticing that the program has dropped a tensor that a cached graph uses.
#pragma once

#include <functional>
#include <vector>

#include "operators/tensor/tensor_state.hpp"

namespace tenon::detail {

class Watch {
 public:
  struct Target {
    Storage* storage;
    std::uint32_t references;  // that the watcher holds, for longer than the Watch lives
  };

  // `on_dropped` is called when only watchers hold one of the targets. That may be on any thread,
  // under no lock of the core's, and just after the Watch has ended.
  Watch(std::vector<Target> targets, std::function<void()> on_dropped);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  // Whether only watchers hold one of the targets.
  bool has_orphan() const;

  // For a Tensor whose storage is watched.
  static void drop_reference(Storage& storage) noexcept;

 private:
  void leave_table() const noexcept;

  const std::vector<Target> targets_;
  const std::function<void()> on_dropped_;
};

}  // namespace tenon::detail
