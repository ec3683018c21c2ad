// Host memory and files, for plugins whose device memory is the host's.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tenon/hal/storage.h"

namespace tenon::cpu {

// The threads that large work is spread over: OMP_NUM_THREADS, else the cores that the process may
// use.
int thread_count();

// Throws std::bad_alloc unless a new thread could take what `prepare_thread` needs.
void require_room_to_prepare_thread();

// Has the C library, the C++ library and OpenMP allocate what they keep for the calling thread.
// They would do so at its first kernel, and end the process if there were no memory then.
void prepare_thread();

// Ends the threads that have helped the calling one with large work. They start again when needed.
void dismiss_helpers();

// CLOCK_BOOTTIME, in nanoseconds.
std::int64_t boot_time();

// Copies between ranges that do not overlap, on several threads if they are large.
void copy_bytes(std::byte* target, const std::byte* source, std::uint64_t bytes);

// The two calls of the "storage" table. `buffer` is the address of the first byte of
// `transfer.buffer`. They throw hal::Failure (TENON_IO_ERROR).
void read_file(const tenon_file_transfer& transfer, std::byte* buffer);
void write_file(const tenon_file_transfer& transfer, const std::byte* buffer);

}  // namespace tenon::cpu
