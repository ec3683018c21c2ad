// The simulated device, and the things that a host makes from it.
#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "npusim/control.h"
#include "tenon/hal/helper.hpp"
#include "touches.hpp"

namespace npusim {

namespace hal = tenon::hal;
using Lock = std::unique_lock<std::mutex>;
class Device;

inline constexpr std::uint32_t device_count = 2;

// A breach of the contract by the host.
struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void demand(bool condition, const char* otherwise) {
  if (!condition) throw Violation(otherwise);
}

// What a device's options say.
struct Settings {
  // Throws hal::Failure for a bad index or option.
  Settings(std::uint32_t index, const char* const* options);

  tenon_device_info info{};
  std::string label;
  std::uint64_t seed;
  std::uint32_t lag_milliseconds;
  std::uint32_t max_graphs;
  std::uint32_t queue_depth;  // 0: no limit
  std::uint32_t batch;        // the most commands that a stream holds back
  std::uint64_t fail_call;
  std::uint64_t lose_call;
  double clock_offset_seconds;
  double clock_drift_ppm;
  bool late_records;
  bool engines;
  std::vector<std::string_view> operators;  // the only ones offered, unless it is empty
  bool one_node_maps;
  bool f64;
};

// What a test sees and sets of the devices with one label. Its mutex guards those devices too.
struct Panel {
  // The panel with that label; for an empty one, a new panel that no test can reach.
  static std::shared_ptr<Panel> find(const std::string& label);

  // Counts and logs a race or a violation.
  void complain(npusim_counter kind, const std::string& text);

  std::mutex mutex;
  std::condition_variable changed;
  std::array<std::uint64_t, NPUSIM_COUNTER_COUNT> counters{};
  std::map<std::uint64_t, int> holds;
  std::uint64_t fail_at = 0;  // a value of NPUSIM_CALLS, or 0
  std::uint64_t lose_at = 0;
  tenon_status fail_status = TENON_IO_ERROR;
  std::string first_complaint;
  std::vector<std::shared_ptr<Device>> devices;
};

// For each stream's lane, how many of its commands are known to come first. The checks rest on this
// knowledge and not on what happens to have run, so a wrong host is caught under every schedule.
class Clock {
 public:
  std::uint64_t at(std::size_t lane) const { return lane < counts_.size() ? counts_[lane] : 0; }
  void raise(std::size_t lane, std::uint64_t count);
  void join(const Clock& other);
  bool covers(const Clock& other) const;

 private:
  std::vector<std::uint64_t> counts_;
};

enum class Type : std::uint8_t { device, buffer, stream, event, kernel, graph };

// Anything that has a handle.
struct Object : std::enable_shared_from_this<Object> {
  virtual ~Object() = default;

  Device* device = nullptr;
  void* handle = nullptr;  // null once released
  Clock last_use;          // by commands
};

// Bytes that read as NaN in any float, and as -1 in any integer.
void poison(std::byte* data, std::uint64_t bytes);

class Buffer : public Object {
 public:
  static constexpr Type type = Type::buffer;

  Buffer(bool is_pinned, std::uint64_t size, void* adopted_memory = nullptr);
  ~Buffer() override;

  // Device memory is poisoned when first reached, so that a large buffer costs little.
  std::byte* reach(std::uint64_t begin, std::uint64_t end);

  const bool pinned;
  const bool adopted;
  const std::uint64_t bytes;
  std::byte* const data;
  Clock birth;  // the point at which the "gc" table allocated it
  // By lane and by whether they write, until the host has seen them all finish.
  std::map<std::pair<std::size_t, bool>, LastTouches> touches;
  std::vector<const Touch*> transfers;  // of the "storage" table, in progress

 private:
  std::vector<bool> reached_;
};

struct Use {
  std::shared_ptr<Buffer> buffer;
  Touch touch;
};

// The uses since the last command that was not independent. Throws a Violation for a false claim.
class Unordered {
 public:
  void add(const std::vector<Use>& uses, std::uint64_t flags, std::uint64_t number = 1,
           std::uint64_t finished = 0);

 private:
  struct Entry {
    std::weak_ptr<Buffer> buffer;
    Touch touch;
    std::uint64_t number;
  };
  std::deque<Entry> entries_;
};

// A kernel or a copy, ready to run. It may throw a Violation.
struct Step {
  std::function<void()> run;
  const char* engine;
  std::vector<std::function<void()>> afterwards{};  // what a graph does for its values' roles
};

// What a command does: one step, or all the steps of a graph.
struct Work {
  std::vector<Step> steps;
  std::vector<Use> uses;
  bool is_graph = false;
};

struct Event : Object {
  static constexpr Type type = Type::event;

  Clock clock;
  tenon_status state = TENON_BUSY;
  bool timed = false;
  bool held_back = false;
  std::int64_t time = 0;
};

// One of its first four members is set.
struct Command {
  std::shared_ptr<const Work> work;
  std::shared_ptr<Event> awaited;
  std::shared_ptr<Event> signalled;
  std::uint64_t freed_bytes = 0;
  std::uint64_t correlation = 0;
  std::uint64_t ticket = 0;  // its place among all the device's commands
};

struct Stream : Object {
  static constexpr Type type = Type::stream;

  std::size_t number = 0;
  std::size_t lane = 0;
  Clock clock;
  std::deque<Command> queue;
  std::size_t held_back = 0;  // of the last in the queue, which cannot start before a flush
  std::size_t held_work = 0;  // those of them that are not events or waits
  Unordered unordered;
  std::atomic<int> callers = 0;
  std::thread::id native_thread;  // between begin_native and end_native
  std::uint64_t native_correlation = 0;
  std::int64_t native_start = 0;
};

struct Record {
  std::uint32_t graph_node;
  std::uint64_t correlation;
  std::int64_t start;
  std::int64_t end;
  const char* engine;
};

// Commands run one at a time and as late as they can: on the thread of a host that waits for them,
// or on the device's own thread once they have lain for a while. Members need the panel's lock.
class Device : public Object {
 public:
  static constexpr Type type = Type::device;

  explicit Device(const Settings& chosen);

  void start();
  // Releases the lock.
  void stop(Lock& lock);

  std::uint64_t& counter(npusim_counter which) const { return panel->counters[which]; }
  // Nanoseconds on the device's clock, at that time of the host's.
  std::int64_t clock_at(std::int64_t host_time) const;
  std::int64_t now() const;
  void note(const Record& record);

  // A lane is a stream's place in every Clock. It passes to a new stream, which goes on counting,
  // once the host has seen all its commands finish. So clocks do not grow with each stream made.
  void take_lane(Stream& stream);
  void leave_lane(const Stream& stream);

  // Gives the stream's next command a number, and returns it.
  std::uint64_t advance(Stream& stream) const;
  void queue(Stream& stream, Command command);
  void flush(Stream& stream);
  // Also checks the work's order against the other streams. Returns the command's number.
  std::uint64_t queue_work(Stream& stream, std::shared_ptr<const Work> work,
                           std::uint64_t correlation, std::uint64_t flags = 0);
  // Complains if the touch conflicts with one that `known` does not cover.
  void check_order(Buffer& buffer, const Touch& touch, const Clock& known) const;
  // Whether the host has seen all of `clock` finish, or need not.
  bool seen_finished(const Clock& clock) const { return lost || host_clock.covers(clock); }

  // These release the lock while a command runs.
  void run_until(Lock& lock, const std::function<bool()>& finished);
  void run_all(Lock& lock, std::uint64_t last_ticket = UINT64_MAX);
  void wait_for_running_command(Lock& lock);

  void lose();
  // Tells the device's thread that a command may have become ready.
  void wake() { work_arrived_.notify_one(); }

  const Settings settings;
  const std::shared_ptr<Panel> panel;
  bool lost = false;
  Clock host_clock;
  std::array<std::uint64_t, 6> live{};  // handles, by Type
  std::vector<std::shared_ptr<Stream>> streams;
  std::uint64_t device_bytes = 0;  // given out, waiting to be released, or cached
  std::uint64_t cached_bytes = 0;
  std::uint64_t pinned_bytes = 0;
  bool profiling = false;
  std::vector<Record> records;
  std::uint64_t dropped_records = 0;

 private:
  struct Lane {
    std::size_t stream_number;
    std::uint64_t last_command = UINT64_MAX;  // known once the stream is destroyed
  };

  // The bytes that a touch stands in the way of: its own, or the whole of an indivisible buffer.
  std::pair<std::uint64_t, std::uint64_t> extent(const Buffer& buffer, const Touch& touch) const;
  bool ready(const Stream& stream, std::uint64_t last_ticket) const;
  Stream* choose(std::uint64_t last_ticket);
  void run_next(Lock& lock, Stream& stream);
  void run_work(Lock& lock, const Work& work, std::uint64_t correlation);
  void run_leftovers();
  std::uint64_t draw();

  const std::int64_t opened_at_;
  std::uint64_t random_;
  std::vector<Lane> lanes_;
  std::size_t previous_stream_ = 0;
  std::uint64_t tickets_ = 0;
  bool running_ = false;
  bool stopping_ = false;
  std::condition_variable work_arrived_;
  std::condition_variable stop_asked_;
  std::thread thread_;
};

}  // namespace npusim
