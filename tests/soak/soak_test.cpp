// Eight threads work on three plugins while a profile is recorded, and nothing may grow.
// SOAK_ROUNDS in the environment sets the long form's length.
#include <barrier>
#include <optional>
#include <set>
#include <thread>

#include "file/trace.hpp"
#include "gauges.hpp"
#include "support/devices.hpp"
#include "tenon/profiler.hpp"
#include "work.hpp"

namespace tenon::soak {
namespace {

using profiler::Kind;
using ::testing::IsEmpty;

constexpr int thread_count = 8;
constexpr int rounds_per_recording = 16;

// A run is cut into stretches, with a quiet point after each. The readings of two windows are
// compared: one after warm-up, and one at the end. The devices are trimmed only in the windows, so
// that their caches have most of the run in which to show growth.
constexpr int stretch_count = 12;
constexpr int warm_up_stretches = 2;
constexpr int window = 2;
constexpr std::uint64_t most_cached_bytes = 128 << 20;

// Records into one file after another.
class Profile {
 public:
  // Starts a recording, after which the one before it is read back.
  void restart() {
    const bool had_one = recording_.has_value();
    if (had_one) recording_->stop();
    recording_.emplace(path(++count_));
    if (had_one) read_back(path(count_ - 1));
  }

  void stop() {
    recording_->stop();
    recording_.reset();
    read_back(path(count_));
  }

  const std::set<Kind>& kinds_seen() const { return kinds_; }

 private:
  std::string path(int number) const { return folder_ / std::to_string(number % 2); }

  void read_back(const std::string& file) {
    const profiler::Trace trace = profiler::read_trace(file);
    EXPECT_TRUE(trace.complete);
    for (const profiler::Slice& slice : trace.slices) {
      ASSERT_NE(slice.kind, Kind::unknown);
      ASSERT_LE(slice.start, slice.end);
      ASSERT_NE(slice.track, 0U);
      kinds_.insert(slice.kind);
    }
  }

  const testing::TempDir folder_;
  std::optional<profiler::Recording> recording_;
  int count_ = 0;
  std::set<Kind> kinds_;
};

class Soak : public ::testing::Test {
 protected:
  void run(const Device& third, int rounds) {
    devices_ = {open_device("cpu"), simulator_.device(), third};
    for (const Device& device : devices_) world_.sites.emplace_back(device);
    rounds_per_stretch_ = (rounds + stretch_count - 1) / stretch_count;
    std::printf("%d rounds on cpu, the npusim simulator and %s\n",
                rounds_per_stretch_ * stretch_count, third.name().c_str());

    std::vector<Reading> early, late;
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < thread_count; ++thread) {
      threads.emplace_back([this, thread] { work(thread); });
    }
    for (int stretch = 0; stretch < stretch_count; ++stretch) {
      const bool is_early = stretch >= warm_up_stretches && stretch < warm_up_stretches + window;
      const bool is_late = stretch >= stretch_count - window;
      unless_failed([&] { profile_.restart(); });
      turn_.arrive_and_wait();
      turn_.arrive_and_wait();
      unless_failed([&] {
        come_to_rest(is_early || is_late);
        const Reading reading = read_gauges(devices_);
        print_reading((stretch + 1) * rounds_per_stretch_, reading, stretch == 0);
        if (is_early || is_late) (is_early ? early : late).push_back(reading);
      });
    }
    turn_.arrive_and_wait();
    if (failed_) return;
    EXPECT_THAT(grown(early, late), IsEmpty());
    EXPECT_THAT(profile_.kinds_seen(),
                ::testing::IsSupersetOf({Kind::span, Kind::kernel, Kind::upload, Kind::download,
                                         Kind::replay, Kind::host_step, Kind::save, Kind::load}));
  }

  static Device open_minimal() {
    return open_device(load_plugin(testing::test_plugin_dir() / "libtenon_minimal.so"));
  }

 private:
  // After a failure, every thread still comes to the barrier.
  void unless_failed(const std::function<void()>& step) {
    try {
      if (!failed_) step();
    } catch (const std::exception& error) {
      failed_ = true;
      ADD_FAILURE() << error.what();
    }
  }

  // The threads last for the whole run, so that what each one keeps can add up.
  void work(int thread) {
    const testing::TempDir folder;
    for (int stretch = 0, round = 0; stretch < stretch_count; ++stretch) {
      turn_.arrive_and_wait();
      for (; round < (stretch + 1) * rounds_per_stretch_; ++round) {
        unless_failed([&] {
          run_round(world_, folder.path(), std::uint64_t{thread_count} * round + thread);
          // While the other threads are at work.
          if (thread == 0 && (round + stretch) % rounds_per_recording == 0) profile_.restart();
        });
      }
      turn_.arrive_and_wait();
    }
    turn_.arrive_and_wait();  // for the last reading
  }

  void come_to_rest(bool trim) {
    world_.mailbox.exchange({});
    for (const Site& site : world_.sites) site.cache.set_graph_limit(0);
    for (const Device& device : devices_) device.synchronize();
    profile_.stop();
    for (const Site& site : world_.sites) {
      site.cache.set_graph_limit(2);
      EXPECT_LE(site.device.statistic(Statistic::reserved_bytes) +
                    site.device.statistic(Statistic::pinned_reserved_bytes),
                most_cached_bytes)
          << site.device.name();
      if (trim) site.device.trim();
    }
  }

  testing::Simulator simulator_{"streams=64"};
  std::vector<Device> devices_;
  World world_;
  Profile profile_;
  int rounds_per_stretch_ = 0;
  std::barrier<> turn_{thread_count + 1};
  std::atomic<bool> failed_ = false;
};

TEST_F(Soak, ResultsAreRightAndNothingGrows) { run(open_minimal(), 12); }

using LongSoak = Soak;

int long_rounds() {
  const char* const rounds = std::getenv("SOAK_ROUNDS");
  const int count = rounds == nullptr ? 24000 : static_cast<int>(std::strtol(rounds, nullptr, 10));
  if (count <= 0) throw std::runtime_error("SOAK_ROUNDS needs a positive number");
  return count;
}

TEST_F(LongSoak, ResultsAreRightAndNothingGrows) {
  run(testing::has_device("opencl:0") ? open_device("opencl") : open_minimal(), long_rounds());
}

TEST_F(LongSoak, NorWithVulkan) {
  if (!testing::has_device("vulkan:0")) GTEST_SKIP() << "there is no Vulkan device here";
  run(open_device("vulkan"), long_rounds());
}

}  // namespace
}  // namespace tenon::soak
