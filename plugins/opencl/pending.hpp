// Things that wait for commands of several queues to end.
#pragma once

#include <deque>
#include <map>

#include "driver.hpp"

namespace tenon::opencl {

// A queue's commands end in order, so only its oldest item is asked. `Item` has a member function
// `last_event`. Calls must not overlap.
template <typename Item>
class Pending {
 public:
  std::size_t size() const { return size_; }

  void add(cl_command_queue queue, Item item) {
    queues_.try_emplace(queue).first->second.push_back(std::move(item));
    ++size_;
  }

  // Passes each item whose event has completed or failed to `take`, and forgets it.
  template <typename Take>
  void take_ended(const Take& take) {
    for (auto& [queue, items] : queues_) {
      while (!items.empty() && state_of(items.front().last_event()) <= CL_COMPLETE) {
        take(std::move(items.front()));
        items.pop_front();
        --size_;
      }
    }
    std::erase_if(queues_, [](const auto& entry) { return entry.second.empty(); });
  }

 private:
  std::map<cl_command_queue, std::deque<Item>> queues_;
  std::size_t size_ = 0;
};

}  // namespace tenon::opencl
