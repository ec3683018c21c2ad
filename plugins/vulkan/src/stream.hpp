// A stream gathers commands into batches, each of which is one submission. Each batch raises the
// stream's timeline semaphore by one, so an event is only a number on it.
#pragma once

#include "steps.hpp"

namespace tenon::vulkan {

// Any thread may ask.
class Timeline {
 public:
  explicit Timeline(Context& context);
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;
  ~Timeline();

  VkSemaphore handle() const { return semaphore_.front().handle.get(); }
  // These throw if the device is lost before it gets there.
  bool has_reached(std::uint64_t value);
  void wait(std::uint64_t value);
  // For all that was submitted, even on a device that counts as lost.
  void drain() const noexcept;

  std::atomic<std::uint64_t> submitted = 0;

 private:
  VkResult sleep_until(std::uint64_t value) const noexcept;

  Context& context_;
  std::list<Semaphore> semaphore_;
  std::atomic<std::uint64_t> reached_ = 0;  // at least
};

struct Point {
  std::shared_ptr<Timeline> timeline;
  std::uint64_t value;

  bool is_done() const { return timeline->has_reached(value); }
};

// A reading of the device's clock, which is there once its point is done.
struct Timestamp {
  Point point;
  std::shared_ptr<const std::uint64_t> ticks;  // null where the queue keeps no times
};

class Stream {
 public:
  Stream(Context& context, ArgumentPool& pool);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  // Waits for what was submitted, and drops what is held.
  ~Stream();

  struct Batch {
    Batch(Context& context, ArgumentPool& pool, CommandBuffer::Kind kind)
        : commands(context, pool.layout(), kind), arguments(pool) {}

    CommandBuffer commands;
    Arguments arguments;
    std::uint32_t count = 0;  // of the host's commands
    bool ended = false;
    std::uint64_t value = 0;
    std::vector<Point> awaited;

    Owned<VkQueryPool> queries;
    std::uint32_t query_count = 0;
    std::shared_ptr<Arguments> results;  // which timestamps keep
    Slot result_slot{};
  };

  // The batch that takes the next command. If this throws, all that was queued before still holds.
  Batch& next_command(CommandBuffer::Kind kind = CommandBuffer::Kind::compute);
  // After all that is queued. It is not flushed.
  Point end();
  Timestamp timestamp();
  void wait_for(const Point& point);
  void flush();

  std::vector<Step> steps;  // room for listing a command's

 private:
  Batch& open(CommandBuffer::Kind kind);
  std::unique_ptr<Batch> spare_batch(CommandBuffer::Kind kind);
  void finish_recording(Batch& batch);
  void submit(Batch& batch);

  Context& context_;
  ArgumentPool& pool_;
  Queue& queue_;
  const std::shared_ptr<Timeline> timeline_;
  std::vector<Point> awaited_;  // by the next batch to be opened
  std::unique_ptr<Batch> open_;
  std::vector<std::unique_ptr<Batch>> pending_;  // oldest first
  std::vector<std::unique_ptr<Batch>> spares_;
  CommandBuffer::Kind last_kind_ = CommandBuffer::Kind::compute;
};

}  // namespace tenon::vulkan
