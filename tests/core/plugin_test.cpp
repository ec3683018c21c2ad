// Finding, loading and refusing plugins; names and settings; the ways in which a process ends.
#include <sys/resource.h>

#include <iostream>
#include <thread>

#include "support/ranks.hpp"
#include "tenon/checkpoint.hpp"
#include "tenon/runtime.hpp"
#include "tenon/transfer.hpp"

namespace tenon::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

std::string odd_folder(const std::string& name) { return build_dir() / "tests/odd-plugins" / name; }
std::string odd_file(const std::string& name) { return odd_folder(name) + "/" + name + ".so"; }

Outcome tool(const std::string& plugin_path, std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(),
                   {"TENON_PLUGIN_PATH=" + plugin_path, build_dir() / "bin/tenon"});
  return run(arguments);
}

TEST(Plugins, ShorterAndLongerTablesWork) {
  for (const std::string name : {"short", "long"}) {
    ASSERT_EQ(load_plugin(odd_file(name)), name);
    const Stream stream = open_device(name).create_stream();
    const std::vector<int> values{1, 2, 3};
    EXPECT_EQ(to_vector<int>(stream, upload(stream, values, {3})), values);
  }
}

TEST(Plugins, AProfilerTableWithEmptySlotsIsNotProvided) {
  EXPECT_FALSE(open_device(load_plugin(odd_file("half_profiler"))).provides("profiler"));
  EXPECT_TRUE(open_device("npusim:0").provides("profiler"));
}

TEST(Plugins, ADeviceOfUnknownMemorySavesInTheBackground) {
  const Stream stream = open_device(load_plugin(odd_file("unknown_memory"))).create_stream();
  ASSERT_EQ(stream.device().memory_bytes(), 0U);
  const TempDir dir;
  std::thread::id saver = std::this_thread::get_id();
  const auto note_thread = [&](std::uint64_t, std::uint64_t) {
    saver = std::this_thread::get_id();
  };
  save_in_background(stream, dir / "x.safetensors", {{"x", upload(stream, std::vector{1}, {1})}},
                     SaveOptions().progress(note_thread));
  wait_for_saves();
  EXPECT_NE(saver, std::this_thread::get_id());
}

TEST(Plugins, RefusalsNameTheCause) {
  const auto refusal = [](const char* name) {
    return thrown_by([&] { load_plugin(odd_file(name)); });
  };
  EXPECT_THAT(refusal("null_slot"), HasSubstr("'stream_wait_event'"));
  EXPECT_THAT(refusal("other_major"), HasSubstr("major version 2"));
  EXPECT_THAT(refusal("unresolved"), HasSubstr("undefined symbol: symbol_that_is_nowhere"));
  EXPECT_THAT(refusal("no_entry"), HasSubstr("no tenon_plugin_init"));
  EXPECT_THAT(refusal("absent"), HasSubstr("No such file"));
}

TEST(Plugins, RefusalsHaveTheirCausesCode) {
  for (const auto& [name, code] : {std::pair{"absent", ErrorCode::not_found},
                                   {"other_major", ErrorCode::unsupported},
                                   {"null_slot", ErrorCode::invalid_argument}}) {
    EXPECT_THAT([file = odd_file(name)] { load_plugin(file); },
                ::testing::Throws<Error>(::testing::Property(&Error::code, code)))
        << name;
  }
}

TEST(Plugins, BrokenOnesAreSkippedAndTheOthersWork) {
  const std::string path = odd_folder("unresolved") + ":" + odd_folder("no_driver");
  const Outcome listing = tool(path, {"devices"});
  EXPECT_EQ(listing.status, 0);
  EXPECT_THAT(listing.out, AllOf(HasSubstr("cpu:0"), HasSubstr("symbol_that_is_nowhere"),
                                 HasSubstr("libodd_driver.so is not installed (vendor code 35)")));
  for (const auto& [device, text] :
       {std::pair{"unresolved:0", "symbol_that_is_nowhere"}, {"no_driver:0", "libodd_driver.so"}}) {
    const Outcome asked = tool(path, {"ops", device});
    EXPECT_EQ(asked.status, 1);
    EXPECT_EQ(asked.out, "");
    EXPECT_THAT(asked.err, HasSubstr(text));
  }
}

TEST(Plugins, DamagedFilesAreSkippedWithAReason) {
  const TempDir dir;
  const std::string whole = read_file(odd_file("long"));
  write_file(dir / "empty.so", "");
  write_file(dir / "notes \xff\"q\".txt", "not a plugin");
  for (const std::size_t size :
       {std::size_t{10}, std::size_t{100}, whole.size() / 2, whole.size() - 1}) {
    write_file(dir / ("cut" + std::to_string(size) + ".so"), whole.substr(0, size));
  }
  fs::create_symlink("nowhere", dir / "dangling.so");
  const Outcome listing = tool(dir.path(), {"devices", "--json"});
  EXPECT_EQ(listing.status, 0) << listing.err;
  EXPECT_THAT(listing.out, AllOf(HasSubstr("\"cpu:0\""), Not(HasSubstr("long:0")),
                                 HasSubstr("is not a shared library"), HasSubstr("dangling.so"),
                                 HasSubstr("cut short at 100 bytes"),
                                 HasSubstr("cut short at " + std::to_string(whole.size() - 1))));
}

TEST(Plugins, WithNoneTheErrorListsTheFoldersSearched) {
  const TempDir dir;
  fs::create_directories(dir / "lib");
  fs::create_directories(dir / "bin");
  fs::copy(build_dir() / "lib/libtenon.so.2", dir / "lib");
  fs::copy(build_dir() / "bin/tenon", dir / "bin");
  const Outcome listing = run({"TENON_PLUGIN_PATH=/no/such/folder", dir / "bin/tenon", "devices"});
  EXPECT_EQ(listing.status, 1);
  EXPECT_THAT(listing.err,
              AllOf(HasSubstr("/no/such/folder"), HasSubstr(dir / "lib/tenon/plugins")));
}

TEST(Plugins, AnEmptyEntryOfThePathIsNotTheWorkingDirectory) {
  const auto listing = [](const std::string& path) {
    return run({"--chdir", odd_folder("long"), "TENON_PLUGIN_PATH=" + path,
                build_dir() / "bin/tenon", "devices"})
        .out;
  };
  EXPECT_THAT(listing("."), HasSubstr("long:0"));
  for (const char* path : {"", ":", "/absent:", ":/absent", "/absent::/absent"}) {
    EXPECT_THAT(listing(path), AllOf(HasSubstr("cpu:0"), Not(HasSubstr("long")))) << path;
  }
}

TEST(Plugins, AFileThatCouldNotBeOpenedIsTriedAgain) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto load_twice = [file = odd_file("long")] {
    // UBSan needs a pipe for its first look at each type, so let it meet those of a refused file.
    thrown_by([] { load_plugin(build_dir() / "CMakeCache.txt"); });
    rlimit usual{};
    getrlimit(RLIMIT_NOFILE, &usual);
    const rlimit none{0, usual.rlim_max};
    setrlimit(RLIMIT_NOFILE, &none);
    const std::string first = thrown_by([&] { load_plugin(file); });
    setrlimit(RLIMIT_NOFILE, &usual);
    std::cerr << first << ", then " << load_plugin(file);
    std::exit(0);
  };
  EXPECT_EXIT(load_twice(), ::testing::ExitedWithCode(0), "Too many open files, then long");
}

TEST(Plugins, TheFirstOfOneNameWinsAndALinkIsNoSecond) {
  const TempDir dir;
  fs::copy(odd_file("twin_a"), dir / "copy.so");
  fs::create_symlink(odd_file("twin_a"), dir / "link.so");
  const Outcome listing = tool(odd_folder("twin_a") + ":" + dir.path().string(), {"devices"});
  EXPECT_THAT(listing.out, AllOf(HasSubstr("twin_a:0"), Not(HasSubstr("link.so")),
                                 HasSubstr("copy.so: is shadowed"), HasSubstr(odd_file("twin_a"))));
}

TEST(Plugins, EachSeesItsOwnInternals) {
  for (const std::string name : {"twin_a", "twin_b"}) {
    EXPECT_EQ(open_device(load_plugin(odd_file(name))).description(), "internal of " + name);
  }
}

TEST(DeviceNames, AutoTakesAnAcceleratorAndNeverASimulator) {
  EXPECT_THAT(tool(odd_folder("accelerator"), {"ops", "auto", "--json"}).out,
              HasSubstr("\"accelerator:1\""));
  EXPECT_NE(open_device("auto").kind(), DeviceKind::simulator);
  configure("TENON_DEVICE", "npusim:1");
  EXPECT_EQ(open_device().name(), "npusim:1");
  configure("TENON_DEVICE", "");
}

// Ends the process, since `auto` is not the same after it.
void print_each_ranks_device() {
  load_plugin(odd_file("accelerator"));
  std::vector<std::string> names(3);
  ThreadRanks(3).run([&](const Communicator& ranks) {
    names[ranks.rank()] = open_local_device(ranks, "auto").name();
  });
  std::cerr << ::testing::PrintToString(names);
  std::_Exit(0);
}

TEST(DeviceNames, AutoGivesRanksTheAcceleratorsInTurn) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(print_each_ranks_device(), ::testing::ExitedWithCode(0),
              HasSubstr(R"("accelerator:1", "accelerator:3", "accelerator:1")"));
}

TEST(DeviceNames, OneNameGivesOneDevice) {
  const Device device = open_device("npusim:0,seed=3,generation=1");
  EXPECT_EQ(device, open_device("npusim,generation=1,seed=3"));
  EXPECT_NE(device, open_device("npusim:0,seed=4,generation=1"));
  EXPECT_EQ(device.name(), "npusim:0,generation=1,seed=3");
}

TEST(DeviceNames, BadOnesNameTheCause) {
  for (const auto& [name, cause] : {std::pair{"tpu:0", "no plugin named 'tpu'"},
                                    {"cpu:7", "plugin cpu has 1 device"},
                                    {"cpu:", "index is not a number"},
                                    {"cpu:-1", "index is not a number"},
                                    {"cpu:0,fast", "'fast' is not key=value"},
                                    {"cpu:0,colour=red", "colour"},
                                    {"npusim:0,seed=1,seed=2", "given twice"}}) {
    EXPECT_THAT(thrown_by([name = name] { open_device(name); }), HasSubstr(cause));
  }
}

TEST(Settings, BadNamesAndValuesAreRefused) {
  EXPECT_THAT(thrown_by([] { configure("TENON_CG", "core"); }), HasSubstr("TENON_GC"));
  EXPECT_THAT(thrown_by([] { configure("TENON_GC", "both"); }), HasSubstr("core and plugin"));
  for (const char* limit : {"lots", "-1", "1 MiBs", "1e30", "MiB"}) {
    EXPECT_THAT(thrown_by([&] { configure("TENON_MEMORY_LIMIT", limit); }), HasSubstr(limit));
  }
  const Outcome outcome = run({"TENON_FALLBACK=never", build_dir() / "bin/tenon", "ops", "cpu"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("TENON_FALLBACK is 'never'"));
}

TEST(Settings, TheMemoryLimitTakesUnits) {
  for (const auto& [limit, shown] : {std::pair{"1.5 MiB", "limit 1.5 MiB"},
                                     {"2m", "limit 2 MiB"},
                                     {"1024KB", "limit 1000 KiB"},
                                     {"4096", "limit 4 KiB"}}) {
    configure("TENON_MEMORY_LIMIT", limit);
    const Stream stream = open_device("npusim:1,seed=77").create_stream();
    EXPECT_THAT(thrown_by([&] { empty(stream, {1 << 20}); }), HasSubstr(shown));
  }
  configure("TENON_MEMORY_LIMIT", "");
}

TEST(Tool, UsageErrorsExitWithTwo) {
  EXPECT_EQ(tool("", {}).status, 2);
  EXPECT_EQ(tool("", {"ops"}).status, 2);
  EXPECT_THAT(tool("", {"--help"}).out, HasSubstr("Example"));
  EXPECT_THAT(tool("", {"--version"}).out, HasSubstr(std::string(version())));
}

TEST(Tool, OpsSaysWhatIsNativeAndWhyTheRestIsNot) {
  EXPECT_THAT(tool("", {"ops", "cpu:0"}).out,
              AllOf(::testing::ContainsRegex("matmul +native"), Not(HasSubstr("host"))));
  EXPECT_THAT(tool("", {"ops", "npusim:0,sdk=1.9"}).out,
              ::testing::ContainsRegex("ctc_loss +lowered +- .* needs SDK 1.15"));
}

TEST(Endings, AreClean) {
  for (const char* device : {"cpu:0", "npusim:0"}) {
    for (const char* ending : {"global", "exit", "fork", "shutdown", "print", "shutdown at exit"}) {
      const Outcome outcome = run({build_dir() / "tests/bin/core_endings", ending, device});
      EXPECT_EQ(outcome.status, 0) << ending << " on " << device << ": " << outcome.err;
      EXPECT_EQ(outcome.out, "queued\n");
    }
  }
}

TEST(Endings, WaitForASaveBeforeTheHandlersOfAPluginOpenedLater) {
  const TempDir dir;
  const Outcome outcome =
      run({build_dir() / "tests/bin/core_endings", "save", "cpu:0", dir / "x.safetensors"});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.out, "saved\n");
}

TEST(Endings, FinishTheWorkOrFail) {
  const TempDir dir;
  const auto end_with = [&](const char* ending) {
    return run({build_dir() / "tests/bin/core_losses", ending, dir / "w.safetensors"});
  };
  for (const char* ending : {"slow callback", "late print", "save and wait", "save and shutdown"}) {
    const Outcome outcome = end_with(ending);
    EXPECT_EQ(outcome.status, 0) << ending << ": " << outcome.err;
    EXPECT_THAT(outcome.out, HasSubstr("done")) << ending;
  }
  EXPECT_EQ(end_with("late save").status, 0);
  EXPECT_TRUE(std::filesystem::exists(dir / "w.safetensors"));
  const std::pair<const char*, const char*> losses[]{{"save", "the disk is full"},

                                                     {"throwing callback", "oops"},
                                                     {"exit in a callback", "before 1 callbacks"},
                                                     {"print to a full disk", "No space left"}};
  for (const auto& [ending, cause] : losses) {
    const Outcome outcome = end_with(ending);
    EXPECT_EQ(outcome.status, 1) << ending;
    EXPECT_THAT(outcome.err, HasSubstr(cause)) << ending;
  }
}

TEST(Endings, TheCheckerReportsTensorsHeldAtShutdown) {
  const Outcome outcome =
      run({"TENON_CHECK=1", build_dir() / "tests/bin/core_endings", "shutdown", "cpu:0"});
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("check: leak on cpu:0"), HasSubstr("still held")));
}

}  // namespace
}  // namespace tenon::testing
