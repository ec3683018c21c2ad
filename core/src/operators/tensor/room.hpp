// Memory that is held for work to come, so that no other thread can take it in between.
#pragma once

#include <atomic>
#include <functional>
#include <vector>

#include "operators/tensor/tensor_state.hpp"

namespace tenon::detail {

// It belongs to the thread that made it.
class Room {
 public:
  // Calls `rehearsal`, and holds memory enough for the tensors that it has at any one time, on any
  // device and pinned. They have no capture.
  explicit Room(const std::function<void()>& rehearsal);
  Room(const Room&) = delete;
  Room& operator=(const Room&) = delete;
  ~Room() = default;

  // For a rehearsal: this pinned tensor will outlast the work that makes it.
  static void keep(const Tensor& tensor);

  // Calls `work`, whose new tensors get the memory that is held.
  void lend_to(const std::function<void()>& work);

  // For whoever makes a tensor. False only if no thread is rehearsing or borrowing.
  static bool any() noexcept { return lenders_.load(std::memory_order_relaxed) != 0; }
  // Bytes to `bind` a new tensor to, which may come from `allocate`; or an empty handle, if this
  // thread is to allocate as usual.
  static Tensor borrow(DeviceState& device, bool pinned, std::uint64_t bytes,
                       const std::function<Tensor()>& allocate);

 private:
  class Lending;
  struct Request;

  Tensor hold(const Request& request);
  Tensor lend(const Request& request);

  static inline std::atomic<int> lenders_{0};
  bool rehearsing_ = true;
  std::vector<Tensor> held_;  // each is in use while it has another handle
  std::vector<Tensor> kept_;
};

}  // namespace tenon::detail
