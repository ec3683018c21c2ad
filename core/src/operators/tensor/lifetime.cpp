// Making and dropping tensors.
#include "operators/tensor/lifetime.hpp"

#include "runtime/device/device_state.hpp"
#include "runtime/stream/callbacks.hpp"
#include "tenon/native.hpp"

namespace tenon {
namespace detail {
namespace {

// Under the device's mutex. The storage gets its memory, if any, from `block`.
Storage& new_storage(DeviceState& device, const Shape& shape, DType dtype, std::uint64_t bytes,
                     bool pinned, Block* block) {
  Storage& storage = *device.storages.take();
  if (device.storage_count++ == 0) device.self = device.shared_from_this();
  storage.device = &device;
  storage.references.store(1, std::memory_order_relaxed);
  storage.pinned = pinned;
  storage.adopted = false;
  storage.bytes = bytes;
  storage.block = block;
  if (block != nullptr) {
    const Driver::Allocation& memory = block->slab->memory;
    storage.likely_before = block->before;
    storage.likely_after = block->after;
    storage.stamps = &block->stamps;
    storage.buffer = memory.buffer;
    storage.offset = block->offset;
    storage.address = memory.address == nullptr ? nullptr : memory.address + block->offset;
  } else {
    storage.stamps = nullptr;
    storage.buffer = nullptr;
    storage.offset = 0;
    storage.address = nullptr;
  }
  TensorState& tensor = storage.first;
  tensor.references.store(1, std::memory_order_relaxed);
  tensor.dtype = dtype;
  tensor.storage = &storage;
  tensor.offset = 0;
  tensor.known_hash.store(0, std::memory_order_relaxed);
  tensor.shape = shape;
  tensor.strides = shape;
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;
       stride *= std::max<std::int64_t>(shape[axis], 1)) {
    tensor.strides[axis] = stride;
  }
  tensor.count = bytes == 0 ? 0 : stride;
  return storage;
}

// Under the device's mutex. Gives the tensors' hold on the device, if this was the last of them.
std::shared_ptr<DeviceState> recycle(DeviceState& device, Storage& storage) noexcept {
  device.storages.give(&storage);
  return --device.storage_count == 0 ? std::move(device.self) : nullptr;
}

void release_adopted(DeviceState& device, const Storage& storage, ForeignMemory& memory) noexcept {
  std::vector<Point> uses;
  memory.stamps.for_each([&](const Stamp& stamp) { uses.push_back({stamp.slot, stamp.used}); });
  if (storage.buffer != nullptr) {
    std::erase(device.adopted_buffers, storage.buffer);
    device.timeline.release_after(std::move(memory.stamps), [&device, buffer = storage.buffer] {
      device.driver.deallocate(buffer, false, 0);
    });
  }
  if (!memory.on_release) return;
  // After a failure, only closing the device makes sure that no command still uses the memory.
  const auto call = std::make_shared<std::function<void()>>(std::move(memory.on_release));
  try {
    device.driver.require_usable();
    StreamState& stream = device.timeline.housekeeping();
    device.timeline.follow(stream, uses);
    add_callback(device, stream, [&device, call](const std::exception_ptr& error) {
      if (!error) return (*call)();
      const Lock lock(device.mutex);
      device.late_releases.push_back(std::move(*call));
    });
  } catch (const std::exception&) {
    device.late_releases.push_back(std::move(*call));
  }
}

// Adopted or bound memory.
[[gnu::noinline]] void release_foreign(Storage& storage) noexcept {
  DeviceState& device = *storage.device;
  // These may drop other tensors, or close the device, so they outlast the lock.
  std::shared_ptr<DeviceState> last_owner;
  const std::unique_ptr<ForeignMemory> foreign = std::move(storage.foreign);
  Lock lock(device.mutex);
  const bool closed = device.driver.closed();
  if (storage.adopted && !closed) release_adopted(device, storage, *foreign);
  last_owner = recycle(device, storage);
  lock.unlock();
  if (closed && foreign->on_release) call_logging_errors(foreign->on_release);
}

void release_storage(Storage& storage) noexcept {
  // With many tensors, freeing is a chain of cache misses. The next tensor made gets this storage.
  prefetch(storage.block);
  prefetch(storage.likely_before);
  prefetch(storage.likely_after);
  prefetch(&storage);
  DeviceState& device = *storage.device;
  if (device.driver.abandoned()) return;
  if (storage.foreign) [[unlikely]] {
    return release_foreign(storage);
  }
  std::shared_ptr<DeviceState> last_owner;  // closing the device takes the lock
  const Lock lock(device.mutex);
  if (storage.block != nullptr && !device.driver.closed()) {
    storage.pinned ? device.pinned.free(storage.block) : device.memory.free(storage.block);
  }
  last_owner = recycle(device, storage);
}

// A sole owner has no one to race with, and saves the atomic update.
bool was_last(std::atomic<std::uint32_t>& references) noexcept {
  return references.load(std::memory_order_acquire) == 1 ||
         references.fetch_sub(1, std::memory_order_acq_rel) == 1;
}

}  // namespace

void bind(Storage& storage, const Tensor& backing, std::uint64_t offset) {
  const TensorState& view = state_of(backing);
  const Storage& memory = *view.storage;
  auto foreign = std::make_unique<ForeignMemory>(ForeignMemory{.backing = backing});
  const Lock lock(storage.device->mutex);
  storage.stamps = memory.stamps;
  storage.buffer = memory.buffer;
  storage.offset = memory.offset + view.offset + offset;
  storage.address = memory.address == nullptr ? nullptr : memory.address + view.offset + offset;
  storage.foreign.swap(foreign);
}

}  // namespace detail

using detail::Access;

Tensor::Tensor(const Tensor& other) noexcept : state_(other.state_) {
  if (state_ != nullptr) state_->references.fetch_add(1, std::memory_order_relaxed);
}

void Tensor::release() noexcept {
  if (!detail::was_last(state_->references)) return;
  detail::Storage& storage = *state_->storage;
  if (state_ != &storage.first) delete state_;
  if (detail::was_last(storage.references)) detail::release_storage(storage);
}

Device Tensor::device() const {
  return Access::make<Device>(detail::state_of(*this).storage->device->shared_from_this());
}

Tensor empty(const Stream& stream, const Shape& shape, DType dtype) {
  const detail::StreamOwner& owner = detail::owner_of(stream);
  detail::DeviceState& device = *owner.device;
  const std::uint64_t bytes = detail::checked_byte_count(shape, dtype);
  detail::Lock lock = device.lock();
  detail::Block* const block = bytes == 0 || detail::recorder_of(owner.state) != nullptr
                                   ? nullptr
                                   : device.memory.allocate(lock, owner.state, bytes);
  return Access::make<Tensor>(
      &detail::new_storage(device, shape, dtype, bytes, false, block).first);
}

Tensor empty_pinned(const Device& handle, const Shape& shape, DType dtype) {
  detail::DeviceState& device = detail::state_of(handle);
  const std::uint64_t bytes = detail::checked_byte_count(shape, dtype);
  detail::Lock lock = device.lock();
  detail::Block* const block = bytes == 0 ? nullptr : device.pinned.allocate(lock, bytes);
  return Access::make<Tensor>(&detail::new_storage(device, shape, dtype, bytes, true, block).first);
}

Tensor adopt_tensor(const Stream& stream, void* memory, const Shape& shape, DType dtype,
                    std::function<void()> on_release) {
  const detail::StreamOwner& owner = detail::owner_of(stream);
  detail::DeviceState& device = *owner.device;
  detail::Driver& driver = device.driver;
  const std::uint64_t bytes = detail::checked_byte_count(shape, dtype);
  if (!driver.interop || driver.interop->adopt_buffer == nullptr) {
    detail::fail(ErrorCode::unsupported, driver.name, " cannot adopt memory");
  }
  if (memory == nullptr && bytes != 0) detail::refuse("adopt_tensor: the memory is null");
  auto foreign = std::make_unique<detail::ForeignMemory>();
  foreign->on_release = std::move(on_release);

  detail::Lock lock = device.lock(owner.state);
  tenon_buffer* buffer = nullptr;
  void* address = nullptr;
  if (bytes != 0) {
    driver.check(driver.interop->adopt_buffer(driver.device, memory, bytes, &buffer, &address),
                 "adopting memory");
    if (driver.checker) driver.checker->allocated(buffer, bytes);
    device.adopted_buffers.push_back(buffer);
    foreign->stamps.of(owner.state.slot).used = device.timeline.advance(owner.state);
    foreign->stamps.inherit();
  }
  detail::Storage& storage = detail::new_storage(device, shape, dtype, bytes, false, nullptr);
  storage.adopted = true;
  storage.stamps = &foreign->stamps;
  storage.buffer = buffer;
  storage.address = static_cast<std::byte*>(address);
  storage.foreign = std::move(foreign);
  return Access::make<Tensor>(&storage.first);
}

}  // namespace tenon
