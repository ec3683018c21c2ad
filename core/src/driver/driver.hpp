// One open device of a plugin: its tables, and its statuses as exceptions.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "driver/checker.hpp"
#include "driver/plugin.hpp"
#include "support/process.hpp"
#include "support/trace/hooks.hpp"
#include "tenon/hal/gc.h"
#include "tenon/hal/graph.h"
#include "tenon/hal/interop.h"
#include "tenon/hal/kernels.h"
#include "tenon/hal/storage.h"

namespace tenon::detail {

class Driver {
 public:
  // Takes over `opened`.
  Driver(const Plugin& plugin, std::string device_name, const tenon_device_info& description,
         tenon_device* opened, bool checked);

  // Throws unless `status` is TENON_OK. `action` names the call: "ACTION failed on DEVICE".
  void check(tenon_status status, std::string_view action) {
    if (status != TENON_OK) [[unlikely]] {
      throw error(status, action);
    }
  }
  // The error that `check` throws. A lost device stays lost.
  Error error(tenon_status status, std::string_view action);

  // Throws if the device is lost, closed, or inherited through fork.
  void require_usable() const {
    if (!usable()) [[unlikely]] {
      throw_unusable();
    }
  }
  bool usable() const noexcept {
    return usable_epoch_.load(std::memory_order_relaxed) ==
           process_epoch.load(std::memory_order_relaxed);
  }
  // After fork, or during exit, whatever is released must be left alone.
  bool abandoned() const noexcept { return inherited() || exiting.load(std::memory_order_relaxed); }
  bool inherited() const noexcept {
    return epoch_ != process_epoch.load(std::memory_order_relaxed);
  }
  bool closed() const noexcept { return closed_; }

  bool has(std::uint64_t trait) const noexcept { return (info.traits & trait) != 0; }

  struct Allocation {
    tenon_buffer* buffer = nullptr;
    std::byte* address = nullptr;
  };
  // Through the gc table if `stream` is given.
  Allocation allocate(bool pinned, std::uint64_t bytes, tenon_stream* stream = nullptr);
  void deallocate(tenon_buffer* buffer, bool pinned, std::uint64_t bytes) noexcept;
  // Through the gc table.
  void release(tenon_stream* stream, tenon_buffer* buffer, std::uint64_t bytes);

  // From now on the device is not usable, and what is dropped is left alone.
  void mark_closed() noexcept;
  // After that, once everything made from the device is released.
  void close() const noexcept;

  const std::string name;
  const tenon_plugin api;
  const tenon_device_info info;
  tenon_device* const device;
  const std::optional<tenon_kernels_table> kernels;
  const std::optional<tenon_gc_table> gc;
  const std::optional<tenon_graph_table> graph;
  const std::optional<tenon_storage_table> storage;
  const std::optional<tenon_interop_table> interop;
  const bool batches;  // see TENON_TRAIT_BATCHES
  const hooks::DeviceTrace trace;
  const std::unique_ptr<Checker> checker;  // null without TENON_CHECK
  std::atomic<std::uint64_t> allocation_count = 0;

 private:
  [[noreturn]] void throw_unusable() const;

  const std::uint32_t epoch_ = process_epoch;
  std::atomic<std::uint32_t> usable_epoch_{epoch_};  // 0 once lost or closed
  std::atomic<bool> closed_{false};
  mutable std::mutex loss_mutex_;
  std::string loss_;
};

}  // namespace tenon::detail
