#include "device.hpp"

#include <unistd.h>

#include <utility>

#include "nvrtc.hpp"

namespace tenon::cuda {
namespace {

CUdeviceptr allocate_pinned(std::uint64_t bytes) {
  if (bytes / sysconf(_SC_PAGESIZE) > static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES))) {
    throw hal::Failure(TENON_OUT_OF_MEMORY, "the request is larger than the host's memory");
  }
  void* address = nullptr;
  TENON_CUDA(cuMemHostAlloc, &address, bytes, CU_MEMHOSTALLOC_PORTABLE);
  return reinterpret_cast<CUdeviceptr>(address);
}

void free_pinned(CUdeviceptr pointer) { driver.cuMemFreeHost(reinterpret_cast<void*>(pointer)); }

}  // namespace

CUevent EventPool::take() {
  const std::lock_guard lock(mutex_);
  CUevent event = nullptr;
  if (free_.empty()) {
    if (free_.capacity() <= created_) free_.reserve(2 * created_ + 16);  // so give_back cannot fail
    TENON_CUDA(cuEventCreate, &event, flags_);
    ++created_;
  } else {
    event = free_.back();
    free_.pop_back();
  }
  return event;
}

void EventPool::give_back(CUevent event) noexcept {
  const std::lock_guard lock(mutex_);
  free_.push_back(event);
}

void EventPool::clear() {
  for (CUevent event : free_) driver.cuEventDestroy(event);
  free_.clear();
}

CUdevice device_at(std::uint32_t index) {
  start_driver();
  int count = 0;
  TENON_CUDA(cuDeviceGetCount, &count);
  if (index >= static_cast<std::uint32_t>(count)) {
    throw hal::Failure(TENON_INVALID_ARGUMENT, "there is no device " + std::to_string(index) +
                                                   ": the driver counts " + std::to_string(count));
  }
  CUdevice device = 0;
  TENON_CUDA(cuDeviceGet, &device, static_cast<int>(index));
  return device;
}

int attribute_of(CUdevice device, CUdevice_attribute attribute) {
  int value = 0;
  TENON_CUDA(cuDeviceGetAttribute, &value, attribute, device);
  return value;
}

int capability_of(CUdevice device) {
  return 10 * attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
         attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

}  // namespace tenon::cuda

using namespace tenon;
using namespace tenon::cuda;

tenon_device::tenon_device(CUdevice device, gpu::DiskCache cache, CUcontext adopted)
    : modules_(std::make_unique<Modules>(std::move(cache), capability_of(device))),
      device_(device),
      adopted_(adopted != nullptr),
      context_(adopted) {
  if (!adopted_) TENON_CUDA(cuDevicePrimaryCtxRetain, &context_, device_);
  try {
    set_up();
  } catch (...) {
    release();
    throw;
  }
}

tenon_device::~tenon_device() { release(); }

void tenon_device::set_up() {
  const Relaxed relaxed(context_);
  TENON_CUDA(cuDeviceTotalMem, &memory_bytes_, device_);
  TENON_CUDA(cuStreamCreate, &idle_stream_, CU_STREAM_NON_BLOCKING);
  if (attribute_of(device_, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) == 0) return;

  // A pool of its own, so that its settings and its trimming touch no one else's memory.
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = device_;
  TENON_CUDA(cuMemPoolCreate, &pool_, &properties);
  cuuint64_t keep_until_trimmed = UINT64_MAX;
  TENON_CUDA(cuMemPoolSetAttribute, pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_until_trimmed);
  // Otherwise the driver may make one stream wait for another, in order to reuse its memory.
  int never = 0;
  TENON_CUDA(cuMemPoolSetAttribute, pool_, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES,
             &never);
}

// Errors are passed over: on a lost device every call fails, and there is no more to be done.
void tenon_device::release() noexcept {
  {
    const Relaxed relaxed(context_);
    profiler.clear();
    for (EventPool* kind : {&events, &timed_events, &marks}) kind->clear();
    modules_.reset();
    pinned_spares_.clear(free_pinned);
    device_spares_.clear(driver.cuMemFree);
    if (pool_ != nullptr) driver.cuMemPoolDestroy(pool_);
    if (idle_stream_ != nullptr) driver.cuStreamDestroy(idle_stream_);
  }
  if (!adopted_) driver.cuDevicePrimaryCtxRelease(device_);
}

CUdeviceptr tenon_device::allocate_on(CUstream stream, std::uint64_t bytes) {
  if (bytes > memory_bytes_) {
    throw hal::Failure(TENON_OUT_OF_MEMORY, "the request is larger than the device's memory");
  }
  CUdeviceptr pointer = 0;
  if (pool_ == nullptr) {
    TENON_CUDA(cuMemAlloc, &pointer, bytes);
  } else {
    TENON_CUDA(cuMemAllocFromPoolAsync, &pointer, bytes, pool_, stream);
  }
  return pointer;
}

CUdeviceptr tenon_device::allocate_from_driver(bool pinned, std::uint64_t bytes) {
  if (pinned) return allocate_pinned(bytes);
  const CUdeviceptr pointer = allocate_on(idle_stream_, bytes);
  if (const CUresult result = driver.cuStreamSynchronize(idle_stream_)) {
    driver.cuMemFree(pointer);
    check(result, "cuStreamSynchronize");
  }
  return pointer;
}

// Only the pool's memory can be freed without a wait for the whole GPU.
tenon_buffer tenon_device::allocate(tenon_buffer::Origin origin, std::uint64_t bytes,
                                    bool never_waits) {
  const bool pinned = origin == tenon_buffer::Origin::pinned;
  const auto make = [&](std::uint64_t size) { return allocate_from_driver(pinned, size); };
  if (!never_waits || (!pinned && pool_ != nullptr)) return {make(bytes), origin};
  return {(pinned ? pinned_spares_ : device_spares_).take(bytes, make), origin, bytes};
}

void tenon_device::deallocate(const tenon_buffer& buffer) noexcept {
  const bool pinned = buffer.origin == tenon_buffer::Origin::pinned;
  if (buffer.spare_bytes != 0) {
    (pinned ? pinned_spares_ : device_spares_).keep(buffer.pointer, buffer.spare_bytes);
  } else if (pinned) {
    free_pinned(buffer.pointer);
  } else if (buffer.origin == tenon_buffer::Origin::device) {
    driver.cuMemFree(buffer.pointer);
  }
}

tenon_stream::tenon_stream(tenon_device& owner) : device(owner) {
  TENON_CUDA(cuStreamCreate, &native, CU_STREAM_NON_BLOCKING);
}

tenon_stream::~tenon_stream() {
  const Relaxed relaxed(device.context());
  // Some losses are no fault to the driver, which then goes on running the stream's commands.
  if (device.lost()) driver.cuStreamSynchronize(native);
  if (!adopted) driver.cuStreamDestroy(native);
}
