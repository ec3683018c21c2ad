#include "device.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <memory>
#include <utility>

#include "cpu_kernels/host.hpp"
#include "tenon/hal/descriptor.hpp"
#include "tenon/hal/helper.hpp"

namespace tenon::cpu {
namespace {

constexpr std::uint64_t alignment = 64;
constexpr std::uint64_t huge_page = 2 << 20;
constexpr std::size_t most_records = 1 << 20;

constexpr std::uint64_t round_up(std::uint64_t bytes, std::uint64_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

// The machine's memory, or the container's limit if that is less.
std::uint64_t memory_bytes() {
  static const std::uint64_t bytes = [] {
    const auto physical = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES) * getpagesize());
    std::uint64_t limit = 0;
    std::ifstream("/sys/fs/cgroup/memory.max") >> limit;
    return limit != 0 ? std::min(limit, physical) : physical;
  }();
  return bytes;
}

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

// Huge pages spare large tensors most of their page faults and TLB misses. The kernel gives them
// only to aligned ranges, so this maps a little more and trims both ends.
std::byte* map_huge_pages(std::uint64_t bytes) {
  const std::uint64_t kept = round_up(bytes, getpagesize());
  void* const mapping =
      mmap(nullptr, kept + huge_page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const std::uint64_t skipped = -reinterpret_cast<std::uintptr_t>(mapping) % huge_page;
  std::byte* const data = static_cast<std::byte*>(mapping) + skipped;
  if (skipped != 0) munmap(mapping, skipped);
  munmap(data + kept, huge_page - skipped);
  // A host's smallest slabs are often nearly empty, and one byte would bring in all of a huge page.
  madvise(data, kept, kept > huge_page ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  return data;
}

}  // namespace

std::uint64_t available_bytes() {
  std::ifstream info("/proc/meminfo");
  std::uint64_t kibibytes = 0;
  for (std::string word; info >> word;) {
    if (word == "MemAvailable:" && info >> kibibytes)
      return std::min(kibibytes << 10, memory_bytes());
  }
  return memory_bytes();
}

tenon_device_info describe_host() {
  hal::reserve_standard_descriptors();
  tenon_device_info info{.kind = TENON_DEVICE_CPU,
                         .traits = TENON_TRAIT_HOST_ADDRESSABLE | TENON_TRAIT_DIVISIBLE_BUFFERS,
                         .memory_bytes = memory_bytes(),
                         .alignment = alignment};
  const int threads = thread_count();
  hal::set_text(info.name, processor_name() + ", " + std::to_string(threads) +
                               (threads == 1 ? " thread" : " threads"));
  return info;
}

void Recorder::add(std::uint64_t correlation, std::uint32_t node, std::int64_t start,
                   std::int64_t end) noexcept {
  const std::lock_guard lock(mutex_);
  try {
    if (records_.size() < most_records) return records_.push_back({correlation, node, start, end});
    ++dropped_;
  } catch (const std::bad_alloc&) {
    ++dropped_;
  }
}

std::uint64_t Recorder::collect(tenon_record_sink sink, void* user) {
  std::unique_lock lock(mutex_);
  records_.swap(collected_);
  const std::uint64_t dropped = std::exchange(dropped_, 0);
  lock.unlock();
  for (const Record& record : collected_) {
    const tenon_profile_record given{.size = sizeof given,
                                     .graph_node = record.node,
                                     .correlation = record.correlation,
                                     .start = record.start,
                                     .end = record.end};
    sink(user, &given);
  }
  collected_.clear();
  return dropped;
}

}  // namespace tenon::cpu

tenon_buffer* tenon_device::allocate(std::uint64_t bytes, bool pinned) {
  using namespace tenon::cpu;
  using Origin = tenon_buffer::Origin;
  auto buffer = std::make_unique<tenon_buffer>(
      tenon_buffer{nullptr, bytes, bytes >= huge_page ? Origin::mapping : Origin::heap, pinned});
  if (buffer->origin == Origin::heap) {
    buffer->data =
        static_cast<std::byte*>(std::aligned_alloc(alignment, round_up(bytes, alignment)));
  } else if (bytes <= memory_bytes()) {
    buffer->data = map_huge_pages(bytes);
  }
  if (buffer->data == nullptr) {
    throw tenon::hal::Failure(TENON_OUT_OF_MEMORY, "the host cannot give " + std::to_string(bytes) +
                                                       " bytes; it has " +
                                                       std::to_string(memory_bytes()) + " in all");
  }
  if (!pinned) reserved_bytes += bytes;
  return buffer.release();
}

void tenon_device::deallocate(tenon_buffer* buffer) noexcept {
  using Origin = tenon_buffer::Origin;
  if (buffer->origin == Origin::heap) std::free(buffer->data);
  if (buffer->origin == Origin::mapping) munmap(buffer->data, buffer->bytes);
  if (buffer->origin != Origin::adopted && !buffer->pinned) reserved_bytes -= buffer->bytes;
  delete buffer;
}
