// tenon-prof as users run it.
#include <csignal>
#include <map>
#include <set>

#include "hostile_names.hpp"
#include "traces.hpp"

namespace tenon::profiler {
namespace {

class Tool : public ::testing::Test {
 protected:
  using Words = std::vector<std::string>;

  Outcome record(const Words& command, const Words& options = {}) const {
    Words words{"record", "-o", path};
    words.insert(words.end(), options.begin(), options.end());
    words.emplace_back("--");
    words.insert(words.end(), command.begin(), command.end());
    return prof(words);
  }

  // Whether the example's slow or mended form yields a finding of its kind.
  bool yields(const std::string& kind, const std::string& device, bool mended, int steps) const {
    Words command{slow, kind, "--device", device, "--steps", std::to_string(steps)};
    if (mended) command.emplace_back("--mended");
    const Outcome outcome = record(command);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    const Report report = analyse(read_trace(path));
    EXPECT_EQ(report.steps.count, steps - 1U);
    const std::vector<Finding> findings = all_findings(report);
    const auto found = std::ranges::find(findings, kind, &Finding::kind);
    if (found == findings.end()) return false;
    EXPECT_THAT(found->span, Not(IsEmpty()));
    return true;
  }

  // Runs a script of this folder, which exits 77 if it lacks something.
  void check_with(const std::string& script, const Words& arguments) const {
    const char* python = std::getenv("TENON_TEST_PYTHON");
    if (python == nullptr) GTEST_SKIP() << "TENON_TEST_PYTHON is not set: use tests/run";
    Words words{python, source_dir() / "tests/profiler" / script};
    words.insert(words.end(), arguments.begin(), arguments.end());
    const Outcome outcome = run(words);
    if (outcome.status == 77) GTEST_SKIP() << outcome.err;
    EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
  }

  const TempDir dir;
  const std::string path = dir / "run.pftrace";
  const std::string subject = build_dir() / "tests/bin/prof_subject";
  const std::string slow = build_dir() / "bin/tenon-slow";
};
using LongTool = Tool;

TEST_F(Tool, RecordsAndReports) {
  for (const std::string device : {"cpu:0", "npusim:0", "npusim:0,late_records=1"}) {
    ASSERT_EQ(record({subject, "work", device}).status, 0);
    EXPECT_EQ(slices_of(read_trace(path), Kind::kernel, "fill").size(), 5U) << device;
    const Outcome report = prof({"report", path});
    EXPECT_EQ(report.status, 0);
    EXPECT_THAT(report.out, ::testing::ContainsRegex("\n  fill +5 "));
    EXPECT_THAT(report.out, HasSubstr("Device " + device));
    EXPECT_EQ(report.err, "");
  }
}

TEST_F(Tool, KeepsWhatADyingProgramRecordedAndPassesOnItsStatus) {
  const std::vector<std::pair<std::string, int>> deaths{{"exit", 7},
                                                        {"abort", 128 + SIGABRT},
                                                        {"kill", 128 + SIGKILL},
                                                        {"interrupt", 128 + SIGINT},
                                                        {"terminate-recorder", 128 + SIGTERM}};
  for (const auto& [how, status] : deaths) {
    SCOPED_TRACE(how);
    EXPECT_EQ(record({subject, "die", how}).status, status);
    const Trace trace = read_trace(path);
    EXPECT_TRUE(trace.complete);
    EXPECT_EQ(trace.exit_status, status);
    EXPECT_EQ(slices_of(trace, Kind::span, "before").size(), 10U);
    EXPECT_GT(slices_of(trace, Kind::span, "dying").at(0).length(), 0);
  }
}

TEST_F(Tool, FiveMillionEventsUnderASmallCapAreAllAccountedFor) {
  const Outcome outcome =
      record({subject, "flood", "5000000"}, {"--max-size", "256KiB", "--buffer", "1MiB"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const Trace trace = read_trace(path);
  EXPECT_GT(trace.event_count(), 1000U);
  EXPECT_EQ(trace.event_count() + trace.dropped, 5'000'000U);
  EXPECT_LE(std::filesystem::file_size(path), 256U << 10);
  // The events' records would take 480 MB.
  long recorder_kib = 0;
  long program_kib = 0;
  ASSERT_TRUE(std::istringstream(outcome.out) >> program_kib >> recorder_kib);
  EXPECT_LT(std::max(program_kib, recorder_kib), 100 << 10);
  EXPECT_THAT(prof({"report", path}).err, HasSubstr("--max-size"));
  const Outcome gate = prof({"diff", path, path, "--fail-above", "10"});
  EXPECT_EQ(gate.status, 1);
  EXPECT_THAT(gate.err, HasSubstr("no steps to compare"));
}

TEST_F(Tool, ChildProcessesAndThreadsLandInOneTrace) {
  ASSERT_EQ(record({"sh", "-c", "\"$0\" family && \"$0\" threads", subject}).status, 0);
  const Trace trace = read_trace(path);
  const auto process_of = [&](const Slice& slice) {
    return trace.tracks[trace.tracks[slice.track].process].number;
  };
  const std::set<int> processes{process_of(slices_of(trace, Kind::span, "parent").at(0)),
                                process_of(slices_of(trace, Kind::span, "forked").at(2)),
                                process_of(slices_of(trace, Kind::kernel, "fill").at(4))};
  EXPECT_EQ(processes.size(), 3U);
  std::map<TrackId, int> by_thread;
  for (const Slice& slice : slices_of(trace, Kind::span, "threaded")) ++by_thread[slice.track];
  EXPECT_EQ(by_thread.size(), 20U);
  EXPECT_THAT(by_thread, ::testing::Each(::testing::Pair(::testing::_, 100)));
}

TEST_F(Tool, ThreadsThatGotNoRingAreCountedAndCostLaterOnesNothing) {
  ASSERT_EQ(record({subject, "starved", "1100"}).status, 0);
  const Trace trace = read_trace(path);
  EXPECT_EQ(trace.dropped, 1100U);
  EXPECT_EQ(slices_of(trace, Kind::span, "later").size(), 1U);
}

TEST_F(Tool, ADelayPastTheProgramsEndRecordsNothing) {
  EXPECT_THAT(record({subject, "threads"}, {"--delay", "3600"}).err,
              HasSubstr("before the --delay"));
  EXPECT_EQ(read_trace(path).event_count(), 0U);
}

// The program runs until it has seen recording start and stop, which takes it a second.
TEST_F(LongTool, RecordsBetweenTheDelayAndTheEndOfTheDuration) {
  ASSERT_EQ(record({subject, "window"}, {"--delay", "0.2", "--duration", "1"}).status, 0);
  const Trace trace = read_trace(path);
  EXPECT_EQ(trace.event_count(), 1U);
  EXPECT_EQ(slices_of(trace, Kind::span, "inside").size(), 1U);
  EXPECT_TRUE(trace.complete);
  EXPECT_EQ(trace.exit_status, std::nullopt);
}

TEST_F(Tool, ARunThatFailedDoesNotPassTheGate) {
  ASSERT_EQ(record({subject, "threads"}).status, 0);
  EXPECT_THAT(prof({"report", path, "--json"}).out, HasSubstr(R"("exit_status": 0)"));
  std::filesystem::rename(path, dir / "good");
  ASSERT_EQ(record({"sh", "-c", "\"$0\" threads; exit 3", subject}).status, 3);
  const std::string whole = read_file(dir / "good");
  write_file(dir / "cut", whole.substr(0, whole.size() - 1));
  for (const auto& [bad, cause] :
       {std::pair{path, "ended with status 3"}, {dir / "cut", "was cut off"}}) {
    for (const auto& [first, second] : {std::pair{dir / "good", bad}, {bad, dir / "good"}}) {
      const Outcome gate = prof({"diff", first, second, "--fail-above", "1e9"});
      EXPECT_EQ(gate.status, 1);
      EXPECT_THAT(gate.err, HasSubstr(bad + " " + cause));
    }
  }
}

TEST_F(Tool, SaysThatAProgramNeverUsedTenon) {
  for (const Words& command : {Words{"true"}, Words{subject, "nothing"}}) {
    const Outcome recorded = record(command);
    EXPECT_EQ(recorded.status, 0);
    EXPECT_THAT(recorded.err, HasSubstr("never used Tenon"));
    const Outcome report = prof({"report", path});
    EXPECT_EQ(report.status, 1);
    EXPECT_THAT(report.err, HasSubstr("never used Tenon"));
  }
}

TEST_F(Tool, BadInputNamesItsCauseAndLosesNothing) {
  ASSERT_EQ(record({subject, "threads"}).status, 0);
  const std::string bytes = read_file(path);
  write_file(dir / "notes", "notes");
  const std::vector<std::tuple<Words, int, std::string>> cases{
      {{"report", dir / "absent"}, 1, "No such file"},
      {{"report", dir.path()}, 1, "Is a directory"},
      {{"report", dir / "notes"}, 1, "is not a trace"},
      {{"report", path, "--html", path}, 1, "would overwrite"},
      {{"report", path, "--html", dir / "absent/page.html"}, 1, "cannot write"},
      {{"record", "-o", path, "--", dir / "absent"}, 1, "cannot run"},
      {{"record", "-o", dir / "absent/trace", "--", "true"}, 1, "cannot write"},
      {{"diff", path, path, "--fail-above", ""}, 2, "--fail-above"},
      {{"record", "-o", dir / "twice", "--", build_dir() / "bin/tenon-prof", "record", "-o",
        dir / "twice", "--", "true"},
       1,
       "another recording"},
      {{"record", "-o", path}, 2, "command is required"},
      {{"record", "-o", path, "--max-size", "12", "--", "true"}, 2, "--max-size"},
      {{"record", "-o", path, "--delay", "nan", "--", "true"}, 2, "--delay"},
      {{"diff", path, path, "--fail-above", "-1"}, 2, "--fail-above"}};
  for (const auto& [words, status, text] : cases) {
    const Outcome outcome = prof(words);
    EXPECT_EQ(outcome.status, status) << text;
    EXPECT_THAT(outcome.err, HasSubstr(text));
    EXPECT_TRUE(read_file(path) == bytes) << text;
  }
}

TEST_F(Tool, AFullDiskCutsTheTraceOffAndSparesTheProgram) {
  const Outcome outcome = run(
      {"sh", "-c",
       R"("$0" record -o "$1" -- sh -c 'prlimit --pid $PPID --fsize=20000; "$0" threads; echo finished' "$2")",
       build_dir() / "bin/tenon-prof", path, subject});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(outcome.out, "finished\n");
  EXPECT_THAT(outcome.err, HasSubstr("cannot write"));
  const Outcome report = prof({"report", path, "--json"});
  EXPECT_EQ(report.status, 0);
  EXPECT_THAT(report.err, HasSubstr("cut off"));
  EXPECT_THAT(report.out, HasSubstr("\"complete\": false"));
}

TEST_F(Tool, AProgramThatCannotWriteItsNamesFailsTheRecording) {
  const Outcome outcome = record({subject, "no_room_for_names"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("a recorded process cannot write"));
  EXPECT_FALSE(read_trace(path).complete);
}

TEST_F(Tool, AProgramsOwnRecordingIsCompletedOrFailsItHoweverItEnds) {
  const auto end_with = [&](const std::string& scenario, const std::string& how) {
    return run({"--chdir", dir.path(), subject, scenario, how});
  };
  for (const std::string how : {"scope", "global", "exit"}) {
    SCOPED_TRACE(how);
    EXPECT_EQ(end_with("region", how).status, 0);
    const Trace trace = read_trace(dir / "region.pftrace");
    EXPECT_TRUE(trace.complete);
    EXPECT_EQ(trace.event_count(), 1000U);
    const Outcome failed = end_with("region_on_full_disk", how);
    EXPECT_EQ(failed.status, 1);
    EXPECT_THAT(failed.err, HasSubstr("cannot write region.pftrace: File too large"));
  }
  const Outcome handled = end_with("region_on_full_disk", "catch");
  EXPECT_EQ(handled.status, 0);
  EXPECT_THAT(handled.out, HasSubstr("File too large"));
}

TEST_F(Tool, TracesAndPagesArePrivateEvenInPlaceOfOpenFiles) {
  namespace fs = std::filesystem;
  const std::string page = dir / "page.html";
  for (const char* files : {"new", "replaced"}) {
    ASSERT_EQ(
        run({"sh", "-c",
             R"(umask 0; "$0" record -o "$1" -- "$3" threads && "$0" report "$1" --html "$2")",
             build_dir() / "bin/tenon-prof", path, page, subject})
            .status,
        0);
    for (const std::string& file : {path, page}) {
      EXPECT_EQ(fs::status(file).permissions(), fs::perms{0600}) << files << " " << file;
      fs::permissions(file, fs::perms{0666});
    }
  }
}

TEST_F(Tool, WithClosedStandardStreamsNothingIsPrintedIntoTheTrace) {
  const Outcome outcome = run(
      {"sh", "-c", R"("$0" record -o "$1" -- sh -c 'echo printed; "$0" threads' "$2" <&- >&- 2>&-)",
       build_dir() / "bin/tenon-prof", path, subject});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_TRUE(read_trace(path).complete);
  EXPECT_THAT(read_file(path), Not(HasSubstr("tenon-prof:")));
}

TEST_F(Tool, DiffIsAGate) {
  Synthetic fast;
  Synthetic slower;
  for (auto [each, length] : {std::pair{&fast, 10 * ms}, {&slower, 13 * ms}}) {
    each->steps(5,
                [step = length](Synthetic& run, int) {
                  run.kernel("matmul", step);
                  run.now += step;
                })
        .finish();
  }
  const Outcome shown = prof({"diff", fast.path, slower.path});
  EXPECT_EQ(shown.status, 0);
  EXPECT_THAT(shown.out, ::testing::ContainsRegex("matmul .*10.0 ms +13.0 ms +\\+30.0%"));
  const Outcome failed = prof({"diff", fast.path, slower.path, "--fail-above", "25", "--json"});
  EXPECT_EQ(failed.status, 1);
  EXPECT_THAT(failed.out, HasSubstr("\"change\": 0.3,"));
  EXPECT_THAT(failed.err, HasSubstr("'step' is 30.0% slower"));
  EXPECT_EQ(prof({"diff", fast.path, slower.path, "--fail-above", "35"}).status, 0);
  EXPECT_EQ(prof({"diff", slower.path, fast.path, "--fail-above", "0"}).status, 0);
}

TEST_F(Tool, HostileNamesStayTextInTheTraceAndTheTerminal) {
  ASSERT_EQ(record({subject, "names"}).status, 0);
  const Trace trace = read_trace(path);
  std::vector<std::string> expected = tenon::testing::hostile_names();
  expected.back() = tenon::testing::invalid_name_as_shown;
  for (const std::string& name : expected)
    EXPECT_EQ(slices_of(trace, Kind::span, name).size(), 1U) << name;
  const std::string shown = prof({"report", path}).out;
  EXPECT_THAT(shown, HasSubstr("two\\x0alines"));
  EXPECT_THAT(shown, HasSubstr(R"(\x1b[31m\x07\x00\xc2\x9b)"));
  EXPECT_EQ(shown.find_first_of(std::string("\x1b\a\0\xff", 4)), std::string::npos);
  const std::string json = prof({"report", path, "--json"}).out;
  EXPECT_THAT(json, HasSubstr(R"(\u001b[31m\u0007\u0000\u009b)"));
}

// These need both an example and a browser or a Python package.

TEST_F(Tool, OfficialSchemaKnowsEveryField) {
  ASSERT_EQ(
      record(
          {"sh", "-c",
           R"("$0" names && "$1" host_read redundant_wait launch_bound recompile padding repeated_work --mended --steps 3 --device npusim:0)",
           subject, slow})
          .status,
      0);
  check_with("check_schema.py", {path, source_dir() / "tests/profiler/data/version1.pftrace"});
}

TEST_F(Tool, PageWorksInChromium) {
  ASSERT_EQ(record({subject, "names"}).status, 0);
  check_with("check_page.py", {build_dir() / "bin/tenon-prof", path,
                               source_dir() / "tests/profiler/data/version1.pftrace", slow});
}

TEST_F(Tool, EachFormThatWastesWorkYieldsItsFindingAndItsMendedFormDoesNot) {
  for (const std::string kind : {"repeated_work", "layout_copies", "padding", "unfused_chain"}) {
    EXPECT_TRUE(yields(kind, "cpu:0", false, 40)) << kind;
    EXPECT_FALSE(yields(kind, "cpu:0", true, 40)) << kind;
  }
}

TEST_F(Tool, EachSlowFormYieldsItsFindingAndItsMendedFormDoesNot) {
  for (const std::string kind : {"recompile", "host_fallback", "device_sync", "redundant_wait",
                                 "host_read", "pageable_copy", "allocator_churn"}) {
    const std::string device = kind == "host_fallback" ? "npusim:0,generation=1" : "npusim:0";
    EXPECT_TRUE(yields(kind, device, false, 12)) << kind;
    EXPECT_FALSE(yields(kind, device, true, 12)) << kind;
  }
}

// Whether these two show depends on the machine's speed; analysis_test.cpp has their rules.
TEST_F(Tool, TheFormsThatDependOnTimingRunAndRecordWhatTheirRulesNeed) {
  yields("loader_starved", "cpu:0", true, 4);
  yields("loader_starved", "cpu:0", false, 4);
  EXPECT_GE(slices_of(read_trace(path), Kind::upload).size(), 4U);
  for (const bool mended : {false, true}) {
    yields("launch_bound", "cpu:0", mended, 4);
    const auto launches = slices_of(read_trace(path), Kind::launch);
    EXPECT_EQ(std::ranges::count_if(launches, [](const Slice& slice) { return !slice.replayed; }),
              2 + (mended ? 400 : 2000));
  }
}

}  // namespace
}  // namespace tenon::profiler
