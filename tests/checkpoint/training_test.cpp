// What a training run uses: background saves, the checkpoint folder, and saves across ranks.
#include <atomic>
#include <cerrno>
#include <future>
#include <latch>
#include <thread>

#include "checkpoint/common.hpp"
#include "checkpoint/file_calls.hpp"
#include "npusim/control.hpp"
#include "support/ranks.hpp"
#include "tenon/loader.hpp"
#include "tenon/ops.hpp"

namespace tenon::testing {
namespace {

// Gathers warnings and errors while it exists.
struct LogLines {
  LogLines() {
    set_log_sink([this](LogLevel level, std::string_view line) {
      if (level >= LogLevel::warning) lines.emplace_back(line);
    });
  }
  ~LogLines() { set_log_sink({}); }

  std::vector<std::string> lines;
};

class InFolder : public ::testing::Test {
 protected:
  TempDir dir;
  std::string root = std::filesystem::canonical(dir.path());
  std::string path = root + "/model.safetensors";
  Stream stream = cpu_stream();
};

using Background = InFolder;

TEST_F(Background, HoldsTheValuesAsOfTheCall) {
  for (const std::string& name : one_device_per_plugin()) {
    const Stream on = open_device(name).create_stream();
    const NamedTensors model = small_model(on, 1);
    std::latch overwritten(1);
    {
      const FileWatch watch(root, [&](const FileCall&) { return overwritten.wait(), 0; });
      const PendingSave pending = save_in_background(on, path, model);
      for (const auto& [key, tensor] : small_model(on, 2)) copy(on, tensor, model.at(key));
      on.synchronize();
      EXPECT_FALSE(pending.done());
      overwritten.count_down();
      pending.wait();
      EXPECT_TRUE(pending.done());
    }
    EXPECT_EQ(contents_at(on, path), contents_of(on, small_model(on, 1))) << name;
  }
}

TEST_F(Background, ReturnsWhileTheStreamIsHeldAndSavesInItsOrder) {
  Simulator sim;
  const Stream on = sim.create_stream();
  const Tensor weight = full(on, {4}, 1);
  auto gate = sim.hold(on);
  fill(on, weight, 2);
  const PendingSave pending =
      save_in_background(on, path, {{"w", weight}}, SaveOptions().cast(DType::f16));
  fill(on, weight, 3);
  sim.await_count(NPUSIM_BLOCKED_WAITS, 1);
  gate.open();
  pending.wait();
  EXPECT_EQ(contents_at(stream, path),
            contents_of(stream, {{"w", full(stream, {4}, 2, DType::f16)}}));
  EXPECT_EQ(sim.device().statistic(Statistic::device_syncs), 0U);
}

TEST_F(Background, BlocksWhereTheSnapshotDoesNotFit) {
  Simulator small("memory=16MiB");
  Simulator limited;
  limited.device().set_memory_limit(16 * mib);
  for (const Stream& on : {small.create_stream(), limited.create_stream()}) {
    const NamedTensors model{{"w", full(on, {10 * mib}, 7, DType::u8)}};
    std::filesystem::remove(path);
    EXPECT_TRUE(save_in_background(on, path, model).done());
    EXPECT_EQ(contents_at(stream, path), contents_of(on, model));
  }
}

// Calls `step` during a save of half the device, which ends only once the host waits for something.
void run_beside_a_snapshot(const std::string& path, void (*step)(const Stream&, const Tensor&)) {
  Simulator sim("memory=16MiB");
  const Stream on = sim.create_stream();
  const std::int64_t padding = 32;  // the simulator's, after each tensor
  const NamedTensors model{{"w", full(on, {8 * mib - padding}, 7, DType::u8)}};
  const auto waits = [&] { return sim.device().statistic(Statistic::host_waits); };
  std::promise<void> writing;
  std::once_flag once;
  std::atomic<bool> stepped = false;
  const auto hold_until_awaited = [&](std::uint64_t, std::uint64_t) {
    std::call_once(once, [&] {
      const std::uint64_t before = waits();
      writing.set_value();
      while (waits() == before && !stepped) std::this_thread::yield();
    });
  };
  const PendingSave pending =
      save_in_background(on, path, model, SaveOptions().progress(hold_until_awaited));
  writing.get_future().get();
  EXPECT_NO_THROW(step(on, model.at("w")));
  stepped = true;
  pending.wait();
  const Stream cpu = cpu_stream();
  EXPECT_EQ(contents_at(cpu, path), contents_of(cpu, {{"w", clone(cpu, model.at("w"))}}));
}

TEST_F(Background, ATensorWithNoRoomBesideTheSnapshotWaitsForIt) {
  run_beside_a_snapshot(path, [](const Stream& on, const Tensor& w) { clone(on, w); });
}

TEST_F(Background, SoDoesTheMemoryThatAKernelNeeds) {
  run_beside_a_snapshot(path, [](const Stream& on, const Tensor& w) {
    const Tensor words = w.view_as(DType::i32);
    fill(on, words.slice(0, 0, 1), 0);
    ops::gather(on, words.slice(0, 1, 2), words.slice(0, 0, 1), words.slice(0, 2, 3));
    fill(on, w, 7);
  });
}

TEST_F(Background, AnotherThreadAllocatesWhileSnapshotsAreTaken) {
  Simulator sim;
  sim.device().set_memory_limit(17 * mib);
  const Stream on = sim.create_stream(), other = sim.create_stream();
  NamedTensors model;
  for (int i = 0; i < 127; ++i) model[std::to_string(i)] = full(on, {1 << 16}, 7, DType::u8);
  std::atomic<bool> saving = true;
  const std::jthread allocator([&] {
    while (saving && !HasFailure()) EXPECT_NO_THROW(empty(other, {4 * mib}, DType::u8));
  });
  for (int round = 0; round < 10; ++round)
    EXPECT_NO_THROW(save_in_background(on, path, model).wait());
  saving = false;
}

TEST_F(Background, DoesNotWaitForADroppedStreamsCallback) {
  Simulator sim("streams=4");
  const Stream on = sim.create_stream(), second = sim.create_stream();
  const NamedTensors model = small_model(on, 1);
  std::latch saved(1);
  sim.create_stream().on_completion([&](const std::exception_ptr&) { saved.wait(); });
  save_in_background(on, path, model).wait();
  saved.count_down();
  sim.device().synchronize();
  EXPECT_EQ(contents_at(on, path), contents_of(on, model));
}

TEST_F(Background, ShutdownFinishesASaveThatACallbackStarts) {
  const NamedTensors model{{"w", full(stream, {16 * mib}, 7, DType::u8)}};
  stream.on_completion([&](const std::exception_ptr&) {
    // A loader is refused once shutdown has begun.
    const auto load_a_batch = [&] { Loader(stream.device(), 1, [](BatchBuilder&) {}).next(); };
    while (thrown_by(load_a_batch) == "nothing was thrown") std::this_thread::yield();
    save_in_background(stream, path, model);
  });
  shutdown();
  EXPECT_NO_THROW(Checkpoint(path).verify());
}

TEST_F(Background, TheSnapshotIsFreedWhileTheHandleLives) {
  const NamedTensors model = small_model(stream, 1);
  const std::uint64_t live = stream.device().statistic(Statistic::live_bytes);
  const PendingSave pending = save_in_background(stream, path, model);
  pending.wait();
  EXPECT_EQ(stream.device().statistic(Statistic::live_bytes), live);
}

TEST_F(Background, AnErrorReachesTheCallerOnceEvenIfTheHandleIsDropped) {
  const NamedTensors model = small_model(stream, 1);
  const std::string bad = dir / "absent/model.safetensors";
  const auto fails = AllOf(HasSubstr(bad), HasSubstr("No such file"));

  save_in_background(stream, bad, model);
  EXPECT_THAT(thrown_by(wait_for_saves), fails);
  save_in_background(stream, bad, model);
  EXPECT_THAT(thrown_by([&] { save(stream, path, model); }),
              AllOf(HasSubstr("this save has been written"), fails));
  EXPECT_TRUE(std::filesystem::remove(path));
  save_in_background(stream, bad, model);
  EXPECT_THAT(thrown_by([&] { save_in_background(stream, path, model); }), fails);
  wait_for_saves();
  EXPECT_EQ(contents_at(stream, path), contents_of(stream, model));

  const PendingSave kept = save_in_background(stream, bad, model);
  EXPECT_THAT(thrown_by([&] { kept.wait(); }), fails);
  EXPECT_THAT(thrown_by([&] { kept.wait(); }), fails);
  EXPECT_NO_THROW(wait_for_saves());
}

TEST_F(Background, ALaterSaveIsNeverOvertaken) {
  save_in_background(stream, path, {{"a", random_bits(stream, {8 * mib}, DType::u8, 1)}});
  save(stream, path, small_model(stream, 2));
  wait_for_saves();
  EXPECT_EQ(contents_at(stream, path), contents_of(stream, small_model(stream, 2)));
}

// The program that exits is this one again, running only this test.
TEST_F(Background, ExitAndShutdownFinishTheSaveOrFail) {
  if (const char* target = std::getenv("CHECKPOINT_TEST_TARGET")) {
    std::filesystem::remove(root);
    save_in_background(stream, target, small_model(stream, 1));
    if (std::getenv("CHECKPOINT_TEST_SHUTDOWN") != nullptr) {
      std::_Exit(thrown_by(shutdown) == "nothing was thrown" ? 0 : 1);
    }
    std::exit(0);
  }
  for (const char* ending : {"CHECKPOINT_TEST_EXIT=1", "CHECKPOINT_TEST_SHUTDOWN=1"}) {
    const auto save_to = [&](const std::string& target) {
      return run({"CHECKPOINT_TEST_TARGET=" + target, ending,
                  std::filesystem::canonical("/proc/self/exe"),
                  "--gtest_filter=*.ExitAndShutdown*"});
    };
    std::filesystem::remove(path);
    EXPECT_EQ(save_to(path).status, 0);
    EXPECT_EQ(contents_at(stream, path), contents_of(stream, small_model(stream, 1))) << ending;
    EXPECT_EQ(save_to(dir / "absent/a").status, 1) << ending;
  }
}

using Folder = InFolder;

TEST_F(Folder, KeepsTheLastStepsAndResumesFromTheNewest) {
  const CheckpointFolder folder(dir / "runs/a/", 2);
  EXPECT_EQ(folder.newest(), std::nullopt);
  folder.save(stream, 9, small_model(stream, 9));
  write_file(dir / "runs/a/step-7.safetensors", "not Tenon's name for a step");
  folder.save(stream, 10, small_model(stream, 10));
  folder
      .save_in_background(stream, 100'000'000, small_model(stream, 11),
                          SaveOptions().metadata({{"position", "352"}}))
      .wait();
  EXPECT_THAT(folder.steps(), ElementsAre(10, 100'000'000));
  ASSERT_EQ(folder.newest(), 100'000'000);
  const std::string newest = folder.path(100'000'000);
  EXPECT_EQ(contents_at(stream, newest), contents_of(stream, small_model(stream, 11)));
  EXPECT_EQ(Checkpoint(newest).metadata().at("position"), "352");
  EXPECT_EQ(files_in(dir / "runs/a").size(), 4U);  // with the lock
  EXPECT_THAT(thrown_by([&] { folder.save(stream, -1, {}); }), HasSubstr("negative"));
}

TEST_F(Folder, PassesOverDamagedStepsWithAWarningForEach) {
  const CheckpointFolder folder(root, 0);
  for (const int step : {10, 20, 30}) folder.save(stream, step, small_model(stream, step));
  std::filesystem::resize_file(folder.path(30), 50);
  flip_bit(folder.path(20), -1);
  const LogLines log;
  EXPECT_EQ(folder.newest(), 10);
  EXPECT_THAT(log.lines, ElementsAre(AllOf(HasSubstr(folder.path(30)), HasSubstr("truncated")),
                                     AllOf(HasSubstr(folder.path(20)), HasSubstr("\"bias\""))));

  // The damaged steps above it do not push the resumed run's step out.
  CheckpointFolder(root, 1).save(stream, 15, small_model(stream, 15));
  EXPECT_THAT(folder.steps(), ElementsAre(15));
  EXPECT_EQ(folder.newest(), 15);
  flip_bit(folder.path(15), -1);
  EXPECT_THAT(thrown_by([&] { folder.newest(); }), HasSubstr("is whole"));
}

TEST_F(Folder, AStepOfANewerFormatIsNotTakenForDamage) {
  const CheckpointFolder folder(root, 0);
  for (const int step : {10, 20}) folder.save(stream, step, small_model(stream, step));
  std::string bytes = read_file(folder.path(20));
  bytes.at(bytes.find('1', bytes.find("tenon.version"))) = '2';
  write_file(folder.path(20), bytes);
  EXPECT_THAT(thrown_by([&] { folder.newest(); }), HasSubstr("version"));
}

TEST_F(Folder, FailingEachFileCallLeavesAStepToResumeFrom) {
  const CheckpointFolder folder(root, 1);
  const LogLines quiet;
  for (int failing = 0, calls = 1; calls > failing - 1; ++failing) {
    const int step = 2 * failing;
    folder.save(stream, step, small_model(stream, 1));
    calls = 0;
    bool saved = false;
    {
      const FileWatch watch(root, [&](const FileCall&) { return calls++ == failing ? EIO : 0; });
      saved = thrown_by([&] { folder.save(stream, step + 1, small_model(stream, 2)); }) ==
              "nothing was thrown";
    }
    EXPECT_EQ(saved ? folder.newest().value() - 1 : folder.steps().at(0), step);
  }
}

TEST_F(Folder, TwoWritersAndAReaderNeverSeeDamage) {
  const CheckpointFolder folder(root, 1);
  folder.save(stream, 0, small_model(stream, 0));
  const LogLines log;
  std::atomic<int> writing = 2;
  const auto write = [&](unsigned seed) {
    const Stream own = cpu_stream();
    for (int step = 1; step <= 15; ++step) {
      EXPECT_NO_THROW(folder.save(own, step, small_model(own, seed)));
    }
    --writing;
  };
  {
    const std::jthread first(write, 1);
    const std::jthread second(write, 2);
    while (writing > 0) EXPECT_TRUE(folder.newest().has_value());
  }
  EXPECT_THAT(log.lines, ::testing::Each(HasSubstr("has gone back")));
  EXPECT_THAT(folder.steps(), ElementsAre(15));
  EXPECT_THAT(contents_at(stream, folder.path(15)),
              ::testing::AnyOf(contents_of(stream, small_model(stream, 1)),
                               contents_of(stream, small_model(stream, 2))));
}

// Runs `body` on a thread for each rank, and gives what each threw.
std::vector<std::string> on_ranks(int size, const std::function<void(const Communicator&)>& body) {
  std::vector<std::string> problems(size);
  ThreadRanks(size).run(
      [&](const Communicator& ranks) { problems[ranks.rank()] = thrown_by([&] { body(ranks); }); });
  return problems;
}

using Ranks = InFolder;
const auto all_succeed = ::testing::Each("nothing was thrown");

TEST_F(Ranks, ThreeRanksOnDifferentPluginsWriteTheFileThatOneWould) {
  const std::array<std::int64_t, 4> cuts{0, 1001, 1001, 2500};  // inside a block; rank 1 has none
  const std::vector<std::string> devices = one_device_per_plugin();
  NamedTensors whole = small_model(stream, 1);
  whole["head"] = random_bits(stream, {2500, 1000}, DType::f32, 2);
  whole["only on rank 1"] = random_bits(stream, {3}, DType::u8, 3);
  save(stream, dir / "alone", whole, SaveOptions().metadata({{"rank", "0"}}));

  for (const std::string& target : {path, dir / "sharded.index.json"}) {
    std::atomic<std::uint64_t> written = 0;
    const auto problems = on_ranks(3, [&](const Communicator& ranks) {
      const int rank = ranks.rank();
      const Stream on = open_device(devices[rank % devices.size()]).create_stream();
      NamedTensors own = small_model(on, 1);
      own["head"] = clone(on, whole.at("head").slice(0, cuts[rank], cuts[rank + 1]));
      if (rank == 1) own["only on rank 1"] = clone(on, whole.at("only on rank 1"));
      save(on, target, own,
           small_shards_for(target)
               .across(ranks)
               .part("head", cuts[rank], 2500)
               .metadata({{"rank", std::to_string(rank)}})
               .progress([&](std::uint64_t done, std::uint64_t total) {
                 if (done == total) written += total;
               }));
    });
    EXPECT_THAT(problems, all_succeed);
    EXPECT_EQ(written, 10'000'000U + 80 + 96 + 120 + 3);
    EXPECT_EQ(contents_at(stream, target), contents_of(stream, whole));
    const LoadOptions second_of_two = LoadOptions().only({"head"}).rows("head", 1250, 2500);
    EXPECT_EQ(contents_of(stream, load(stream, target, second_of_two)),
              contents_of(stream, {{"head", whole.at("head").slice(0, 1250, 2500)}}));
  }
  EXPECT_TRUE(read_file(path) == read_file(dir / "alone"));
}

TEST_F(Ranks, ABadArgumentOnOneRankFailsAll) {
  const NamedTensors model{{"w", full(stream, {2}, 1)}};
  save(stream, dir / "source", model);
  const Checkpoint source(dir / "source");
  const std::function<void(bool, const SaveOptions&)> saves[]{
      [&](bool bad, const auto& options) { save(stream, bad ? "" : path, model, options); },
      [&](bool bad, const auto& options) {
        save_in_background(stream, bad ? "" : path, model, options);
      },
      [&](bool bad, const auto& options) {
        convert(stream, source, {bad ? "x" : "w"}, path, options);
      },
      [&](bool bad, const auto& options) {
        CheckpointFolder(root).save(stream, bad ? -1 : 1, model, options);
      }};
  for (const auto& each : saves) {
    const auto problems = on_ranks(2, [&](const Communicator& ranks) {
      each(ranks.rank() == 1, SaveOptions().across(ranks));
    });
    EXPECT_EQ(problems[0], "on rank 1, " + problems[1]);
  }
}

TEST_F(Ranks, AFailedFileCallOnAnyRankFailsAllAndLeavesTheLastStep) {
  const CheckpointFolder folder(root, 1);
  const auto save_step = [&](int step) {
    return on_ranks(2, [&](const Communicator& ranks) {
      const Stream on = cpu_stream();
      const SaveOptions options = SaveOptions().across(ranks).part("w", 2 * ranks.rank(), 4);
      folder.save_in_background(on, step, {{"w", full(on, {2}, step)}}, options).wait();
    });
  };
  ASSERT_THAT(save_step(1), all_succeed);
  int failing = 0;
  for (;; ++failing) {
    int calls = 0;
    bool renamed = false;
    std::vector<std::string> problems;
    {
      const FileWatch watch(root, [&](const FileCall& call) {
        if (call.name != "lock" && !renamed && calls++ == failing) return EIO;
        renamed |= call.name == "rename";
        return 0;
      });
      problems = save_step(2);
    }
    if (renamed) break;
    EXPECT_THAT(problems, ::testing::Each(HasSubstr("Input/output error")));
    EXPECT_THAT(files_in(root), ElementsAre(".tenon-lock", "step-00000001.safetensors"));
  }
  EXPECT_GT(failing, 10);
  EXPECT_THAT(files_in(root), ElementsAre(".tenon-lock", "step-00000002.safetensors"));
  EXPECT_THAT(to_vector<float>(stream, load(stream, folder.path(2)).at("w")),
              ElementsAre(2, 2, 2, 2));
}

TEST_F(Ranks, RanksThatDisagreeAreAllToldWhy) {
  // Rank 0 has rows 0 and 1 of 4.
  const auto problems = [&](const std::string& target, const Shape& shape, std::int64_t begin) {
    return on_ranks(2, [&](const Communicator& ranks) {
      const Stream on = cpu_stream();
      const bool first = ranks.rank() == 0;
      save(on, first ? path : target, {{"w", full(on, first ? Shape{2} : shape, 1)}},
           SaveOptions().across(ranks).part("w", first ? 0 : begin, 4));
    });
  };
  const auto all_say = [](const char* text) { return ::testing::Each(HasSubstr(text)); };
  EXPECT_THAT(problems(path, {1}, 3), all_say("row 2 of tensor \"w\" is given by no rank"));
  EXPECT_THAT(problems(path, {3}, 1), all_say("row 1 of tensor \"w\" is in two ranks'"));
  EXPECT_THAT(problems(path, {2, 2}, 2), all_say("f32 [4] on rank 0 but f32 [4, 2] on rank 1"));
  EXPECT_THAT(problems(path, {3}, 2), all_say("cannot be the rows from 2 on of 4"));
  EXPECT_THAT(problems(dir / "other", {2}, 2), all_say("rank 1 saves \"other\""));
  EXPECT_THAT(problems(dir / "own/model.safetensors", {2}, 2), all_say("must share the folder"));
  EXPECT_THAT(files_in(root), IsEmpty());
}

}  // namespace
}  // namespace tenon::testing
