// Buffers, copies between them, and the "gc" table.
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "tables.hpp"

namespace npusim {
namespace {

constexpr std::uint64_t chunk_bytes = 1 << 16;
constexpr std::uint64_t huge_page_bytes = 2 << 20;
constexpr std::uint64_t pinned_limit = std::uint64_t{8} << 30;

std::byte* take_memory(std::uint64_t bytes) {
  void* memory = nullptr;
  const bool large = bytes >= 16 * huge_page_bytes;
  if (posix_memalign(&memory, large ? huge_page_bytes : 64, bytes) != 0) throw std::bad_alloc();
  if (large) madvise(memory, bytes, MADV_HUGEPAGE);  // page faults would be most of the cost
  return static_cast<std::byte*>(memory);
}

std::shared_ptr<Buffer> make_buffer(Device& device, bool pinned, std::uint64_t bytes) {
  demand(bytes != 0, "the size is zero");
  std::uint64_t& used = pinned ? device.pinned_bytes : device.device_bytes;
  const std::uint64_t room = (pinned ? pinned_limit : device.settings.info.memory_bytes) - used;
  if (bytes > room) {
    throw hal::Failure(TENON_OUT_OF_MEMORY,
                       "the simulator has " + std::to_string(room) + " bytes free");
  }
  auto buffer = std::make_shared<Buffer>(pinned, bytes);
  used += bytes;
  device.counter(pinned ? NPUSIM_PINNED_BYTES : NPUSIM_DEVICE_BYTES) += bytes;
  ++device.counter(NPUSIM_ALLOCATIONS);
  return buffer;
}

void give_back(Device& device, bool pinned, std::uint64_t bytes) {
  (pinned ? device.pinned_bytes : device.device_bytes) -= bytes;
  device.counter(pinned ? NPUSIM_PINNED_BYTES : NPUSIM_DEVICE_BYTES) -= bytes;
}

tenon_status gc_allocate(tenon_stream* handle, std::uint64_t bytes, tenon_buffer** result,
                         void** address) {
  return enter<Stream>("gc.allocate", handle, Mode::working, [&](Stream& stream, Device& device) {
    ++device.counter(NPUSIM_GC_CALLS);
    // As in a real pool, only this call draws on the cache; plain `allocate` needs a trim first.
    if (bytes > device.settings.info.memory_bytes - device.device_bytes) trim_cache(device);
    const auto buffer = make_buffer(device, false, bytes);
    buffer->birth.raise(stream.lane, device.advance(stream));
    *result = issue<tenon_buffer>(device, buffer);
    *address = nullptr;
  });
}

tenon_status gc_release(tenon_stream* handle, tenon_buffer* released) {
  return enter<Stream>("gc.release", handle, Mode::surviving, [&](Stream& stream, Device& device) {
    ++device.counter(NPUSIM_GC_CALLS);
    const auto buffer = find<Buffer>(released, &device);
    demand(!buffer->pinned && !buffer->adopted, "the buffer is pinned or adopted");
    stream.clock.join(device.host_clock);
    demand(device.lost || stream.clock.covers(buffer->last_use),
           "another stream uses the buffer, and this one is not ordered after that use");
    if (device.lost) {
      give_back(device, false, buffer->bytes);
    } else {
      device.queue(stream, {.freed_bytes = buffer->bytes});
    }
    retire_handle(*buffer);
  });
}

tenon_status gc_trim(tenon_device* handle) {
  return enter<Device>("gc.trim", handle, Mode::surviving, [](Device& device, Device&) {
    ++device.counter(NPUSIM_GC_CALLS);
    trim_cache(device);
  });
}

tenon_status gc_usage(tenon_device* handle, std::uint64_t* reserved_bytes) {
  return enter<Device>("gc.usage", handle, Mode::surviving, [&](Device& device, Device&) {
    ++device.counter(NPUSIM_GC_CALLS);
    *reserved_bytes = device.device_bytes;
  });
}

}  // namespace

void poison(std::byte* data, std::uint64_t bytes) { std::memset(data, 0xff, bytes); }

Buffer::Buffer(bool is_pinned, std::uint64_t size, void* adopted_memory)
    : pinned(is_pinned),
      adopted(adopted_memory != nullptr),
      bytes(size),
      data(adopted ? static_cast<std::byte*>(adopted_memory) : take_memory(size)),
      reached_((size + chunk_bytes - 1) / chunk_bytes, adopted) {
  if (pinned) reach(0, bytes);
}

Buffer::~Buffer() {
  if (adopted) return;
  for (std::uint64_t at = 0; at < bytes; at += chunk_bytes) {
    if (reached_[at / chunk_bytes]) poison(data + at, std::min(chunk_bytes, bytes - at));
  }
  std::free(data);
}

std::byte* Buffer::reach(std::uint64_t begin, std::uint64_t end) {
  for (std::uint64_t at = begin - begin % chunk_bytes; at < end; at += chunk_bytes) {
    if (!reached_[at / chunk_bytes]) poison(data + at, std::min(chunk_bytes, bytes - at));
    reached_[at / chunk_bytes] = true;
  }
  return data + begin;
}

tenon_status allocate(tenon_device* handle, std::int32_t kind, std::uint64_t bytes,
                      tenon_buffer** buffer, void** address) {
  return enter<Device>("allocate", handle, Mode::working, [&](Device& device, Device&) {
    demand(kind == TENON_MEMORY_DEVICE || kind == TENON_MEMORY_PINNED, "the kind is unknown");
    const auto made = make_buffer(device, kind == TENON_MEMORY_PINNED, bytes);
    *buffer = issue<tenon_buffer>(device, made);
    *address = made->pinned ? made->data : nullptr;
  });
}

void deallocate(tenon_device* handle, tenon_buffer* buffer) {
  enter<Device>("deallocate", handle, Mode::quiet, [&](Device& device, Device&) {
    const auto freed = find<Buffer>(buffer, &device);
    if (!freed->adopted) give_back(device, freed->pinned, freed->bytes);
    retire_handle(*freed);
    demand(device.seen_finished(freed->last_use) && freed->transfers.empty(),
           "the host has not seen the buffer's last use finish");
  });
}

void trim_cache(Device& device) { give_back(device, false, std::exchange(device.cached_bytes, 0)); }

Use use_of(Device& device, const tenon_buffer* buffer, std::uint64_t offset, std::uint64_t bytes,
           bool writes, std::string_view by) {
  auto found = find<Buffer>(buffer, &device);
  demand(bytes != 0, "a size is zero");
  if (offset > found->bytes || bytes > found->bytes - offset) {
    throw Violation(std::to_string(bytes) + " bytes at " + std::to_string(offset) +
                    " lie outside a buffer of " + std::to_string(found->bytes));
  }
  return {std::move(found), {offset, offset + bytes, writes, by}};
}

Work copy_work(Device& device, const tenon_copy* copy) {
  NPUSIM_DEMAND_STRUCT(tenon_copy, copy, correlation);
  const std::uint64_t bytes = copy->bytes;
  const Use to = use_of(device, copy->target, copy->target_offset, bytes, true, "a copy");
  std::byte* const target = to.buffer->data + to.touch.begin;
  if (TENON_HAS_FIELD(tenon_copy, copy, data) && copy->data != nullptr) {
    demand(bytes <= device.settings.info.max_inline_bytes, "a copy carries too many bytes");
    demand(copy->source == nullptr && !to.buffer->pinned,
           "a copy that carries its bytes has a source, or a pinned target");
    const auto* const data = static_cast<const std::byte*>(copy->data);
    const auto run = [target, kept = std::vector(data, data + bytes)] {
      std::memcpy(target, kept.data(), kept.size());
    };
    return {.steps = {{run, "dma"}}, .uses = {to}};
  }
  const Use from = use_of(device, copy->source, copy->source_offset, bytes, false, "a copy");
  demand(!from.buffer->pinned || !to.buffer->pinned, "both buffers are pinned");
  demand(from.buffer != to.buffer || from.touch.end <= to.touch.begin ||
             to.touch.end <= from.touch.begin,
         "the ranges overlap");
  const auto run = [target, source = from.buffer->data + from.touch.begin, bytes] {
    std::memcpy(target, source, bytes);
  };
  return {.steps = {{run, "dma"}}, .uses = {from, to}};
}

const tenon_gc_table gc_table{.size = sizeof gc_table,
                              .allocate = gc_allocate,
                              .release = gc_release,
                              .trim = gc_trim,
                              .usage = gc_usage};

}  // namespace npusim
