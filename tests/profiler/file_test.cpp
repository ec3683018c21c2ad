// Reading files that are old, cut off, damaged or something else.
#include <random>

#include "text.hpp"
#include "traces.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);

namespace tenon::profiler {
namespace {

// From `tenon-slow`, with six kinds of mistake, on the simulator. Never record it anew:
// it stands for the files that users have kept.
std::string version_1() { return read_file(source_dir() / "tests/profiler/data/version1.pftrace"); }

Trace parse(const std::string& bytes) {
  std::istringstream input(bytes);
  return read_trace(input, "FILE");
}

std::string small_trace() {
  Synthetic run;
  run.steps(3, [](Synthetic& same, int) {
    same.kernel("add", us);
    same.host(Kind::compile, "add", ms,
              {same.on_device, {Key::after_warmup, 1}, {Key::operand, "a"}, {Key::extent, 3}});
    same.mark(Kind::memory, {same.on_device, {Key::id, 1}, {Key::bytes, 8}, {Key::live, 8}});
  });
  return read_file(run.finish());
}

TEST(File, Version1StillReads) {
  const Report report = analyse(parse(version_1()));
  EXPECT_TRUE(report.complete);
  EXPECT_EQ(report.steps.count, 6U);
  EXPECT_THAT(kinds_found(report),
              ::testing::IsSupersetOf({"recompile", "device_sync", "redundant_wait", "host_read",
                                       "pageable_copy", "allocator_churn"}));
  EXPECT_GT(report.devices.at(0).busy, 0);
  EXPECT_GT(report.devices.at(0).peak_live, 0);
  EXPECT_EQ(report.counters.at(0).name, "loss");
}

TEST(File, EveryTruncationIsReadAsFarAsItGoes) {
  const std::string bytes = small_trace();
  std::uint64_t events = 0;
  bool readable = false;
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    Trace trace;
    if (thrown_by([&] { trace = parse(bytes.substr(0, size)); }) != "nothing was thrown") {
      ASSERT_FALSE(readable) << size;
      continue;
    }
    readable = true;
    ASSERT_FALSE(trace.complete);
    ASSERT_GE(trace.event_count(), events);
    events = trace.event_count();
    ASSERT_THAT(analyse(trace).warnings, ElementsAre(HasSubstr("cut off")));
  }
  EXPECT_EQ(events, parse(bytes).event_count());
}

TEST(File, SomethingElseIsCalledNoTrace) {
  std::string foreign;
  for (int i = 0; i < 40; ++i) foreign += "\x0a\x02\x40\x01";  // packets that hold only a time
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "it is empty"},
      {"{\"traceEvents\": []}", "does not start like one"},
      {"\n\nSome notes\n", "does not start like one"},
      {"\x1f\x8b\x08", "compressed"},
      {foreign, "another tool"}};
  for (const auto& [bytes, reason] : cases) {
    const std::string message = thrown_by([&input = bytes] { parse(input); });
    EXPECT_THAT(message, HasSubstr("FILE is not a trace"));
    EXPECT_THAT(message, HasSubstr(reason));
  }
}

TEST(File, ALaterVersionIsRefusedByNumber) {
  std::string bytes = small_trace();
  const std::string annotation{8, static_cast<char>(static_cast<int>(Key::version) + 1), 0x20, 1};
  bytes.at(bytes.find(annotation) + 3) = 9;
  EXPECT_THAT(thrown_by([&] { parse(bytes); }), HasSubstr("version 9"));
}

// Returns how many of the damaged files were read and reported on.
int damage(const std::string& original, int rounds) {
  std::mt19937 random(7);
  int reported = 0;
  for (int round = 0; round < rounds; ++round) {
    std::string bytes = original;
    for (int i = 0; i <= round % 4; ++i) {
      bytes[random() % bytes.size()] = static_cast<char>(random() % (round % 2 ? 256 : 12));
    }
    reported += LLVMFuzzerTestOneInput(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                                       bytes.size()) == 0;
  }
  return reported;
}

TEST(File, DamageIsSurvived) { EXPECT_GT(damage(small_trace(), 200), 50); }

TEST(LongFile, DamageIsSurvived) { EXPECT_GT(damage(version_1(), 2000), 400); }

TEST(Text, BytesThatAreNotUtf8AreSpelledOut) {
  EXPECT_EQ(valid_utf8("\xc3\xa9\xf4\x8f\xbf\xbf"), "\xc3\xa9\xf4\x8f\xbf\xbf");
  // Too long a form, a surrogate, a number past the last character, and half a character.
  EXPECT_EQ(valid_utf8("\xc0\x9b \xed\xa0\x80 \xf4\x90\x80\x80 \xe2\x82"),
            R"(\xc0\x9b \xed\xa0\x80 \xf4\x90\x80\x80 \xe2\x82)");
}

TEST(Text, NumbersKeepThreeDigitsAtTheEdgesOfUnits) {
  EXPECT_EQ(duration_text(999), "999 ns");
  EXPECT_EQ(duration_text(999'600), "1.00 ms");
  EXPECT_EQ(duration_text(12'345e9), "12345 s");
  EXPECT_EQ(bytes_text(3 << 20), "3.00 MiB");
  EXPECT_EQ(counted(1'234'567, "step"), "1,234,567 steps");
}

}  // namespace
}  // namespace tenon::profiler
