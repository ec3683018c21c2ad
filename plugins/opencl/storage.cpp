// The storage table: a file is read or written straight through a mapping of the buffer. Where the
// device shares the host's memory, that copies nothing more.
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "objects.hpp"

namespace tenon::opencl {
namespace {

// A discrete device needs this much host memory behind a mapping.
constexpr std::uint64_t window_bytes = 16 << 20;
// Small enough to be in the cache still when it is observed.
constexpr std::uint64_t piece_bytes = 256 << 10;

enum class Direction : std::uint8_t { from_file, to_file };

void move_bytes(const tenon_file_transfer& transfer, Direction direction, std::byte* data,
                std::uint64_t file_offset, std::uint64_t bytes) {
  const bool reading = direction == Direction::from_file;
  for (std::uint64_t done = 0; done < bytes;) {
    const std::uint64_t wanted = std::min(piece_bytes, bytes - done);
    const auto position = static_cast<off_t>(file_offset + done);
    const ssize_t moved = reading ? pread(transfer.file, data + done, wanted, position)
                                  : pwrite(transfer.file, data + done, wanted, position);
    if (moved <= 0) {
      const int code = moved < 0 ? errno : 0;
      if (code == EINTR) continue;
      throw hal::Failure(TENON_IO_ERROR,
                         std::string(reading ? "cannot read" : "cannot write") + " at byte " +
                             std::to_string(position) + ": " +
                             (code != 0 ? std::generic_category().message(code) : "the file ends"),
                         code);
    }
    if (transfer.observe != nullptr) transfer.observe(transfer.user, data + done, moved);
    done += moved;
  }
}

void move_range(const tenon_device& device, const tenon_file_transfer& transfer,
                Direction direction) {
  cl_command_queue queue = device.mapping_queue.get();
  cl_mem memory = transfer.buffer->memory.get();
  const cl_map_flags flags =
      direction == Direction::from_file ? CL_MAP_WRITE_INVALIDATE_REGION : CL_MAP_READ;
  for (std::uint64_t done = 0; done < transfer.bytes; done += window_bytes) {
    const std::uint64_t bytes = std::min(window_bytes, transfer.bytes - done);
    void* const window = create(clEnqueueMapBuffer, "clEnqueueMapBuffer", queue, memory, CL_TRUE,
                                flags, transfer.buffer_offset + done, bytes, 0, nullptr, nullptr);
    // No other queue may use the buffer until the unmap has finished.
    const auto unmap = [&] {
      Event unmapped;
      check(clEnqueueUnmapMemObject(queue, memory, window, 0, nullptr, unmapped.receive()),
            "clEnqueueUnmapMemObject");
      check(clFlush(queue), "clFlush");
      wait_for(unmapped);
    };
    try {
      move_bytes(transfer, direction, static_cast<std::byte*>(window), transfer.file_offset + done,
                 bytes);
    } catch (...) {
      unmap();
      throw;
    }
    unmap();
  }
}

template <Direction Way>
tenon_status transfer_file(tenon_device* device, const tenon_file_transfer* transfer) {
  return hal::guard([&] { move_range(*device, *transfer, Way); });
}

}  // namespace

const tenon_storage_table storage_table{.size = sizeof storage_table,
                                        .read = transfer_file<Direction::from_file>,
                                        .write = transfer_file<Direction::to_file>};

}  // namespace tenon::opencl
