#include "operators/tensor/room.hpp"

#include <algorithm>

#include "runtime/device/device_state.hpp"
#include "runtime/stream/host_access.hpp"

namespace tenon::detail {
namespace {

thread_local Room* lender = nullptr;

}  // namespace

class Room::Lending {
 public:
  explicit Lending(Room* room) : before_(std::exchange(lender, room)) { ++lenders_; }
  Lending(const Lending&) = delete;
  Lending& operator=(const Lending&) = delete;
  ~Lending() {
    --lenders_;
    lender = before_;
  }

 private:
  Room* before_;
};

struct Room::Request {
  // Of the unused blocks of the right kind, the smallest that fits, or else the largest, or null.
  Tensor* best_of(std::vector<Tensor>& blocks) const {
    Tensor* best = nullptr;
    for (Tensor& block : blocks) {
      const TensorState& state = state_of(block);
      if (state.storage->device != &device || state.storage->pinned != pinned ||
          state.references.load() != 1) {
        continue;
      }
      const bool smaller = best != nullptr && block.byte_count() < best->byte_count();
      if (best == nullptr || (fits(best) ? fits(&block) && smaller : !smaller)) best = &block;
    }
    return best;
  }

  bool fits(const Tensor* block) const { return block != nullptr && block->byte_count() >= bytes; }

  DeviceState& device;
  bool pinned;
  std::uint64_t bytes;
  const std::function<Tensor()>& allocate;
};

Room::Room(const std::function<void()>& rehearsal) {
  lend_to(rehearsal);
  rehearsing_ = false;
}

void Room::keep(const Tensor& tensor) {
  const Storage* const backing = state_of(state_of(tensor).storage->foreign->backing).storage;
  const auto block = std::ranges::find(lender->held_, backing,
                                       [](const Tensor& each) { return state_of(each).storage; });
  lender->kept_.push_back(*block);
  lender->held_.erase(block);
}

void Room::lend_to(const std::function<void()>& work) {
  const Lending lending(this);
  work();
}

Tensor Room::borrow(DeviceState& device, bool pinned, std::uint64_t bytes,
                    const std::function<Tensor()>& allocate) {
  Room* const room = lender;
  if (room == nullptr) return {};
  const Lending paused(nullptr);
  const Request request{device, pinned, bytes, allocate};
  return room->rehearsing_ ? room->hold(request) : room->lend(request);
}

Tensor Room::hold(const Request& request) {
  Tensor* const best = request.best_of(held_);
  if (request.fits(best)) return *best;
  if (best != nullptr)
    held_.erase(held_.begin() + (best - held_.data()));  // the new one does its work
  return held_.emplace_back(request.allocate());
}

// The host writes pinned memory first, so a block that a copy still uses would cost a wait. One
// that is far too large may be kept from the work that needs it. Both are the last resort.
Tensor Room::lend(const Request& request) {
  Tensor* best = request.best_of(held_);
  if (request.fits(best)) {
    if (!request.pinned) return *best;
    const Storage& storage = *state_of(*best).storage;
    const Lock lock = request.device.lock();
    if (storage.bytes / 2 <= request.bytes &&
        !request.device.timeline.first_pending(*storage.stamps)) {
      return *best;
    }
  }
  try {
    return request.allocate();
  } catch (const Error& error) {
    if (Tensor* const kept = request.best_of(kept_);
        request.fits(kept) && (!request.fits(best) || kept->byte_count() < best->byte_count())) {
      best = kept;
    }
    if (error.code() != ErrorCode::out_of_memory || !request.fits(best)) throw;
  }
  wait_for_access(*state_of(*best).storage, true, hooks::WaitCause::staging);
  return *best;
}

}  // namespace tenon::detail
