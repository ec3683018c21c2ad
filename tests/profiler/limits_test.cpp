// The reader past its limits, and on traces that are wide or deep below them.
#include <fstream>

#include "support/memory_cap.hpp"
#include "traces.hpp"

namespace tenon::profiler {
namespace {

using tenon::testing::run_capped;

constexpr std::uint64_t mib = 1 << 20;

Outcome report_within(std::uint64_t bytes, const std::string& path) {
  return run_capped(bytes, {build_dir() / "bin/tenon-prof", "report", path});
}

void expect_refusal(const std::string& path, const std::string& cause, std::uint64_t bytes) {
  const Outcome outcome = report_within(bytes, path);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr(path + " " + cause));
}

// A trace of one kernel that goes on with `tail`.
const std::string& ending_in(Synthetic& run, const std::string& tail) {
  run.kernel("add", us);
  run.writer.flush();
  std::ofstream(run.path, std::ios::binary | std::ios::app) << tail;
  return run.path;
}

std::string varint(std::uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

std::string packet(const std::string& body) { return '\x0a' + varint(body.size()) + body; }

// These two are of fields that the reader does not know.
std::string packet_of_size(std::size_t size) {
  return packet('\x0a' + varint(size - 4) + std::string(size - 4, 'x'));
}
std::string packet_of_depth(std::size_t depth) {
  return packet(std::string(depth, '\x0b') + std::string(depth, '\x0c'));
}

TEST(Limits, AFileThatIsTooLargeOrEndlessIsRefusedUnread) {
  Synthetic run;
  std::filesystem::resize_file(run.finish(), largest_trace + 1);
  expect_refusal(run.path, "is larger than the limit of 64.0 GiB", 16 * mib);
  expect_refusal("/dev/zero", "is not a trace", 16 * mib);
}

TEST(Limits, PacketsAreReadUpToTheirSizeAndDepth) {
  Synthetic run;
  const std::string largest = packet_of_size(largest_packet);
  const std::string deepest = packet_of_depth(deepest_packet);
  run.kernel("add", us);
  const std::string whole = read_file(run.finish());
  write_file(run.path, largest + largest + largest + deepest + whole);
  EXPECT_TRUE(read_trace(run.path).complete);
}

TEST(Limits, ALargerOrDeeperPacketIsRefused) {
  const std::string too_large = "is larger than the limit of 1.00 MiB";
  const std::string too_deep = "is damaged, or nests deeper than the limit of 16";
  for (const auto& [bytes, cause] : {std::pair{packet_of_size(largest_packet + 1), too_large},
                                     {'\x0a' + varint(std::uint64_t{1} << 40), too_large},
                                     {packet_of_depth(deepest_packet + 1), too_deep},
                                     {packet_of_depth(largest_packet / 2), too_deep}}) {
    Synthetic run;
    ending_in(run, bytes + packet(""));
    expect_refusal(run.path,
                   "has a packet at byte " + std::to_string(run.writer.size()) + " that " + cause,
                   16 * mib);
  }
}

TEST(Limits, ZerosThatACrashLeftAtTheEndCutTheTraceOff) {
  Synthetic run;
  const Trace trace = read_trace(ending_in(run, "\x0a\x20" + std::string(4096, '\0')));
  EXPECT_EQ(trace.event_count(), 2U);
  EXPECT_FALSE(trace.complete);
}

TEST(Limits, TooManyDevicesInOneProcessAreRefused) {
  Synthetic run;
  for (std::size_t i = 0; i < most_devices_of_process; ++i) {
    run.writer.add_device(run.process, "device " + std::to_string(i), "", "plugin");
  }
  expect_refusal(run.finish(), "has a process with more than the limit of 1,024 devices", 16 * mib);
}

TEST(LongLimits, SlicesThatNestTooDeeplyAreRefused) {
  Synthetic run;
  for (std::size_t depth = 0; depth <= deepest_slice; ++depth) run.open(Kind::span, "open");
  expect_refusal(run.finish(), "nests slices deeper than the limit of 1,048,576", 128 * mib);
}

TEST(Limits, TheDelaysOfAThreadAreNotKeptForEachOfItsDevices) {
  Synthetic run;
  for (int i = 0; i < 200; ++i) {
    const auto device = run.writer.add_device(run.process, std::to_string(i), "", "plugin");
    run.host(Kind::launch, "add", us, {{Key::track, static_cast<std::int64_t>(device)}});
  }
  for (int i = 0; i < 10'000; ++i, run.now += us) run.host(Kind::staging, "staging", us);
  const Outcome outcome = report_within(24 * mib, run.finish());
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

// A pass over the trace for each device would not end within the limit on processor time.
TEST(LongLimits, ManyProcessesCostNoMoreEachThanAFew) {
  constexpr int count = 60'000;
  Synthetic run;
  for (int pid = 2; pid < 2 + count; ++pid) {
    const auto device =
        run.writer.add_device(run.writer.add_process(pid, {}), "test:0", "", "plugin");
    const auto lane = run.writer.add_lane(device, "compute");
    for (int i = 0; i < 4; ++i, run.now += 2 * us) run.work(lane, Kind::kernel, "add", us);
  }
  const Outcome outcome = run_capped(
      256 * mib, {"prlimit", "--cpu=60", build_dir() / "bin/tenon-prof", "report", run.finish()});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("60,001 processes"));
}

}  // namespace
}  // namespace tenon::profiler
