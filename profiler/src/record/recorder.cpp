#include "record/recorder.hpp"

#include <sys/file.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <system_error>
#include <thread>

#include "record/ring_folder.hpp"
#include "record/translator.hpp"
#include "rings/clock_map.hpp"
#include "rings/mapping.hpp"
#include "tenon/error.hpp"
#include "tenon/hal/descriptor.hpp"

namespace tenon::profiler {
namespace {

namespace fs = std::filesystem;

// The kernel keeps time by the counter only if it runs evenly, and in step on all cores.
bool kernel_trusts_tsc() {
  hal::reserve_standard_descriptors();
  std::string source;
  std::ifstream("/sys/devices/system/clocksource/clocksource0/current_clocksource") >> source;
  return source == "tsc";
}

// In nanoseconds.
std::uint64_t cost_of_ticks(bool use_tsc) {
  constexpr int readings = 1000;
  const std::int64_t began = rings::thread_time();
  for (int i = 0; i < readings; ++i) rings::ticks(use_tsc);
  return static_cast<std::uint64_t>(rings::thread_time() - began) / readings;
}

std::shared_ptr<rings::Control> make_control(const std::string& folder,
                                             const RecorderOptions& options) {
  auto control = std::static_pointer_cast<rings::Control>(
      rings::map_file(folder + "/control", sizeof(rings::Control)).data);
  if (!control)
    throw Error(ErrorCode::io, "cannot write in " + folder + ": " + std::strerror(errno));
  control->version = rings::format_version;
  control->use_tsc = kernel_trusts_tsc();
  control->ring_capacity = std::bit_floor(
      std::clamp<std::uint64_t>(options.buffer_bytes / sizeof(rings::Record), 256, 1 << 26));
  std::string joined;
  for (const std::string& option : options.device_options) joined += option + '\0';
  if (joined.size() >= control->device_options.size()) {
    throw Error(ErrorCode::invalid_argument, "the device options are longer than 1,000 bytes");
  }
  std::ranges::copy(joined, control->device_options.begin());
  return control;
}

// The reading side of a ring. Its header is copied, since the other process might scribble on it.
struct RingReader {
  std::shared_ptr<rings::RingHeader> header;
  std::uint64_t capacity = 0;
  std::uint32_t index = 0;
  bool of_device = false;
  std::uint64_t tail = 0;
  std::uint64_t head = 0;  // as of `look`

  void look() {
    head = std::clamp(header->head.load(std::memory_order_acquire), tail, tail + capacity);
  }

  // Takes the records up to `head`, and gives their room back bit by bit.
  template <typename Take>
  void drain(Take take) {
    const auto* records = reinterpret_cast<const rings::Record*>(header.get() + 1);
    while (tail != head) {
      const std::uint64_t stop = std::min(head, tail + 1024);
      for (; tail != stop; ++tail) take(rings::Record{records[tail & (capacity - 1)]});
      header->tail.store(tail, std::memory_order_release);
    }
  }
};

// Its constructor and `add_ring` throw std::system_error if descriptors or memory are short.
class Process {
 public:
  Process(const fs::path& names, Output& output) : names_path_(names), translator_(output) {
    names_ = open(names.c_str(), O_RDONLY | O_CLOEXEC);
    if (names_ < 0 && errno != ENOENT) throw std::system_error(errno, std::generic_category());
  }
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() {
    if (names_ >= 0) ::close(names_);
  }

  void add_ring(const fs::path& path) {
    const rings::Mapping mapping = rings::map_file(path);
    if (!mapping.data) throw std::system_error(errno, std::generic_category());
    unlink(path.c_str());  // the mappings keep it, and the folder stays quick to list
    if (mapping.size < sizeof(rings::RingHeader)) return;
    auto header = std::static_pointer_cast<rings::RingHeader>(mapping.data);
    const RingReader ring{header, header->capacity, header->index, header->of_device != 0};
    if (std::has_single_bit(ring.capacity) &&
        sizeof(rings::RingHeader) + ring.capacity * sizeof(rings::Record) <= mapping.size) {
      rings_.push_back(ring);
    }
  }

  // Counts the rounds since the process let go of its lock, by leaving or by dying.
  void check_presence() {
    if (rounds_absent_ > 0 || names_ < 0 || flock(names_, LOCK_SH | LOCK_NB) == 0) ++rounds_absent_;
  }
  // A device's ring is drained in the round after the one that finds it.
  bool exhausted() const { return rounds_absent_ >= 2; }

  void look(bool at_devices) {
    for (RingReader& ring : rings_) {
      if (ring.of_device == at_devices) ring.look();
    }
  }

  // Returns the number of records.
  std::uint64_t drain(const detail::ClockMap& clock) {
    read_declarations();
    std::uint64_t count = 0;
    for (RingReader& ring : rings_) {
      count += ring.head - ring.tail;
      if (ring.of_device) continue;
      ring.drain([&](const rings::Record& record) {
        translator_.take_host(ring.index, record,
                              clock.to_host(static_cast<std::int64_t>(record.time)));
      });
    }
    for (RingReader& ring : rings_) {
      ring.drain([&](const rings::Record& record) { translator_.take_work(record); });
    }
    return count;
  }

  void close(std::int64_t time) {
    translator_.close(time);
    unlink(names_path_.c_str());
  }

 private:
  void read_declarations() {
    std::array<char, 1 << 14> chunk;
    for (ssize_t got = 0; (got = read(names_, chunk.data(), chunk.size())) > 0;)
      unread_.append(chunk.data(), got);
    std::size_t used = 0;
    for (rings::Declaration next{}; unread_.size() - used >= sizeof next;) {
      std::memcpy(&next, &unread_[used], sizeof next);
      if (unread_.size() - used - sizeof next < next.size) break;
      translator_.declare(next, unread_.substr(used + sizeof next, next.size));
      used += sizeof next + next.size;
    }
    unread_.erase(0, used);
  }

  fs::path names_path_;
  int names_ = -1;
  std::string unread_;
  int rounds_absent_ = 0;
  std::vector<RingReader> rings_;
  Translator translator_;
};

}  // namespace

struct Recorder::State {
  RingFolder folder;
  std::shared_ptr<rings::Control> control;
  Output output;
  detail::ClockMap clock;
  std::map<std::string, Process> processes;
  bool joined = false;
  std::uint64_t records = 0;
  std::int64_t drain_time = 0;
  std::error_code shortage;  // why the last round left files in the folder unread

  State(const std::string& path, const RecorderOptions& options)
      : control(make_control(folder.path(), options)),
        output{TraceWriter(path, rings::boot_time()), std::min(options.max_bytes, largest_trace)} {
    read_clocks();
  }

  // The narrowest of a few brackets is the one least likely to have been interrupted.
  void read_clocks() {
    std::uint64_t narrowest = UINT64_MAX;
    std::uint64_t ticks = 0;
    std::int64_t time = 0;
    for (int attempt = 0; attempt < 5; ++attempt) {
      const std::uint64_t before = rings::ticks(control->use_tsc);
      const std::int64_t now = rings::boot_time();
      const std::uint64_t width = rings::ticks(control->use_tsc) - before;
      if (width >= narrowest) continue;
      narrowest = width;
      ticks = before + width / 2;
      time = now;
    }
    clock.add(static_cast<std::int64_t>(ticks), time);
  }

  void find_new_files() try {
    shortage.clear();
    hal::reserve_standard_descriptors();
    for (const auto& entry : fs::directory_iterator(folder.path())) {
      const fs::path& path = entry.path();
      const bool is_ring = path.extension() == ".ring";
      if (!is_ring && path.extension() != ".names") continue;
      const std::string stem = path.stem().stem();
      Process& process =
          processes.try_emplace(stem, path.parent_path() / (stem + ".names"), output).first->second;
      if (is_ring) process.add_ring(path);
      joined = true;
    }
  } catch (const std::system_error& error) {
    shortage = error.code();
  }
};

Recorder::Recorder(const std::string& path, const RecorderOptions& options)
    : state_(std::make_unique<State>(path, options)) {}

Recorder::~Recorder() { stop(); }

const std::string& Recorder::folder() const { return state_->folder.path(); }

void Recorder::start() {
  state_->output.writer.restart(rings::boot_time());
  state_->control->state = rings::State::recording;
}

void Recorder::stop() { state_->control->state = rings::State::finished; }

bool Recorder::drain() {
  const std::int64_t began = rings::thread_time();
  // In this order, each record's launch, names and clock reading are known before it is taken.
  for (auto& [stem, process] : state_->processes) {
    if (!state_->shortage) process.check_presence();
    process.look(true);
  }
  state_->find_new_files();
  for (auto& [stem, process] : state_->processes) process.look(false);
  state_->read_clocks();

  std::uint64_t count = 0;
  for (auto next = state_->processes.begin(); next != state_->processes.end();) {
    count += next->second.drain(state_->clock);
    if (next->second.exhausted() && !state_->shortage) {
      next->second.close(rings::boot_time());
      next = state_->processes.erase(next);
    } else {
      ++next;
    }
  }
  state_->output.writer.flush();
  state_->records += count;
  state_->drain_time += rings::thread_time() - began;
  if (const int error = state_->control->write_error) {
    throw Error(ErrorCode::io,
                "a recorded process cannot write in " + folder() + ": " + std::strerror(error));
  }
  return count >= state_->control->ring_capacity / 16;
}

bool Recorder::joined() const { return state_->joined; }

std::uint64_t Recorder::bytes() const { return state_->output.writer.size(); }

TraceWriter::Totals Recorder::finish(std::optional<int> exit_status) {
  constexpr int most_rounds = 400;  // a process that is stopped never leaves
  stop();
  drain();
  for (int round = 0; round < most_rounds && !state_->processes.empty(); ++round) {
    if (round >= 2) std::this_thread::sleep_for(period);
    drain();
  }
  if (state_->shortage) {
    throw Error(ErrorCode::io,
                "cannot read the records in " + folder() + ": " + state_->shortage.message());
  }
  const std::int64_t now = rings::boot_time();
  for (auto& [stem, process] : state_->processes) process.close(now);
  TraceWriter::Totals totals = state_->output.totals;
  totals.dropped += state_->control->dropped;
  totals.exit_status = exit_status;
  // Writing a record costs about as much as reading the clock.
  totals.overhead = static_cast<std::int64_t>(
      state_->control->launch_cost + state_->records * cost_of_ticks(state_->control->use_tsc));
  totals.background_cost =
      state_->drain_time + static_cast<std::int64_t>(state_->control->collection_cost);
  state_->output.writer.finish(now, totals);
  return totals;
}

}  // namespace tenon::profiler
