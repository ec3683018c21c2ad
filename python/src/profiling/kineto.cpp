#define USE_KINETO
#define FMT_HEADER_ONLY
#include "profiling/kineto.hpp"

#include <libkineto.h>
#include <output_base.h>
#include <torch/csrc/profiler/standalone/privateuse1_profiler.h>

#include <ctime>
#include <map>
#include <tenon/error.hpp>
#include <tenon/subscription.hpp>

namespace torch_tenon {
namespace {

using libkineto::ActivityType;
using std::chrono::nanoseconds;

nanoseconds now(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + nanoseconds(time.tv_nsec);
}

class Session;
auto& running_mutex = *new std::mutex;
Session* running = nullptr;  // under it
auto& opened = *new std::map<c10::DeviceIndex, const tenon::Device*>;

class Session final : public libkineto::IActivityProfilerSession {
 public:
  ~Session() override { end(); }

  void start() override {
    const std::scoped_lock lock(running_mutex);
    running = this;
    to_wall_clock_ = now(CLOCK_REALTIME) - now(CLOCK_BOOTTIME);
    for (const auto& [index, device] : opened) follow(index, *device);
  }

  void stop() override { end(); }

  void follow(c10::DeviceIndex index, const tenon::Device& device) try {
    subscriptions_.emplace_back(device, [this, index](const tenon::FinishedCommand& command) {
      const std::scoped_lock lock(mutex_);
      if (command.start && command.end) commands_.emplace_back(index, command);
    });
  } catch (const tenon::Error& error) {
    errors_.emplace_back(error.what());
  }

  void pushCorrelationId(std::uint64_t id) override {
    const std::scoped_lock lock(mutex_);
    Thread& thread = threads_[std::this_thread::get_id()];
    thread.open.push_back(id);
    thread.changes.emplace_back(now(CLOCK_BOOTTIME), id);
  }

  void popCorrelationId() override {
    const std::scoped_lock lock(mutex_);
    Thread& thread = threads_[std::this_thread::get_id()];
    if (!thread.open.empty()) thread.open.pop_back();
    thread.changes.emplace_back(now(CLOCK_BOOTTIME), thread.open.empty() ? 0 : thread.open.back());
  }

  void processTrace(libkineto::ActivityLogger& /*logger*/) override {}

  void processTrace(libkineto::ActivityLogger& logger, libkineto::getLinkedActivityCallback linked,
                    std::int64_t start, std::int64_t /*end*/) override {
    static const libkineto::TraceSpan span(0, 0, "tenon");
    std::map<std::pair<int, std::string>, int> streams;
    for (const auto& [index, command] : commands_) {
      const auto [stream, is_new] = streams.try_emplace({index, command.stream}, streams.size());
      if (is_new) {
        logger.handleDeviceInfo(
            {index, libkineto::kExceedMaxPid + index, "tenon", "tenon:" + std::to_string(index)},
            start);
        logger.handleResourceInfo({stream->second, stream->second, index, command.stream}, start);
      }
      buffer_->emplace_activity(span, ActivityType::CONCURRENT_KERNEL, command.name);
      libkineto::GenericTraceActivity& activity = *buffer_->activities.back();
      activity.startTime = (command.start.value_or(nanoseconds()) + to_wall_clock_).count();
      activity.endTime = (command.end.value_or(nanoseconds()) + to_wall_clock_).count();
      activity.device = index;
      activity.resource = stream->second;
      activity.id = static_cast<std::int32_t>(buffer_->activities.size());
      activity.linked = linked(static_cast<std::int32_t>(caller_of(command)));
      logger.handleGenericActivity(activity);
    }
  }

  std::vector<std::string> errors() override { return errors_; }
  std::unique_ptr<libkineto::DeviceInfo> getDeviceInfo() override { return nullptr; }
  std::vector<libkineto::ResourceInfo> getResourceInfos() override { return {}; }
  std::unique_ptr<libkineto::CpuTraceBuffer> getTraceBuffer() override {
    return std::move(buffer_);
  }

 private:
  struct Thread {
    std::vector<std::uint64_t> open;
    std::vector<std::pair<nanoseconds, std::uint64_t>> changes;  // of the innermost operator
  };

  void end() {
    const std::scoped_lock lock(running_mutex);
    if (running == this) running = nullptr;
    subscriptions_.clear();
  }

  std::uint64_t caller_of(const tenon::FinishedCommand& command) {
    const auto& changes = threads_[command.thread].changes;
    const auto after = std::ranges::upper_bound(changes, command.queued, {},
                                                [](const auto& change) { return change.first; });
    return after == changes.begin() ? 0 : std::prev(after)->second;
  }

  std::mutex mutex_;
  std::map<std::thread::id, Thread> threads_;
  std::vector<std::pair<int, tenon::FinishedCommand>> commands_;
  std::vector<tenon::Subscription> subscriptions_;
  std::vector<std::string> errors_;
  nanoseconds to_wall_clock_{};
  std::unique_ptr<libkineto::CpuTraceBuffer> buffer_ =
      std::make_unique<libkineto::CpuTraceBuffer>();
};

class Profiler final : public libkineto::IActivityProfiler {
 public:
  const std::string& name() const override { return name_; }
  const std::set<ActivityType>& availableActivities() const override { return activities_; }

  std::unique_ptr<libkineto::IActivityProfilerSession> configure(
      const std::set<ActivityType>& wanted, const libkineto::Config& /*config*/) override {
    return wanted.contains(ActivityType::CONCURRENT_KERNEL) ? std::make_unique<Session>() : nullptr;
  }

  std::unique_ptr<libkineto::IActivityProfilerSession> configure(
      std::int64_t /*start*/, std::int64_t /*duration*/, const std::set<ActivityType>& wanted,
      const libkineto::Config& config) override {
    return configure(wanted, config);
  }

 private:
  std::string name_ = "tenon";
  std::set<ActivityType> activities_{ActivityType::CONCURRENT_KERNEL};
};

}  // namespace

void register_with_torch_profiler() {
  torch::profiler::impl::PrivateUse1ProfilerRegistry::instance().registerFactory(
      [] { return std::make_unique<Profiler>(); });
}

void announce_to_torch_profiler(c10::DeviceIndex index, const tenon::Device& device) {
  const std::scoped_lock lock(running_mutex);
  opened[index] = &device;
  if (running != nullptr) running->follow(index, device);
}

}  // namespace torch_tenon
