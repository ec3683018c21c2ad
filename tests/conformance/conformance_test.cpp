// tenon-conform itself: it must catch each broken plugin, and say what is wrong.
#include "support/support.hpp"
#include "tenon/hal/operators.hpp"

namespace tenon::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;

const std::string tool = build_dir() / "bin/tenon-conform";
const std::string minimal = build_dir() / "tests/plugins/libtenon_minimal.so";

struct Setting {
  std::string option = "specialise=0";  // the simulator's
  std::string flag = "--timeout=100";
  std::string plugin = "libtenon_broken.so";
};

// The simulator runs nothing until the host waits, so a fault shows however busy the machine is.
Outcome check_broken(const std::string& fault, const std::string& filter,
                     const Setting& setting = {}) {
  std::vector<std::string> words{
      "BROKEN_BASE=" + (build_dir() / "lib/tenon/plugins/libtenon_npusim.so").string(),
      "BROKEN_FAULT=" + fault,
      tool,
      build_dir() / "tests/plugins" / setting.plugin,
      "--filter=" + filter,
      "--options=lag=3600000,memory=5GiB," + setting.option,
      setting.flag};
  if (filter.starts_with("Operator.")) words.emplace_back("--small");
  return run(words);
}

struct Fault {
  const char* name;
  const char* check;    // the one that catches it
  const char* message;  // part of what that says
};

void PrintTo(const Fault& fault, std::ostream* out) { *out << fault.name; }

constexpr Fault faults[]{
    {"starts_a_thread", "Loading.init_starts_no_thread", "threads_started"},
    {"overruns_a_shorter_struct", "Devices.a_shorter_description_is_not_overrun", "not 165"},
    {"takes_any_index", "Devices.an_index_past_the_count_is_refused", "not TENON_INVALID_ARGUMENT"},
    {"finds_any_version", "Devices.unknown_tables_are_not_found", "version 9999"},
    {"lets_a_size_wrap", "Memory.too_large_a_request_harms_nothing", "not TENON_OUT_OF_MEMORY"},
    {"fails_without_a_word", "Memory.too_large_a_request_harms_nothing", "did not explain"},
    {"never_frees", "Memory.what_is_freed_can_be_allocated_again", "TENON_OUT_OF_MEMORY"},
    {"copy_drops_its_offset", "Copies.any_range_is_uploaded", "from offset 5"},
    {"copy_rounds_its_size", "Copies.any_range_is_downloaded", "61 bytes"},
    {"copy_has_32_bit_offsets", "Copies.offsets_have_64_bits", "of 3000"},
    {"compares_sizes_for_equality", "Copies.a_longer_command_is_taken_and_not_kept",
     "copy returned"},
    {"query_says_done_early", "Events.a_query_says_done_when_the_work_is", "arrived"},
    {"wait_returns_early", "Events.a_wait_ends_when_the_work_has", "arrived"},
    {"ignores_a_stream_wait", "Events.a_stream_waits_for_one", "arrived"},
    {"overstates_its_events", "Events.the_limit_is_as_described", "TENON_OUT_OF_MEMORY"},
    {"times_in_microseconds", "Events.elapsed_time_is_in_nanoseconds", "elapsed"},
    {"takes_any_version", "KernelsTable.what_is_unknown_is_declined_with_a_reason", "version"},
    {"kernel_overruns", "Operator.fill", "wrote where it may not"},
    {"kernel_drops_its_view_offset", "Operator.softmax", "elements are wrong"},
    {"kernel_is_slightly_off", "Operator.attention_with_slots", "elements are wrong"},
    {"kernel_hides_bad_data", "Operator.gather_bad_ids", "bad-data record"},
    {"map_has_one_gelu", "Operator.map_each_opcode", "n0 = gelu f32(in0), out0 = n0"},
    {"sort_only_ascends", "Operator.sort", "descending=1"},
    {"first_scalar_is_ignored", "Operator.fold_is_accurate", "variance[0,0] is"},
    {"trims_nothing", "GcTable.usage_rises_and_trim_lowers_it", "usage()"},
    {"graph_drops_a_command", "GraphTable.pending_launches_keep_their_places_in_the_stream",
     "byte"},
    {"profiler_never_stops", "ProfilerTable.only_what_runs_between_start_and_stop_is_recorded",
     "records.size()"},
    {"storage_moves_the_file_position", "StorageTable.a_range_is_read_and_shown", "position"},
};

class BrokenPlugin : public ::testing::TestWithParam<Fault> {};

TEST_P(BrokenPlugin, IsCaught) {
  const Outcome outcome = check_broken(GetParam().name, GetParam().check);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, HasSubstr(std::string("Failed:\n  ") + GetParam().check + "\n"));
  EXPECT_THAT(outcome.out, HasSubstr(GetParam().message));
}

INSTANTIATE_TEST_SUITE_P(Faults, BrokenPlugin, ::testing::ValuesIn(faults),
                         ::testing::PrintToStringParamName());

TEST(Conformance, TheBrokenPluginPassesThoseChecksWithoutItsFaults) {
  std::string filters[]{"Loading.*", "Operator.none"};
  for (const Fault& fault : faults) {
    // With so long a lag, only a wait makes the simulator run.
    if (fault.name == std::string("query_says_done_early")) continue;
    filters[std::string(fault.check).starts_with("Operator.") ? 1 : 0].append(":").append(
        fault.check);
  }
  for (const std::string& filter : filters) {
    const Outcome outcome = check_broken("none", filter);
    EXPECT_EQ(outcome.status, 0) << outcome.out;
    EXPECT_THAT(outcome.out, ContainsRegex("Total +[0-9]+ +0 +0\n"));
  }
}

TEST(Conformance, TheSeedChoosesTheData) {
  const auto report = [](const char* seed) {
    return check_broken("sort_only_ascends", "Operator.sort", {.flag = seed}).out;
  };
  EXPECT_EQ(report("--seed=1"), report("--seed=1"));
  EXPECT_NE(report("--seed=1"), report("--seed=2"));
}

TEST(Conformance, ReachesEachVariantOfASpecialisingPlugin) {
  const auto check = [](const std::string& fault) {
    return check_broken(fault, "Operator.map_layouts", {"specialise=1"});
  };
  EXPECT_EQ(check("none").status, 0);
  for (const std::string variant : {"small", "large"}) {
    EXPECT_THAT(check(variant + "_variant_is_wrong").out, HasSubstr("elements are wrong"))
        << variant;
  }
}

TEST(Conformance, RunsADeclinedCallAsItsLowering) {
  const std::string filter = "Operator.rms_norm:Operator.gather_bad_ids:Operator.take_bad_indices";
  const Outcome outcome = check_broken("none", filter, {"operators=general", "--expect=general"});
  EXPECT_EQ(outcome.status, 0) << outcome.out;
  EXPECT_THAT(outcome.out, ContainsRegex("\ntake +[1-9][0-9]* +0 +0  native\n"));
  EXPECT_THAT(outcome.out, ContainsRegex("\nrms_norm +0 +[1-9][0-9]* +0  lowered\n"));
  EXPECT_THAT(check_broken("none", "Operator.rms_norm", {.flag = "--lowerings"}).out,
              ContainsRegex("\nrms_norm +0 +[1-9][0-9]* +0  lowered\n"));
}

TEST(Conformance, NamesTheStepOfALoweringThatIsWrong) {
  const Setting general{"operators=general"};
  EXPECT_THAT(
      check_broken("kernel_drops_its_view_offset", "Operator.rms_norm", general).out,
      ContainsRegex("elements are wrong\nin step [0-9]+ of .*\nin the lowering of rms_norm"));
  EXPECT_THAT(check_broken("kernel_hides_bad_data", "Operator.gather_bad_ids", general).out,
              ContainsRegex("bad-data record.*\nin step 1 of 1, take"));
}

TEST(Conformance, ChecksLoweringsWithoutADevice) {
  const Outcome outcome =
      run({tool, minimal, "--lowerings", "--small", "--filter=Operator.rms_norm"});
  EXPECT_THAT(outcome.out, ContainsRegex("\nrms_norm +0 +0 +[1-9][0-9]*  not on the device\n"));
  EXPECT_THAT(outcome.out, ContainsRegex("Total +1 +0 +0\n"));
}

TEST(Conformance, FailsAPluginThatDeclinesWhatIsExpected) {
  const auto status = [](const char* option, const char* check, const std::string& expected) {
    const Outcome outcome = check_broken("none", check, {option, "--expect=" + expected});
    EXPECT_EQ(outcome.out.find("--expect names was declined") != std::string::npos,
              outcome.status == 1);
    return outcome.status;
  };
  for (const char* expected : {"rms_norm", "all", "general,rms_norm@1", "rms_norm-f64"}) {
    EXPECT_EQ(status("operators=general", "Operator.rms_norm", expected), 1) << expected;
  }
  EXPECT_EQ(status("f64=0", "Operator.rms_norm", "all"), 0);
  // One declined call among many is enough.
  EXPECT_EQ(status("f64=0", "Operator.take", "general"), 1);
  EXPECT_EQ(status("f64=0", "Operator.take", "general-f64"), 0);
  EXPECT_EQ(status("f64=0", "Operator.matmul_in_f64", "matmul@2"), 1);
  EXPECT_EQ(status("f64=0", "Operator.matmul_in_f64", "matmul@1"), 0);
  EXPECT_EQ(run({tool, minimal, "--filter=Operator.fill", "--expect=fill"}).status, 1);
}

TEST(Conformance, CatchesAnExportedSymbol) {
  const Outcome outcome = check_broken("none", "Loading.*", {.plugin = "libtenon_leaky.so"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, HasSubstr("broken_internal_name"));
}

TEST(Conformance, ACrashOrHangFailsOneCheckAndTheRestGoOn) {
  const std::pair<const char*, std::string> endings[]{{"crashes", "crashed: Segmentation fault"},
                                                      {"exits", "the process exited with status 0"},
                                                      {"hangs", "hung: no answer in 3 s"}};
  for (const auto& [fault, reason] : endings) {
    const Outcome outcome = check_broken(
        fault,
        "Loading.the_name*:Events.a_stream_may_wait_for_its_own:Events.one_that_is_done*:"
        "Events.a_timed_one*",
        {.flag = fault == std::string("hangs") ? "--timeout=3" : "--timeout=100"});
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.out, HasSubstr("Events.a_stream_may_wait_for_its_own: " + reason));
    EXPECT_THAT(outcome.out, ContainsRegex("Total +3 +1 +0\n"));
  }
}

TEST(Conformance, SaysWhyAPluginCannotBeUsed) {
  const TempDir dir;
  write_file(dir / "text.so", std::string(100, 'x'));
  const std::pair<Outcome, const char*> cases[]{
      {check_broken("lacks_a_function", "*"), "has no copy"},
      {check_broken("has_another_major_version", "*"), "major version 2"},
      {run({tool, dir / "text.so"}), "invalid ELF header"},
      {run({tool, dir / "missing.so"}), "No such file"},
      {run({tool, minimal, "--index", "1"}), "there is no device 1"},
      {run({tool, minimal, "--options=colour=red"}), "unknown option 'colour=red'"}};
  for (const auto& [outcome, reason] : cases) {
    EXPECT_EQ(outcome.status, 1) << reason;
    EXPECT_THAT(outcome.err, HasSubstr(reason));
  }
}

TEST(Conformance, CountsWhatIsNotOffered) {
  const Outcome outcome = run({tool, minimal, "--filter=GcTable.*:Operator.fill"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.out, HasSubstr("Operator.fill: there is no kernels table"));
  EXPECT_THAT(outcome.out, ContainsRegex("GcTable +0 +0 +[1-9]"));
}

TEST(Conformance, HasACheckForEachStandardOperator) {
  const std::string list = run({tool, "--filter=Operator.*", "--list"}).out;
  for (const hal::Schema* schema : hal::standard_operators) {
    EXPECT_THAT(list, ContainsRegex("\n  " + std::string(schema->name) + "[_\n]"));
  }
}

TEST(Conformance, FailsIfItsOutputIsLost) {
  const Outcome outcome =
      run({"sh", "-c", R"("$0" "$1" --filter='Loading.*' >/dev/full)", tool, minimal});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("cannot write the output"));
}

TEST(Conformance, RefusesWrongUsage) {
  const std::vector<std::string> usages[]{
      {tool},
      {tool, minimal, "--quick"},
      {tool, minimal, minimal},
      {tool, minimal, "--index"},
      {tool, minimal, "--timeout", "0"},
      {tool, minimal, "--options", "seed"},
      {tool, minimal, "--filter=Loading.*", "--filter", "Devices.*"},
      {tool, minimal, "--expect="},
      {tool, minimal, "--expect=map,mat_mul"},
      {tool, minimal, "--expect=map@2"},
      {tool, minimal, "--expect=map-double"},
      {tool, minimal, "--expect=map", "--runtime-only"},
      {tool, minimal, "--filter=Nothing.*"},
      {tool, minimal, "--runtime-only", "--filter=Operator.*"}};
  for (const auto& words : usages) {
    const Outcome outcome = run(words);
    EXPECT_EQ(outcome.status, 2) << words.back();
    EXPECT_THAT(outcome.err, HasSubstr("tenon-conform: "));
  }
  EXPECT_THAT(run({tool, "--help"}).out, HasSubstr("Example: "));
  EXPECT_THAT(run({tool, "--version"}).out, ContainsRegex("^tenon-conform [0-9]"));
}

}  // namespace
}  // namespace tenon::testing
