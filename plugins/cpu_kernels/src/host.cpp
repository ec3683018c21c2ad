#include "tenon/cpu/host.hpp"

#include <omp.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>
#include <system_error>

#include "parallel.hpp"
#include "tenon/hal/helper.hpp"

namespace tenon::cpu {
namespace {

// Small enough that the observer finds the bytes in the cache.
constexpr std::uint64_t observed_chunk = 256 << 10;
constexpr std::uint64_t plain_chunk = 64 << 20;

// `move` is pread or pwrite.
template <typename Byte, typename Move>
void move_range(const tenon_file_transfer& transfer, Byte* buffer, const std::string& verb,
                Move move) {
  const std::uint64_t chunk = transfer.observe != nullptr ? observed_chunk : plain_chunk;
  for (std::uint64_t done = 0; done < transfer.bytes;) {
    Byte* const place = buffer + transfer.buffer_offset + done;
    const std::uint64_t position = transfer.file_offset + done;
    const ssize_t moved = move(transfer.file, place, std::min(chunk, transfer.bytes - done),
                               static_cast<off_t>(position));
    const int error = moved < 0 ? errno : 0;
    if (error == EINTR) continue;
    if (moved <= 0) {
      const std::string cause =
          error != 0 ? std::generic_category().message(error) : "the file ends there";
      throw hal::Failure(TENON_IO_ERROR,
                         "cannot " + verb + " at byte " + std::to_string(position) + ": " + cause,
                         error);
    }
    if (transfer.observe != nullptr) transfer.observe(transfer.user, place, moved);
    done += moved;
  }
}

}  // namespace

int thread_count() {
#ifdef __SANITIZE_THREAD__
  return 1;  // ThreadSanitizer cannot see OpenMP's barriers
#else
  static const int count = omp_get_max_threads();
  return count;
#endif
}

void dismiss_helpers() { omp_pause_resource_all(omp_pause_soft); }

std::int64_t boot_time() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

void copy_bytes(std::byte* target, const std::byte* source, std::uint64_t bytes) {
  const auto count = static_cast<Index>(bytes);
  run_parts(parts_for(count / 16, count), [&](int part, int parts) {
    const auto [begin, end] = share(count, part, parts, 4096);
    std::memcpy(target + begin, source + begin, end - begin);
  });
}

void read_file(const tenon_file_transfer& transfer, std::byte* buffer) {
  move_range(transfer, buffer, "read", pread);
}

void write_file(const tenon_file_transfer& transfer, const std::byte* buffer) {
  move_range(transfer, buffer, "write", pwrite);
}

}  // namespace tenon::cpu
