#include "stream.hpp"

#include <utility>

namespace tenon::vulkan {
namespace {

using Kind = CommandBuffer::Kind;

constexpr std::uint32_t most_commands = 512;  // in a batch
constexpr std::uint32_t most_queries = 512;
constexpr std::size_t most_pending = 64;  // batches, past which the host waits

}  // namespace

Timeline::Timeline(Context& context) : context_(context), semaphore_(context.take_semaphore()) {
  submitted = reached_ = semaphore_.front().value;
}

Timeline::~Timeline() {
  semaphore_.front().value = submitted;
  context_.give_back(semaphore_);
}

bool Timeline::has_reached(std::uint64_t value) {
  if (value <= reached_) return true;
  context_.require_not_lost();
  if (value > submitted) return false;
  std::uint64_t now = 0;
  context_.check(context_.vk.GetSemaphoreCounterValue(context_.device, handle(), &now),
                 "vkGetSemaphoreCounterValue");
  reached_ = now;
  return value <= now;
}

VkResult Timeline::sleep_until(std::uint64_t value) const noexcept {
  VkSemaphore semaphore = handle();
  const VkSemaphoreWaitInfo info{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                 .semaphoreCount = 1,
                                 .pSemaphores = &semaphore,
                                 .pValues = &value};
  return context_.vk.WaitSemaphores(context_.device, &info, UINT64_MAX);
}

void Timeline::wait(std::uint64_t value) {
  while (!has_reached(value)) {
    if (value > submitted) {
      throw hal::Failure(TENON_INVALID_ARGUMENT, "a lazy event is awaited before a flush");
    }
    context_.check(sleep_until(value), "vkWaitSemaphores");
  }
}

void Timeline::drain() const noexcept { sleep_until(submitted); }

Stream::Stream(Context& context, ArgumentPool& pool)
    : context_(context),
      pool_(pool),
      queue_(context.compute_queue()),
      timeline_(std::make_shared<Timeline>(context)) {
  // So that moving a batch between them cannot fail.
  pending_.reserve(most_pending + 1);
  spares_.reserve(2 * (most_pending + 1));
}

Stream::~Stream() { timeline_->drain(); }

std::unique_ptr<Stream::Batch> Stream::spare_batch(Kind kind) {
  if (pending_.size() >= most_pending) timeline_->wait(pending_.front()->value);
  while (!pending_.empty() && timeline_->has_reached(pending_.front()->value)) {
    Batch& done = *spares_.emplace_back(std::move(pending_.front()));
    pending_.erase(pending_.begin());
    done.arguments.clear();
    done.awaited.clear();
    done.results.reset();
  }
  const auto spare = std::ranges::find_if(spares_.rbegin(), spares_.rend(), [&](const auto& each) {
    return each->commands.kind == kind;
  });
  if (spare == spares_.rend()) return std::make_unique<Batch>(context_, pool_, kind);
  std::unique_ptr<Batch> batch = std::move(*spare);
  spares_.erase(std::next(spare).base());
  return batch;
}

Stream::Batch& Stream::open(Kind kind) {
  context_.require_not_lost();
  if (open_ && (open_->commands.kind != kind || open_->ended)) flush();
  if (open_) return *open_;
  std::unique_ptr<Batch> batch = spare_batch(kind);
  batch->commands.begin();
  batch->count = batch->query_count = 0;
  batch->ended = false;
  batch->value = timeline_->submitted + 1;
  // Only on one queue do barriers order the batches.
  if (kind != last_kind_) awaited_.push_back({timeline_, batch->value - 1});
  last_kind_ = kind;
  batch->awaited.swap(awaited_);
  open_ = std::move(batch);
  return *open_;
}

Stream::Batch& Stream::next_command(Kind kind) {
  if (open_ && open_->count >= most_commands) flush();
  Batch& batch = open(kind);
  ++batch.count;
  return batch;
}

Point Stream::end() {
  context_.require_not_lost();
  if (!awaited_.empty()) open(last_kind_);
  return {timeline_, open_ ? open_->value : timeline_->submitted.load()};
}

Timestamp Stream::timestamp() {
  if (context_.adapter.timestamp_bits == 0) return {end(), nullptr};
  if (open_ && open_->query_count == most_queries) flush();
  const Functions& vk = context_.vk;
  // A transfer queue can neither reset queries nor copy their results.
  Batch& batch = open(Kind::compute);
  if (!batch.queries) {
    batch.queries = context_.make(vk.CreateQueryPool, vk.DestroyQueryPool,
                                  {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                   .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                   .queryCount = most_queries},
                                  "vkCreateQueryPool");
  }
  if (batch.query_count == 0) {
    batch.results = std::make_shared<Arguments>(pool_);
    batch.result_slot = batch.results->take(sizeof(std::uint64_t) * most_queries);
    vk.CmdResetQueryPool(batch.commands.handle(), batch.queries.get(), 0, most_queries);
  }
  vk.CmdWriteTimestamp(batch.commands.handle(), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT,
                       batch.queries.get(), batch.query_count);
  const auto* const results = reinterpret_cast<const std::uint64_t*>(batch.result_slot.data);
  return {{timeline_, batch.value}, {batch.results, results + batch.query_count++}};
}

// A wait holds back a whole submission, so what was queued before it goes first.
void Stream::wait_for(const Point& point) {
  context_.require_not_lost();
  if (point.timeline == timeline_) return;
  flush();
  awaited_.push_back(point);
}

void Stream::finish_recording(Batch& batch) {
  if (batch.query_count != 0) {
    batch.commands.full_barrier();
    context_.vk.CmdCopyQueryPoolResults(batch.commands.handle(), batch.queries.get(), 0,
                                        batch.query_count, batch.result_slot.buffer,
                                        batch.result_slot.offset, sizeof(std::uint64_t),
                                        VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
  }
  batch.commands.full_barrier();
  batch.ended = true;
  try {
    batch.commands.end();
  } catch (const hal::Failure& failure) {
    context_.lose(failure);  // this is where a driver says that it could not record a command
  }
}

// If it fails for want of memory, the batch is as it was.
void Stream::submit(Batch& batch) {
  std::vector<VkSemaphore> semaphores;
  std::vector<std::uint64_t> values;
  for (const Point& point : batch.awaited) {
    semaphores.push_back(point.timeline->handle());
    values.push_back(point.value);
  }
  const std::vector<VkPipelineStageFlags> stages(values.size(), VK_PIPELINE_STAGE_ALL_COMMANDS_BIT);
  const auto waits = static_cast<std::uint32_t>(values.size());
  VkCommandBuffer commands = batch.commands.handle();
  VkSemaphore own = timeline_->handle();
  const VkTimelineSemaphoreSubmitInfo points{
      .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
      .waitSemaphoreValueCount = waits,
      .pWaitSemaphoreValues = values.data(),
      .signalSemaphoreValueCount = 1,
      .pSignalSemaphoreValues = &batch.value};
  const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                          .pNext = &points,
                          .waitSemaphoreCount = waits,
                          .pWaitSemaphores = semaphores.data(),
                          .pWaitDstStageMask = stages.data(),
                          .commandBufferCount = 1,
                          .pCommandBuffers = &commands,
                          .signalSemaphoreCount = 1,
                          .pSignalSemaphores = &own};
  Queue& queue = batch.commands.kind == Kind::transfer ? *context_.transfer_queue() : queue_;
  const std::scoped_lock lock(queue.mutex);
  context_.check(context_.vk.QueueSubmit(queue.handle, 1, &info, VK_NULL_HANDLE), "vkQueueSubmit");
}

void Stream::flush() {
  context_.require_not_lost();
  if (!open_) return;
  if (!open_->ended) finish_recording(*open_);
  submit(*open_);
  timeline_->submitted = open_->value;
  pending_.push_back(std::move(open_));
}

}  // namespace tenon::vulkan
