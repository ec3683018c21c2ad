// Whatever fails, and whenever, the path holds the old checkpoint or the new one.
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <ctime>
#include <set>

#include "checkpoint/common.hpp"
#include "checkpoint/file_calls.hpp"
#include "npusim/control.hpp"

namespace tenon::testing {
namespace {

using ::testing::AnyOf;

// The parameter is the checkpoint's file name.
class Durability : public ::testing::TestWithParam<std::string> {
 protected:
  void save_model(unsigned seed) { save(stream, path, small_model(stream, seed), options); }
  Contents model(unsigned seed) { return contents_of(stream, small_model(stream, seed)); }

  TempDir dir;
  std::string folder = std::filesystem::canonical(dir.path());
  std::string path = folder + "/" + GetParam();
  bool sharded = path.ends_with(".index.json");
  std::size_t file_count = sharded ? 4 : 1;
  SaveOptions options = small_shards_for(path);
  Stream stream = cpu_stream();
};

const auto both_layouts = ::testing::Values("model.safetensors", "model.safetensors.index.json");
INSTANTIATE_TEST_SUITE_P(, Durability, both_layouts,
                         [](const auto& test) { return test.index == 0 ? "Single" : "Sharded"; });

TEST_P(Durability, FailingEachFileCallLeavesTheOldOrTheNew) {
  for (const Stream& each : {cpu_stream(), minimal_stream()}) {
    stream = each;
    const std::string device = stream.device().name();
    for (const bool disk_stays_full : {false, true}) {
      int failing = 0;
      for (bool reached = true; reached; ++failing) {
        save_model(1);
        const std::vector<std::string> before = files_in(folder);
        ASSERT_EQ(before.size(), file_count);
        int calls = 0;
        bool renamed = false;
        FileCall failed;
        std::string problem;
        {
          const FileWatch watch(folder, [&](const FileCall& call) {
            const bool needs_room = call.name != "unlink" && call.name != "lock";
            if (calls == failing) failed = call;
            // NOLINTNEXTLINE(bugprone-inc-dec-in-conditions): the operands are sequenced
            if (calls++ == failing || (disk_stays_full && calls > failing && needs_room)) {
              return disk_stays_full ? ENOSPC : EIO;
            }
            renamed |= call.name == "rename";
            return 0;
          });
          problem = thrown_by([&] { save_model(2); });
        }
        reached = calls > failing;
        SCOPED_TRACE(failed.name + " " + failed.path + " on " + device + ": " + problem);
        EXPECT_EQ(contents_at(stream, path), model(renamed ? 2 : 1));
        if (renamed) {
          EXPECT_THAT(problem,
                      AnyOf("nothing was thrown", HasSubstr("new checkpoint is in place")));
          EXPECT_THAT(failed.name, ::testing::Not(AnyOf("write", "create", "resize")));
        } else {
          EXPECT_THAT(problem,
                      AllOf(HasSubstr(path),
                            HasSubstr(disk_stays_full ? "No space left" : "Input/output error")));
          EXPECT_EQ(files_in(folder), before);
        }
      }
      EXPECT_GT(failing, 10);
    }
  }
}

TEST_P(Durability, FailingEachFileCallOfALoadIsAnError) {
  save_model(1);
  for (int failing = 0;; ++failing) {
    int calls = 0;
    const FileWatch watch(folder, [&](const FileCall&) { return calls++ == failing ? EIO : 0; });
    const std::string problem = thrown_by([&] { load(stream, path); });
    if (calls <= failing) {
      EXPECT_GT(failing, 5);
      break;
    }
    EXPECT_THAT(problem, AllOf(HasSubstr(folder), HasSubstr("Input/output error")));
  }
}

TEST_P(Durability, InterruptedCallsAreRepeated) {
  bool interrupt = false;
  {
    const FileWatch watch(folder, [&](const FileCall& call) {
      interrupt = !interrupt && call.name != "rename";
      return interrupt ? EINTR : 0;
    });
    save_model(1);
    load(stream, path);
  }
  EXPECT_EQ(contents_at(stream, path), model(1));
}

// After a power cut only what was synced exists, so the order is what makes a save durable.
TEST_P(Durability, EverythingIsSyncedBeforeTheRenameAndNothingRemovedUntilThatIs) {
  save_model(1);
  std::set<std::string> unsynced;  // files with writes, and the folder with new shards or a rename
  int writes = 0;
  int renames = 0;
  int removals = 0;
  const FileWatch watch(folder, [&](const FileCall& call) {
    if (call.name == "write" || call.name == "resize") {
      EXPECT_EQ(renames, 0);
      EXPECT_NE(call.path, path);
      unsynced.insert(call.path);
      ++writes;
    } else if (call.name == "create" && call.path.ends_with(".safetensors")) {
      unsynced.insert(folder);
    } else if (call.name == "sync") {
      unsynced.erase(call.path);
    } else if (call.name == "rename") {
      EXPECT_EQ(call.path, path);
      EXPECT_THAT(unsynced, IsEmpty());
      unsynced.insert(folder);
      ++renames;
    } else if (call.name == "unlink") {
      EXPECT_EQ(renames, 1);
      EXPECT_THAT(unsynced, IsEmpty());
      ++removals;
    }
    return 0;
  });
  save_model(2);
  EXPECT_THAT(unsynced, IsEmpty());
  EXPECT_GT(writes, 3);
  EXPECT_EQ(renames, 1);
  EXPECT_EQ(removals, sharded ? 4 : 1);  // with the lock
}

TEST_P(Durability, ADeviceErrorAtAnyCallLeavesTheOld) {
  for (const bool lose : {false, true}) {
    save_model(1);
    const std::vector<std::string> before = files_in(folder);
    std::uint64_t nth = 1;
    for (;; ++nth) {
      Simulator sim;
      const Stream on = sim.create_stream();
      NamedTensors tensors = small_model(on, 2);
      tensors["view"] = tensors["weight"].transpose(0, 1);
      lose ? sim.lose_device(nth) : sim.fail_call(nth);
      if (thrown_by([&] { save(on, path, tensors, options); }) == "nothing was thrown") {
        tensors = small_model(stream, 2);
        tensors["view"] = tensors["weight"].transpose(0, 1);
        EXPECT_EQ(contents_at(stream, path), contents_of(stream, tensors));
        break;
      }
      EXPECT_EQ(files_in(folder), before);
      EXPECT_EQ(contents_at(stream, path), model(1));
    }
    EXPECT_GT(nth, 4U);
  }
}

TEST_P(Durability, AWholeSaveBetweenAnyTwoCallsOfAnotherHarmsNeither) {
  for (const bool has_locks : {true, false}) {
    save_model(1);
    for (int nth = 0;; ++nth) {
      int calls = 0;
      std::string problem;
      {
        const FileWatch watch(folder, [&](const FileCall& call) {
          if (calls++ == nth) {
            save_model(3);
            EXPECT_EQ(contents_at(stream, path), model(3));
          }
          // As if the two were on machines that do not see each other's locks.
          return !has_locks && call.name == "lock" ? ENOLCK : 0;
        });
        problem = thrown_by([&] { save_model(2); });
      }
      if (calls <= nth) break;
      EXPECT_THAT(contents_at(stream, path), AnyOf(model(2), model(3))) << nth;
      EXPECT_TRUE(!has_locks || problem == "nothing was thrown") << problem;
      save_model(1);
      EXPECT_EQ(files_in(folder).size(), file_count);
    }
  }
}

TEST_P(Durability, ASaveBetweenAnyTwoCallsOfALoadGivesTheOldOrTheNew) {
  for (int nth = 0, calls = 1; calls > nth - 1; ++nth) {
    save_model(1);
    calls = 0;
    const FileWatch watch(folder, [&](const FileCall&) {
      if (calls++ == nth) save_model(2);
      return 0;
    });
    EXPECT_THAT(contents_at(stream, path), AnyOf(model(1), model(2))) << nth;
  }
}

TEST_P(Durability, NewFilesFollowTheUmaskAndPrivateOnesStayPrivate) {
  const auto expect_modes = [&](int mode) {
    for (const std::string& name : files_in(folder)) {
      EXPECT_EQ(static_cast<int>(std::filesystem::status(dir / name).permissions()), mode) << name;
    }
  };
  const mode_t previous = umask(022);
  save_model(1);
  expect_modes(0644);
  chmod(path.c_str(), 0600);
  save_model(2);
  expect_modes(0600);
  umask(previous);
}

TEST_P(Durability, ASaveReplacesALinkAndRemovesNoOneElsesFiles) {
  const std::string other = dir / "model.index.json";
  save(stream, other, small_model(stream, 3), small_shards_for(other));
  write_file(dir / "model-00001-of-00002.safetensors", "theirs");
  write_file(dir / "blob", "shared");
  std::filesystem::create_symlink("blob", path);
  const std::size_t before = files_in(folder).size();
  save_model(1);
  save_model(2);
  EXPECT_EQ(files_in(folder).size(), before - 1 + file_count);
  EXPECT_EQ(read_file(dir / "blob"), "shared");
  EXPECT_EQ(contents_at(stream, other), model(3));
}

// Of several blocks, so that a kill finds threads at work.
NamedTensors numbered_model(const Stream& stream, int number) {
  NamedTensors tensors = small_model(stream, number);
  tensors["large"] = full(stream, {2 * mib + 1}, number, DType::i32);
  return tensors;
}

// Saves 1, 2, 3 and so on, until a timer that starts with the `nth` file call kills the process.
[[noreturn]] void save_until_killed(const std::string& path, int first, int nth, long delay_ns) {
  const Stream stream = cpu_stream();
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGKILL;
  timer_t timer{};
  if (timer_create(CLOCK_MONOTONIC, &event, &timer) != 0) std::abort();
  const FileWatch watch(std::filesystem::path(path).parent_path(), [&](const FileCall&) {
    const itimerspec once{.it_value = {.tv_nsec = delay_ns}};
    if (nth-- == 0) timer_settime(timer, 0, &once, nullptr);
    return 0;
  });
  for (int number = first;; ++number) {
    save(stream, path, numbered_model(stream, number),
         small_shards_for(path).metadata({{"number", std::to_string(number)}}));
  }
}

class LongDurability : public Durability {};
INSTANTIATE_TEST_SUITE_P(, LongDurability, both_layouts,
                         [](const auto& test) { return test.index == 0 ? "Single" : "Sharded"; });

// The writer is this program again, running only this test.
TEST_P(LongDurability, TwoHundredKillsLeaveTheOldOrTheNew) {
  if (const char* order = std::getenv("CHECKPOINT_TEST_WRITER")) {
    std::filesystem::remove(folder);
    int first = 0;
    int nth = 0;
    long delay_ns = 0;
    std::istringstream words(order);
    words >> first >> nth >> delay_ns >> std::ws;
    std::getline(words, path);
    save_until_killed(path, first, nth, delay_ns);
  }
  const auto* test = ::testing::UnitTest::GetInstance()->current_test_info();
  unsigned calls_in_a_save = 0;
  {
    const FileWatch watch(folder, [&](const FileCall&) { return ++calls_in_a_save, 0; });
    save(stream, path, numbered_model(stream, 0), options.metadata({{"number", "0"}}));
  }
  std::mt19937 random(1);
  int number = 0;
  int mid_save = 0;
  for (int kill = 0; kill < 200; ++kill) {
    const Outcome outcome =
        run({"CHECKPOINT_TEST_WRITER=" + std::to_string(number + 1) + " " +
                 std::to_string(random() % (2 * calls_in_a_save)) + " " +
                 std::to_string(1 + random() % 300'000) + " " + path,
             std::filesystem::canonical("/proc/self/exe"),
             std::string("--gtest_filter=") + test->test_suite_name() + "." + test->name()});
    ASSERT_EQ(outcome.status, 128 + SIGKILL) << outcome.out << outcome.err;
    const int found = std::stoi(Checkpoint(path).metadata().at("number"));
    ASSERT_GE(found, number);
    number = found;
    ASSERT_EQ(contents_at(stream, path), contents_of(stream, numbered_model(stream, number)));
    mid_save += files_in(folder).front().starts_with(".tenon-") ? 1 : 0;
  }
  EXPECT_GT(number, 20);
  EXPECT_GT(mid_save, 20);
  save_model(1);
  EXPECT_EQ(files_in(folder).size(), file_count);
}

}  // namespace
}  // namespace tenon::testing
