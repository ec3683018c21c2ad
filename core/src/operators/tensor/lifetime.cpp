// Making and dropping tensors.
#include "operators/tensor/lifetime.hpp"

#include "operators/commands/recorder.hpp"
#include "operators/tensor/adoptions.hpp"
#include "operators/tensor/room.hpp"
#include "operators/tensor/watch.hpp"
#include "runtime/device/device_state.hpp"
#include "runtime/stream/host_access.hpp"
#include "runtime/submit/capture.hpp"
#include "tenon/native.hpp"

namespace tenon {
namespace detail {
namespace {

// Under the device's lock.
struct Storages : Attachment {
  static constexpr Place place = storages;
  explicit Storages(DeviceState&) {}

  ObjectPool<Storage> pool;
  Adoptions adoptions;
};

// The capture that a tensor made now belongs to, and whether that is to give it memory.
struct Origin {
  std::uint32_t capture = 0;
  bool unbound = false;
};

Origin origin_on(const StreamOwner* stream) {
  if (!any_capture()) [[likely]] {
    return {};
  }
  const Capturing capture = capturing(stream);
  if (!capture.recorder) return {};
  return {capture.recorder->id, &owner_of(capture.stream) == stream};
}

// Under the device's lock. The storage gets its memory, if any, from `block`.
Storage& new_storage(DeviceState& device, const Shape& shape, DType dtype, std::uint64_t bytes,
                     bool pinned, Block* block, std::uint32_t capture) {
  Storage& storage = *device.attached<Storages>().pool.take();
  if (device.allocation_count++ == 0) device.self = device.shared_from_this();
  storage.device = &device;
  storage.own_taint.clear();
  storage.shared = nullptr;
  storage.capture = capture;
  storage.references.store(1, std::memory_order_relaxed);
  storage.pinned = pinned;
  storage.adopted = storage.stands_in = false;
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

// Under the device's lock. Gives the tensors' hold on the device, if this was the last of them.
std::shared_ptr<DeviceState> recycle(DeviceState& device, Storage& storage) noexcept {
  device.attached<Storages>().pool.give(&storage);
  return --device.allocation_count == 0 ? std::move(device.self) : nullptr;
}

// Adopted or bound memory, or a missing name.
[[gnu::noinline]] void release_foreign(Storage& storage) noexcept {
  if (storage.device == nullptr) return delete &storage;
  DeviceState& device = *storage.device;
  if (device.driver.abandoned()) return;
  // These may drop other tensors, or close the device, so they outlast the lock.
  std::shared_ptr<DeviceState> last_owner;
  std::unique_ptr<ForeignMemory> foreign;
  std::function<void()>& given = storage.foreign->on_release;
  const auto on_release =
      given ? std::make_shared<std::function<void()>>(std::move(given)) : nullptr;
  Lock lock(device.guard);
  if (storage.foreign->buffer) device.attached<Storages>().adoptions.remove(storage);
  foreign = std::move(storage.foreign);
  const bool closed = device.driver.closed();
  if (on_release && !closed) device.callbacks.add(*storage.stamps, on_release);
  last_owner = recycle(device, storage);
  lock.unlock();
  if (on_release && closed) call_back(*on_release);
}

// A tensor in the memory of this thread's Room, or an empty handle if it has none. Without a
// stream it is pinned.
[[gnu::noinline]] Tensor borrowed(DeviceState& device, const Stream* stream, const Shape& shape,
                                  DType dtype, std::uint64_t bytes) {
  if (bytes == 0) return {};
  const Tensor backing = Room::borrow(device, stream == nullptr, bytes, [&] {
    const Shape flat{static_cast<std::int64_t>(bytes)};
    return stream != nullptr
               ? empty(*stream, flat, DType::u8)
               : empty_pinned(Access::make<Device>(device.shared_from_this()), flat, DType::u8);
  });
  if (!backing) return {};
  Lock lock = device.lock();
  Storage& storage = new_storage(device, shape, dtype, bytes, stream == nullptr, nullptr, 0);
  lock.unlock();
  Tensor tensor = handle_to(storage.first);
  bind(storage, backing, 0);
  return tensor;
}

// A sole owner has no one to race with, and saves the atomic update.
bool was_last(std::atomic<std::uint32_t>& references) noexcept {
  return references.load(std::memory_order_acquire) == 1 ||
         references.fetch_sub(1, std::memory_order_acq_rel) == 1;
}

}  // namespace

Tensor another_handle(const TensorState& tensor) noexcept {
  auto& state = const_cast<TensorState&>(tensor);
  state.references.fetch_add(1, std::memory_order_relaxed);
  return handle_to(state);
}

void release_storage(Storage& storage) noexcept {
  // With many tensors, freeing is a chain of cache misses. The next tensor made gets this storage.
  prefetch(storage.block);
  prefetch(storage.likely_before);
  prefetch(storage.likely_after);
  prefetch(&storage);
  if (storage.foreign) [[unlikely]] {
    return release_foreign(storage);
  }
  DeviceState& device = *storage.device;
  if (device.driver.abandoned()) return;
  std::shared_ptr<DeviceState> last_owner;  // closing the device takes the lock
  const Lock lock(device.guard);
  if (storage.block != nullptr && !device.driver.closed()) {
    storage.pinned ? device.pinned.free(storage.block) : device.memory.free(storage.block);
  }
  last_owner = recycle(device, storage);
}

void bind(Storage& storage, const Tensor& backing, std::uint64_t offset) {
  const Allocation none{};
  const Allocation& memory = backing ? *state_of(backing).storage : none;
  if (backing) offset += state_of(backing).offset;
  auto foreign = backing ? std::make_unique<ForeignMemory>() : nullptr;
  if (foreign) foreign->backing = backing;
  const Lock lock(storage.device->guard);
  storage.stamps = memory.stamps;
  storage.buffer = memory.buffer;
  storage.offset = memory.offset + offset;
  storage.address = memory.address == nullptr ? nullptr : memory.address + offset;
  storage.foreign.swap(foreign);
}

}  // namespace detail

using namespace detail;

Tensor::Tensor(const Tensor& other) noexcept : state_(other.state_) {
  if (state_ != nullptr) state_->references.fetch_add(1, std::memory_order_relaxed);
}

void Tensor::release() noexcept {
  Storage& storage = *state_->storage;
  if (!was_last(state_->references)) return;
  if (state_ != &storage.first) delete state_;
  if (storage.watched.load(std::memory_order_relaxed) != 0) [[unlikely]] {
    return Watch::drop_reference(storage);
  }
  if (was_last(storage.references)) release_storage(storage);
}

Device Tensor::device() const {
  return Access::make<Device>(state_of(*this).storage->device->shared_from_this());
}

std::span<std::byte> Tensor::host_bytes(DType expected, bool writing) const {
  const TensorState& tensor = state_of(*this);
  const char* const call = writing ? "Tensor::write" : "Tensor::read";
  if (!is_pinned() || !is_contiguous()) {
    refuse(call, " needs a contiguous pinned tensor, which this ", describe(tensor),
           " is not; tenon::download makes one");
  }
  if (expected != tensor.dtype) refuse(call, " is asked for ", expected, " of ", describe(tensor));
  refuse_in_capture(call);
  take_access(*tensor.storage, writing);
  if (tensor.count == 0) return {};
  return {tensor.storage->address + tensor.offset, tensor.span_bytes()};
}

Tensor empty(const Stream& stream, const Shape& shape, DType dtype) {
  const StreamOwner& owner = owner_of(stream);
  DeviceState& device = *owner.device;
  const std::uint64_t bytes = checked_byte_count(shape, dtype);
  const Origin origin = origin_on(&owner);
  if (Room::any() && origin.capture == 0) [[unlikely]] {
    if (Tensor tensor = borrowed(device, &stream, shape, dtype, bytes)) return tensor;
  }
  Lock lock = device.lock();
  Block* const block =
      bytes == 0 || origin.unbound ? nullptr : device.memory.allocate(lock, owner.state, bytes);
  return handle_to(new_storage(device, shape, dtype, bytes, false, block, origin.capture).first);
}

Tensor empty_pinned(const Device& handle, const Shape& shape, DType dtype) {
  DeviceState& device = state_of(handle);
  const std::uint64_t bytes = checked_byte_count(shape, dtype);
  const Origin origin = origin_on(nullptr);
  if (Room::any() && origin.capture == 0) [[unlikely]] {
    if (Tensor tensor = borrowed(device, nullptr, shape, dtype, bytes)) return tensor;
  }
  Lock lock = device.lock();
  Block* const block = bytes == 0 ? nullptr : device.pinned.allocate(lock, bytes);
  return handle_to(new_storage(device, shape, dtype, bytes, true, block, origin.capture).first);
}

Tensor adopt_tensor(const Stream& stream, void* memory, const Shape& shape, DType dtype,
                    std::function<void()> on_release) {
  const StreamOwner& owner = owner_of(stream);
  DeviceState& device = *owner.device;
  Driver& driver = device.driver;
  const std::uint64_t bytes = checked_byte_count(shape, dtype);
  driver.require_usable();
  if (!driver.interop || driver.interop->adopt_buffer == nullptr) {
    fail(ErrorCode::unsupported, driver.name, " cannot adopt memory");
  }
  if (memory == nullptr && bytes != 0) refuse("adopt_tensor: the memory is null");
  auto foreign = std::make_unique<ForeignMemory>();
  tenon_buffer* buffer = nullptr;
  void* address = nullptr;
  if (bytes != 0) {
    driver.check(driver.interop->adopt_buffer(driver.device, memory, bytes, &buffer, &address),
                 "adopting memory");
    if (driver.checker) driver.checker->allocated(buffer, bytes);
    foreign->buffer.emplace(device, [&driver, buffer] { driver.deallocate(buffer, false, 0); });
    foreign->place = locate(driver, {buffer, static_cast<std::byte*>(address)});
  }

  Tensor tensor;  // dropping it takes the lock
  const Lock lock = device.lock();
  if (bytes != 0 && is_tenons(device, {foreign->place, foreign->place.offset + bytes})) {
    refuse("adopt_tensor: the memory belongs to a tensor that ", driver.name,
           " has allocated; use that tensor, or a view of it");
  }
  Storage& storage = new_storage(device, shape, dtype, bytes, false, nullptr, 0);
  storage.adopted = true;
  storage.stamps = foreign->buffer ? &foreign->buffer->stamps : &foreign->no_stamps;
  storage.buffer = buffer;
  storage.address = static_cast<std::byte*>(address);
  storage.foreign = std::move(foreign);
  tensor = handle_to(storage.first);
  if (bytes != 0) {
    device.attached<Storages>().adoptions.add(storage);
    storage.stamps->of(owner.state.slot).used = device.timeline.advance(owner.state);
    storage.stamps->inherit();
  }
  storage.foreign->on_release = std::move(on_release);
  return tensor;
}

}  // namespace tenon
