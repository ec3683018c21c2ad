#include "cpu_kernels/host.hpp"

#include <unistd.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <cerrno>
#include <ctime>
#include <system_error>

#include "parallel.hpp"
#include "tenon/hal/helper.hpp"

namespace tenon::cpu {
namespace {

// memcpy chooses by the size of one thread's part, and so fills the cache with copies that are far
// too large to stay in it, reading each line of the target first.
constexpr std::uint64_t uncached_copy_bytes = 8U << 20;

void copy_cached(std::byte* target, const std::byte* source, std::size_t bytes) {
  std::memcpy(target, source, bytes);
}

void copy_uncached(std::byte* target, const std::byte* source, std::size_t bytes) {
  std::size_t done = 0;
#ifdef __SSE2__
  constexpr std::size_t line = 64;
  done = std::min(bytes, -reinterpret_cast<std::uintptr_t>(target) % line);
  std::memcpy(target, source, done);
  for (; done + line <= bytes; done += line) {
    const auto* const from = reinterpret_cast<const __m128i*>(source + done);
    auto* const to = reinterpret_cast<__m128i*>(target + done);
    for (int i = 0; i < 4; ++i) _mm_stream_si128(to + i, _mm_loadu_si128(from + i));
  }
  _mm_sfence();
#endif
  std::memcpy(target + done, source + done, bytes - done);
}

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

std::int64_t boot_time() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

void copy_bytes(std::byte* target, const std::byte* source, std::uint64_t bytes) {
  const auto count = static_cast<Index>(bytes);
  run_parts(parts_for(count / 16, count), [&](int part, int parts) {
    const auto [begin, end] = share(count, part, parts, 4096);
    (bytes < uncached_copy_bytes ? copy_cached : copy_uncached)(target + begin, source + begin,
                                                                end - begin);
  });
}

void read_file(const tenon_file_transfer& transfer, std::byte* buffer) {
  move_range(transfer, buffer, "read", pread);
}

void write_file(const tenon_file_transfer& transfer, const std::byte* buffer) {
  move_range(transfer, buffer, "write", pwrite);
}

}  // namespace tenon::cpu
