// An open VkDevice and its queues.
#pragma once

#include <atomic>
#include <deque>
#include <list>
#include <memory>
#include <mutex>

#include "adapter.hpp"

namespace tenon::vulkan {

template <typename Handle>
using Destroy = void (*)(VkDevice, Handle, const VkAllocationCallbacks*);

template <typename Handle>
struct Destroyer {
  VkDevice device;
  Destroy<Handle> destroy;
  void operator()(Handle handle) const { destroy(device, handle, nullptr); }
};

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Handle>>;

struct Queue {
  VkQueue handle;
  std::uint32_t family;
  std::mutex mutex;  // around each submission
};

struct Semaphore {
  Owned<VkSemaphore> handle;
  std::uint64_t value = 0;
};

// Any thread may use it.
class Context {
 public:
  explicit Context(const Adapter& chosen);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  // As vulkan::check, and a lost device stays lost.
  void check(VkResult result, const char* call) {
    if (result == VK_ERROR_DEVICE_LOST) lost_ = true;
    vulkan::check(result, call);
  }
  // For a failure after which commands that were accepted will never run.
  [[noreturn]] void lose(const hal::Failure& cause);
  void require_not_lost() const {
    if (lost_.load(std::memory_order_relaxed))
      throw hal::Failure(TENON_DEVICE_LOST, "the device is lost");
  }

  template <typename Info, typename Handle>
  Owned<Handle> make(VkResult (*create)(VkDevice, const Info*, const VkAllocationCallbacks*,
                                        Handle*),
                     Destroy<Handle> destroy, const std::type_identity_t<Info>& info,
                     const char* call) {
    Handle made = VK_NULL_HANDLE;
    check(create(device, &info, nullptr, &made), call);
    return {made, {device, destroy}};
  }

  // Timeline semaphores are reused, and last as long as the device: Mesa still touches one just
  // after a submission that waited for it has finished. Each list has one, so giving cannot fail.
  std::list<Semaphore> take_semaphore();
  void give_back(std::list<Semaphore>& semaphore) noexcept;

  // Each call gives the next, in turn.
  Queue& compute_queue() { return queues_[next_queue_++ % adapter.compute_queues]; }
  // Null if the device has none.
  Queue* transfer_queue() { return adapter.transfer_family ? &queues_.back() : nullptr; }

  const Adapter& adapter;
  VkDevice device;
  const Functions vk;

 private:
  std::deque<Queue> queues_;
  std::mutex semaphores_mutex_;
  std::list<Semaphore> spare_semaphores_;
  std::atomic<std::uint32_t> next_queue_ = 0;
  std::atomic<bool> lost_ = false;
};

}  // namespace tenon::vulkan
