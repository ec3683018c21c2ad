// The stand-in's allocations, pools and copies.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "machine.hpp"

namespace stand_in {

struct Pool : Object {
  std::size_t used_bytes = 0;
  std::size_t cached_bytes = 0;
  // Releases in stream order, with their sizes. Each counts as used until a host has waited for it:
  // the documentation does not promise that a query is enough.
  std::vector<std::pair<Point, std::size_t>> releases;

  void cache(std::size_t bytes) {
    used_bytes -= bytes;
    cached_bytes += bytes;
  }

  void cache_awaited_releases() {
    std::erase_if(releases, [&](const auto& release) {
      const auto& [point, bytes] = release;
      if (point.stream->synchronised < point.count) return false;
      cache(bytes);
      return true;
    });
  }
};

// Device memory ends just before a page that faults, so that a kernel cannot run past it unseen.
struct Allocation {
  static constexpr std::size_t page = 64 << 10;

  Allocation(std::size_t size, bool is_pinned)
      : bytes(size),
        pinned(is_pinned),
        mapped_bytes((size + page - 1) / page * page),
        mapping(static_cast<std::byte*>(mmap(nullptr, mapped_bytes + page, PROT_READ | PROT_WRITE,
                                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))),
        data(mapping + (pinned ? 0 : (mapped_bytes - size) / 16 * 16)) {
    if (mapping == MAP_FAILED) throw CUDA_ERROR_OUT_OF_MEMORY;
    mprotect(mapping + mapped_bytes, page, PROT_NONE);
  }
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation() { munmap(mapping, mapped_bytes + page); }

  const std::size_t bytes;
  const bool pinned;
  const std::size_t mapped_bytes;
  std::byte* const mapping;
  std::byte* const data;
  Context* const context = &current();
  std::shared_ptr<Pool> pool;
  bool write_combined = false;  // kernels reach such memory at another address
  bool born = true;             // the stream has reached its allocation
  bool dead = false;            // the stream has reached its release
};

namespace {

// Those that no call has freed, by address.
std::map<CUdeviceptr, std::shared_ptr<Allocation>>& allocations() {
  static auto* const all = new std::map<CUdeviceptr, std::shared_ptr<Allocation>>;
  return *all;
}

// Null if no allocation holds the address.
const std::pair<const CUdeviceptr, std::shared_ptr<Allocation>>* allocation_at(
    CUdeviceptr pointer) {
  const auto next = allocations().upper_bound(pointer);
  if (next == allocations().begin()) return nullptr;
  const auto& entry = *std::prev(next);
  return pointer - entry.first < entry.second->bytes ? &entry : nullptr;
}

CUdeviceptr allocate_on_device(std::size_t bytes) {
  static CUdeviceptr next = CUdeviceptr{0x1111} << 48;  // no host address looks like this
  demand(bytes > 0, "the size is 0");
  count_creation();
  if (bytes > device_memory - current().used_bytes) throw CUDA_ERROR_OUT_OF_MEMORY;
  const CUdeviceptr pointer = next;
  allocations()[pointer] = std::make_shared<Allocation>(bytes, false);
  next += (bytes + 511) / 256 * 256;
  current().used_bytes += bytes;
  return pointer;
}

std::shared_ptr<Allocation> take(CUdeviceptr pointer, bool pinned) {
  auto node = allocations().extract(pointer);
  demand(!node.empty(), "the address is not the start of a live allocation");
  demand(node.mapped()->pinned == pinned, "another function frees this kind of memory");
  demand(node.mapped()->context == &current(), "the memory belongs to another context");
  return node.mapped();
}

void end(Allocation& allocation) {
  demand(allocation.born, "memory is freed before its stream has reached the allocation");
  allocation.dead = true;
  if (!allocation.pinned) allocation.context->used_bytes -= allocation.bytes;
}

}  // namespace

Range::Range(CUdeviceptr pointer, std::size_t bytes) {
  const auto* entry = allocation_at(pointer);
  demand(entry != nullptr, "the address is in no device or pinned allocation");
  allocation = entry->second;
  offset = pointer - entry->first;
  demand(bytes <= allocation->bytes - offset, "the range runs past its allocation");
  demand(allocation->pinned || allocation->context == &current(),
         "the memory belongs to another context");
}

std::byte* Range::data() const {
  demand(allocation->born, "memory is used before its stream has reached the allocation");
  demand(!allocation->dead, "memory is used after it was freed");
  return allocation->data + offset;
}

bool has_allocations(const Context& context) {
  return std::ranges::any_of(allocations(),
                             [&](const auto& entry) { return entry.second->context == &context; });
}

}  // namespace stand_in

using namespace stand_in;

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return enter(__func__, Needs::context, [&] {
    *total = device_memory;
    *free = device_memory - current().used_bytes;
  });
}

CUresult cuMemAlloc(CUdeviceptr* pointer, size_t bytes) {
  return enter(__func__, Needs::no_capture, [&] { *pointer = allocate_on_device(bytes); });
}

CUresult cuMemFree(CUdeviceptr pointer) {
  return enter(__func__, Needs::no_capture, [&] {
    const auto allocation = take(pointer, false);
    end(*allocation);
    if (allocation->pool) return allocation->pool->cache(allocation->bytes);
    ++machine().whole_device_waits;
  });
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned flags) {
  return enter(__func__, Needs::no_capture, [&] {
    demand(bytes > 0, "the size is 0");
    count_creation();
    const auto allocation = std::make_shared<Allocation>(bytes, true);
    allocation->write_combined = (flags & CU_MEMHOSTALLOC_WRITECOMBINED) != 0;
    *address = allocation->data;
    allocations()[reinterpret_cast<CUdeviceptr>(*address)] = allocation;
  });
}

CUresult cuMemFreeHost(void* address) {
  return enter(__func__, Needs::no_capture, [&] {
    end(*take(reinterpret_cast<CUdeviceptr>(address), true));
    ++machine().whole_device_waits;
  });
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return enter(__func__, Needs::no_capture, [&] {
    demand(setting("STAND_IN_POOLS", 1) != 0, "the device has no pools");
    demand(properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
               properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
               properties->location.id == current().device,
           "these are not the properties of a pool on this device");
    *pool = static_cast<CUmemoryPool>(add(std::make_shared<Pool>()));
  });
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
  return enter(__func__, Needs::no_capture, [&] { destroy<Pool>(pool); });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  return enter(__func__, Needs::context, [&] {
    find<Pool>(pool);
    demand(attribute <= CU_MEMPOOL_ATTR_RELEASE_THRESHOLD && value != nullptr,
           "the attribute cannot be set");
  });
}

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  return enter(__func__, Needs::context, [&] {
    const auto pool = find<Pool>(handle);
    const bool with_cached = attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT;
    demand(with_cached || attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT,
           "the stand-in does not know this attribute");
    const cuuint64_t bytes = pool->used_bytes + (with_cached ? pool->cached_bytes : 0);
    std::memcpy(value, &bytes, sizeof bytes);
  });
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t keep) {
  return enter(__func__, Needs::no_capture, [&] {
    const auto pool = find<Pool>(handle);
    pool->cache_awaited_releases();
    pool->cached_bytes = std::min(pool->cached_bytes, keep);
  });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* pointer, size_t bytes, CUmemoryPool pool_handle,
                                 CUstream stream_handle) {
  return enter(__func__, Needs::no_capture, [&] {
    const auto pool = find<Pool>(pool_handle);
    const auto stream = find<Stream>(stream_handle);
    demand(!stream->capture, "the graph would own this memory");
    *pointer = allocate_on_device(bytes);
    const auto allocation = allocations()[*pointer];
    allocation->pool = pool;
    allocation->born = false;
    pool->cache_awaited_releases();
    pool->used_bytes += bytes;
    pool->cached_bytes -= std::min(pool->cached_bytes, bytes);
    submit(stream, [allocation] { allocation->born = true; });
  });
}

CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream handle) {
  return enter(__func__, Needs::no_capture, [&] {
    const auto stream = find<Stream>(handle);
    demand(!stream->capture, "only a graph's own memory can be freed in a capture");
    const auto allocation = take(pointer, false);
    submit(stream, [allocation] { end(*allocation); });
    if (const auto pool = std::move(allocation->pool)) {
      pool->releases.emplace_back(Point{stream, stream->queued}, allocation->bytes);
    }
  });
}

CUresult cuMemcpyAsync(CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream) {
  return enter(__func__, Needs::context, [&] {
    static int until_fault = setting("STAND_IN_FAULT_AFTER", 0);
    // NOLINTNEXTLINE(bugprone-inc-dec-in-conditions): the operands are sequenced
    const bool faults = until_fault > 0 && --until_fault == 0;
    submit(find<Stream>(stream),
           [=, to = Range(target, bytes), from = Range(source, bytes), context = &current()] {
             if (faults) context->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
             std::memcpy(to.data(), from.data(), bytes);
           });
  });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr pointer) {
  return enter(__func__, Needs::context, [&] {
    const auto* entry = allocation_at(pointer);
    if (entry == nullptr) throw CUDA_ERROR_INVALID_VALUE;
    const Allocation& allocation = *entry->second;
    if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
      *static_cast<int*>(value) = allocation.context->device;
      return;
    }
    demand(attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
           "the stand-in does not know this attribute");
    if (!allocation.pinned && allocation.context != &current()) throw CUDA_ERROR_INVALID_VALUE;
    *static_cast<CUdeviceptr*>(value) = allocation.write_combined ? ~pointer : pointer;
  });
}
