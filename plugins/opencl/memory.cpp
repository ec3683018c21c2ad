// Device and pinned buffers, and the gc table.
#include <memory>

#include "objects.hpp"

namespace tenon::opencl {
namespace {

using hal::guard;

constexpr std::size_t host_alignment = 64;

void check_size(const tenon_device& device, std::uint64_t bytes, std::uint64_t overhead) {
  const std::uint64_t largest = device.info.max_allocation_bytes - overhead;
  if (bytes > largest) {
    throw hal::Failure(TENON_OUT_OF_MEMORY, std::to_string(bytes) +
                                                " bytes is more than the largest allocation, " +
                                                std::to_string(largest));
  }
}

Memory create_buffer(const tenon_device& device, cl_mem_flags flags, std::uint64_t bytes) {
  return Memory(
      create(clCreateBuffer, "clCreateBuffer", device.context.get(), flags, bytes, nullptr));
}

// A GPU's driver may allocate at first use, which is too late for the host to trim and try again.
// This makes it allocate now. Allocation in a stream's order may not wait, so it learns only of a
// refusal that the driver gives at once.
void place(tenon_device& device, cl_mem memory, const tenon_stream* stream) {
  cl_command_queue queue = (stream != nullptr ? stream->queue : device.mapping_queue).get();
  Event placed;
  cl_int code = clEnqueueMigrateMemObjects(
      queue, 1, &memory, CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, 0, nullptr, placed.receive());
  if (code == CL_SUCCESS && stream == nullptr) {
    code = finish(queue);
    // That does not tell how the commands ended.
    if (code == CL_SUCCESS) code = state_of(placed);
  }
  check_allocation(code, "clEnqueueMigrateMemObjects");
}

// With no stream, the buffer is usable at once on any.
tenon_buffer* allocate_device_memory(tenon_device& device, std::uint64_t bytes,
                                     const tenon_stream* stream) {
  check_size(device, bytes, 0);
  auto buffer = std::make_unique<tenon_buffer>();
  device.ledger.take(bytes, device.info.memory_bytes);
  try {
    buffer->memory = create_buffer(device, CL_MEM_READ_WRITE, bytes);
    if (device.info.kind == TENON_DEVICE_ACCELERATOR) place(device, buffer->memory.get(), stream);
  } catch (...) {
    device.ledger.give_back(bytes);
    throw;
  }
  buffer->counted_bytes = bytes;
  return buffer.release();
}

// Drivers lock the pages of a buffer that they allocate on the host, and recognise its addresses in
// later reads and writes.
tenon_buffer* allocate_pinned_memory(tenon_device& device, std::uint64_t bytes) {
  check_size(device, bytes, host_alignment);
  std::size_t room = bytes + host_alignment;
  auto buffer = std::make_unique<tenon_buffer>();
  buffer->memory = create_buffer(device, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, room);
  void* start = buffer->mapping = create(clEnqueueMapBuffer, "clEnqueueMapBuffer",
                                         device.mapping_queue.get(), buffer->memory.get(), CL_TRUE,
                                         CL_MAP_READ | CL_MAP_WRITE, 0, room, 0, nullptr, nullptr);
  buffer->address = static_cast<std::byte*>(std::align(host_alignment, bytes, start, room));
  return buffer.release();
}

tenon_status allocate_in_stream(tenon_stream* stream, std::uint64_t bytes, tenon_buffer** buffer,
                                void** address) {
  return guard([&] {
    *buffer = allocate_device_memory(*stream->device, bytes, stream);
    *address = nullptr;
  });
}

// The driver keeps a released memory object until the commands that use it have finished.
tenon_status release_in_stream(tenon_stream* stream, tenon_buffer* buffer) {
  return guard([&] {
    Event passed = enqueue_marker(stream->queue.get());
    check(clFlush(stream->queue.get()), "clFlush");
    stream->device->ledger.give_back_after(stream->queue.get(), std::move(passed),
                                           buffer->counted_bytes);
    delete buffer;
  });
}

// The plugin has no cache, and the driver frees by itself.
tenon_status trim(tenon_device* /*device*/) { return TENON_OK; }

tenon_status usage(tenon_device* device, std::uint64_t* reserved_bytes) {
  return guard([&] { *reserved_bytes = device->ledger.total(); });
}

}  // namespace

void Ledger::take(std::uint64_t bytes, std::uint64_t capacity) {
  const std::scoped_lock lock(mutex_);
  settle();
  if (total_ + bytes > capacity) {
    throw hal::Failure(TENON_OUT_OF_MEMORY, std::to_string(total_) + " of the device's " +
                                                std::to_string(capacity) + " bytes are in use");
  }
  total_ += bytes;
}

void Ledger::give_back(std::uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  total_ -= bytes;
}

void Ledger::give_back_after(cl_command_queue queue, Event passed, std::uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  pending_.add(queue, {std::move(passed), bytes});
}

std::uint64_t Ledger::total() {
  const std::scoped_lock lock(mutex_);
  settle();
  return total_;
}

void Ledger::settle() {
  pending_.take_ended([&](const Release& release) { total_ -= release.bytes; });
}

tenon_status allocate(tenon_device* device, std::int32_t kind, std::uint64_t bytes,
                      tenon_buffer** buffer, void** address) {
  return guard([&] {
    if (kind != TENON_MEMORY_DEVICE && kind != TENON_MEMORY_PINNED) {
      throw hal::Failure(TENON_UNSUPPORTED, "unknown kind of memory " + std::to_string(kind));
    }
    *buffer = kind == TENON_MEMORY_PINNED ? allocate_pinned_memory(*device, bytes)
                                          : allocate_device_memory(*device, bytes, nullptr);
    *address = (*buffer)->address;
  });
}

void deallocate(tenon_device* device, tenon_buffer* buffer) {
  if (buffer->mapping != nullptr) {
    clEnqueueUnmapMemObject(device->mapping_queue.get(), buffer->memory.get(), buffer->mapping, 0,
                            nullptr, nullptr);
    clFlush(device->mapping_queue.get());
  }
  device->ledger.give_back(buffer->counted_bytes);
  delete buffer;
}

const tenon_gc_table gc_table{.size = sizeof gc_table,
                              .allocate = allocate_in_stream,
                              .release = release_in_stream,
                              .trim = trim,
                              .usage = usage};

}  // namespace tenon::opencl
