// tenon-train and tenon-hello, run as a user runs them.
#include <csignal>
#include <numeric>

#include "tenon/checkpoint.hpp"
#include "tenon/transfer.hpp"
#include "train/interrupting.hpp"
#include "train/runs.hpp"

namespace tenon::testing {
namespace {

const Words with_minimal{"TENON_PLUGIN_PATH=" + test_plugin_dir().string()};

class Train : public SmallRun {
 protected:
  void expect_same_on_the_simulator(int first_seed, int last_seed) const {
    const std::vector<double> on_cpu = losses_of(small("cpu"));
    for (int seed = first_seed; seed <= last_seed; ++seed) {
      for (const std::string generation : {"1", "2"}) {
        for (const std::string collector : {"core", "plugin"}) {
          const std::string device =
              "npusim:0,generation=" + generation + ",seed=" + std::to_string(seed);
          expect_clean_and_equal(device, collector, seed % 2 == 0, on_cpu);
        }
      }
    }
  }

  void expect_clean_and_equal(const std::string& device, const std::string& collector, bool graphs,
                              const std::vector<double>& expected) const {
    SCOPED_TRACE(device + " TENON_GC=" + collector);
    const Outcome outcome = run(with_minimal + Words{"TENON_CHECK=1", "TENON_GC=" + collector} +
                                small(device) + (graphs ? Words{} : Words{"--no-graphs"}));
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    // The one thing to say is that an operator falls back.
    std::istringstream messages(outcome.err);
    for (std::string line; std::getline(messages, line);) EXPECT_THAT(line, HasSubstr("CPU"));
    const auto report = nlohmann::json::parse(outcome.out);
    EXPECT_THAT(report["loss"].get<std::vector<double>>(), Pointwise(DoubleNear(1e-4), expected));
    EXPECT_EQ(report["compiles_after_warmup"], 0);
  }
};
using LongTrain = Train;

TEST_F(Train, LearnsEnglishWithNoDeviceSyncAndNoLateDriverAllocation) {
  std::string text;
  for (const std::string name :
       {"cookie", "computers", "definitions", "people", "science", "politics", "work"}) {
    text += read_file("/usr/share/games/fortunes/" + name);
  }
  if (text.empty()) GTEST_SKIP() << "needs the English text of Debian's package `fortunes`";
  ASSERT_GE(text.size(), 1U << 20);
  write_file(dir / "english", text);
  const Words command =
      tenon_train() + Words{"--text", dir / "english", "--device", "cpu", "--json"};
  const nlohmann::json report = report_of(command);
  const std::vector<double> losses = report["loss"];
  ASSERT_EQ(losses.size(), 300U);
  EXPECT_NEAR(losses.front(), 5.5, 0.15);
  EXPECT_LT(std::accumulate(losses.end() - 20, losses.end(), 0.0) / 20, 2.6);
  EXPECT_EQ(report["device_syncs"], 0);
  EXPECT_EQ(report["host_fallbacks"], 0);
  EXPECT_EQ(report["graph_replays"], 300);
  EXPECT_EQ(report["driver_allocations"],
            report_of(command + Words{"--steps", "5"})["driver_allocations"]);
}

TEST_F(Train, ResumesBitForBit) {
  for (const std::string dtype : {"f32", "f16"}) {
    // In f16 the first steps overflow, so the loss scale's state must be restored too.
    const Words flags{"--dtype", dtype, "--loss-scale", "3e7"};
    const nlohmann::json unbroken = report_of(small("cpu") + flags);
    std::vector<double> joined;
    nlohmann::json last;
    for (const int steps : {1, 9, 20}) {
      last = report_of(small("cpu", steps) + flags + Words{"--checkpoint", dir / dtype});
      EXPECT_EQ(last["first_step"], joined.size() + 1);
      joined.insert(joined.end(), last["loss"].begin(), last["loss"].end());
    }
    EXPECT_EQ(unbroken["loss"], joined);
    EXPECT_EQ(unbroken["sample"], last["sample"]);
    EXPECT_EQ(unbroken["loss_scale"], last["loss_scale"]);
    EXPECT_EQ(unbroken["skipped_steps"] > 0, dtype == "f16");
  }
}

TEST_F(Train, AResumedRunKeepsWhatItIsNotGivenAnew) {
  const Words flags{"--dtype", "f16", "--loss-scale", "3e7", "--learning-rate", "0.05"};
  const nlohmann::json unbroken = report_of(small("cpu") + flags);
  const std::vector<double> losses = unbroken["loss"];
  losses_of(small("cpu", 5) + flags + saving());
  losses_of(small("cpu", 9) + saving());
  const nlohmann::json resumed = report_of(small("cpu") + saving());
  EXPECT_EQ(resumed["loss"], std::vector(losses.begin() + 9, losses.end()));
  EXPECT_EQ(resumed["loss_scale"], unbroken["loss_scale"]);

  const auto head_at = [&](std::int64_t step) {
    const Stream stream = open_device("cpu").create_stream();
    const NamedTensors state = load(stream, CheckpointFolder(dir / "run").path(step));
    return to_vector<float>(stream, state.at("head.weight"));
  };
  EXPECT_THAT(run(small("cpu", 21) + saving() + Words{"--learning-rate=0", "--loss-scale=64"}).err,
              HasSubstr("--dtype f16 --learning-rate 0 (it was 0.05) --loss-scale 64 (it was"));
  EXPECT_EQ(report_of(small("cpu", 22) + saving())["loss_scale"], 64);
  EXPECT_EQ(head_at(22), head_at(20));
}

TEST_F(Train, ResumesWithinTheMemoryThatItsStartNeeded) {
  const auto status_of = [&](int kib, const char* steps) {
    const std::string limit = std::to_string(kib) + "K";
    return run(Words{"TENON_MEMORY_LIMIT=" + limit} + tenon_train() +
               Words{"--text", dir / "text", "--device=cpu", "--sample=4", "--steps", steps,
                     "--checkpoint", dir / limit})
        .status;
  };
  int too_little = 1 << 10, enough = 1 << 14;
  while (enough - too_little > 128) {
    const int middle = (too_little + enough) / 2;
    (status_of(middle, "2") == 0 ? enough : too_little) = middle;
  }
  ASSERT_LT(enough, 1 << 14);
  EXPECT_EQ(status_of(enough, "4"), 0) << enough << " KiB";
}

TEST_F(Train, ASecondJobIsRefusedAFolderThatIsInUse) {
  Words first = small("cpu", 1'000'000'000) + saving() + Words{"--checkpoint-every", "1000000000"};
  std::erase(first, "--json");
  const Outcome second = run_beside(first, small("cpu") + saving());
  EXPECT_EQ(second.status, 1);
  EXPECT_THAT(second.err, HasSubstr(dir / "run"));
  EXPECT_EQ(second.out, "");
  // The first was killed before it saved, and holds the folder no longer.
  EXPECT_EQ(report_of(small("cpu") + saving())["first_step"], 1);
}

TEST_F(Train, ReadsItsTextInTheEncodingThatItIsTold) {
  write_file(dir / "text", "Привет, мир! Привет!\n");
  const std::vector<double> expected = losses_of(small("cpu", 2));
  write_file(dir / "text", "\xCF\xF0\xE8\xE2\xE5\xF2, \xEC\xE8\xF0! \xCF\xF0\xE8\xE2\xE5\xF2!\r\n");
  EXPECT_THAT(run(small("cpu", 2)).err, AllOf(HasSubstr("offset 0"), HasSubstr("--encoding")));
  EXPECT_EQ(losses_of(small("cpu", 2) + Words{"--encoding", "windows-1251"}), expected);
  std::filesystem::resize_file(dir / "text", std::uintmax_t{17} << 30);
  EXPECT_THAT(run(small("cpu", 2)).err, HasSubstr("larger than the limit of 16384 MiB"));
}

TEST_F(Train, ASignalSavesTheStepUnderWayAndTheRunGoesOnFromIt) {
  Words endless = small("cpu", 1'000'000'000) + Words{"--checkpoint-every", "1000000000"};
  std::erase(endless, "--json");
  for (const auto& [name, number] : {std::pair{"INT", SIGINT}, {"TERM", SIGTERM}}) {
    const Words folder{"--checkpoint", dir / name};
    const Outcome outcome = run_and_signal(name, endless + folder);
    EXPECT_EQ(outcome.status, 128 + number);
    const std::vector<std::int64_t> saved = CheckpointFolder(dir / name).steps();
    ASSERT_EQ(saved.size(), 1U) << outcome.err;
    EXPECT_THAT(outcome.err, HasSubstr("step " + std::to_string(saved[0]) + " is saved"));
    const Words further = small("cpu", static_cast<int>(saved[0]) + 2);
    const std::vector<double> unbroken = losses_of(further);
    EXPECT_EQ(losses_of(further + folder), std::vector(unbroken.end() - 2, unbroken.end()));
  }
  const Outcome with_nothing_to_save = run_and_signal("INT", endless);
  EXPECT_EQ(with_nothing_to_save.status, 128 + SIGINT);
  EXPECT_EQ(with_nothing_to_save.err, "");
}

TEST_F(Train, ResumesEachVersionOfTheTrainingState) {
  const std::filesystem::path data = source_dir() / "tests/train/data";
  const Words command =
      tenon_train() + Words{"--text",     data / "version1.txt", "--hidden=4", "--context=1",
                            "--batch=16", "--device=cpu",        "--json"};
  std::filesystem::copy(data / "version1", dir / "run");
  write_file(dir / "other", read_file(data / "version1.txt").replace(100, 1, "#"));
  Words other = command + saving();
  other[2] = dir / "other";
  EXPECT_THAT(run(other).err, HasSubstr("is from a run with --text"));
  EXPECT_THAT(run(command + saving()).err, HasSubstr("not record the run's --learning-rate."));
  EXPECT_THAT(losses_of(command + saving() + Words{"--steps=5", "--learning-rate=0.003"}),
              Pointwise(DoubleNear(1e-5), {5.576379, 5.580793}));
  EXPECT_EQ(report_of(command + saving() + Words{"--steps=6"})["first_step"], 6);

  // It was saved at step 3 with this rate.
  const std::vector<double> unbroken =
      losses_of(command + Words{"--steps=6", "--learning-rate=0.2"});
  std::filesystem::copy(data / "version2", dir / "second");
  EXPECT_THAT(losses_of(command + Words{"--steps=6", "--checkpoint", dir / "second"}),
              Pointwise(DoubleNear(1e-4), std::vector(unbroken.begin() + 3, unbroken.end())));
}

TEST_F(Train, TrainingState1InMixedPrecisionNeedsItsDtype) {
  const std::filesystem::path data = source_dir() / "tests/train/data";
  const Words command =
      tenon_train() + Words{"--text",     data / "version1.txt", "--hidden=4", "--context=1",
                            "--batch=16", "--device=cpu",        "--json"};
  const Words chosen{"--dtype=bf16", "--learning-rate=0.2"};
  const std::vector<double> unbroken = losses_of(command + chosen + Words{"--steps=5"});
  losses_of(command + chosen + saving() + Words{"--steps=3"});
  const std::string path = CheckpointFolder(dir / "run").path(3);
  const Stream stream = open_device("cpu").create_stream();
  const Checkpoint old(data / "version1/step-00000003.safetensors");
  save(stream, path, load(stream, path), SaveOptions().metadata(old.metadata()));

  const Words resume = command + saving();
  EXPECT_THAT(run(resume).err, HasSubstr("not record the run's --learning-rate and --dtype."));
  const Outcome half = run(resume + Words{chosen[1]});
  EXPECT_EQ(half.status, 1);
  EXPECT_THAT(half.err, HasSubstr("not record the run's --dtype."));
  EXPECT_EQ(losses_of(resume + chosen + Words{"--steps=4"}), std::vector{unbroken[3]});
  EXPECT_EQ(losses_of(resume + Words{"--steps=5"}), std::vector{unbroken[4]});
}

TEST_F(Train, RefusesATrainingStateThatItCannotUnderstand) {
  losses_of(small("cpu", 1) + saving());
  const std::string path = CheckpointFolder(dir / "run").path(1);
  const Stream stream = open_device("cpu").create_stream();
  const Checkpoint good(path);
  for (const auto& [key, value, cause] :
       {std::array{"training-state", "3", "needs a newer release"},
        std::array{"learning-rate", "fast", "records 'fast'"}}) {
    Metadata edited = good.metadata();
    edited[key] = value;
    save(stream, path, load(stream, good), SaveOptions().metadata(edited));
    EXPECT_THAT(run(small("cpu") + saving()).err, HasSubstr(cause));
  }
}

TEST_F(Train, ResumesOnAnotherDevice) {
  const std::vector<double> unbroken = losses_of(small("cpu"));
  losses_of(small("npusim", 10) + saving());
  EXPECT_THAT(losses_of(small("cpu") + saving()),
              Pointwise(DoubleNear(1e-4), std::vector(unbroken.begin() + 10, unbroken.end())));
}

TEST_F(Train, GivesTheSameLossesOnTheSimulatorAndTheTemplatePlugin) {
  expect_same_on_the_simulator(1, 2);
  const std::vector<double> on_cpu = losses_of(small("cpu"));
  expect_clean_and_equal("minimal", "core", true, on_cpu);
  expect_clean_and_equal("minimal", "plugin", false, on_cpu);
}

TEST_F(LongTrain, GivesTheSameLossesForEverySchedulerSeed) { expect_same_on_the_simulator(3, 20); }

TEST_F(Train, RunsOnOpenClWithNoFallback) {
  if (!has_device("opencl:0")) GTEST_SKIP() << "there is no OpenCL device here";
  const nlohmann::json report = report_of(small("opencl:0"));
  EXPECT_EQ(report["host_fallbacks"], 0);
  EXPECT_THAT(report["loss"].get<std::vector<double>>(),
              Pointwise(DoubleNear(1e-3), losses_of(small("cpu"))));
}

TEST_F(Train, RunsOnTheGeneralOperatorsAlone) {
  // In f16 the first steps overflow, and are skipped.
  for (const auto& [dtype, tolerance] : {std::pair{"f32", 1e-4}, {"f16", 5e-3}}) {
    const Words flags{"--dtype", dtype, "--loss-scale", "3e7"};
    const nlohmann::json expected = report_of(small("cpu") + flags);
    const nlohmann::json report =
        report_of(Words{"TENON_FALLBACK=error", "TENON_CHECK=1"} + small(general_npusim) + flags);
    EXPECT_THAT(report["loss"].get<std::vector<double>>(),
                Pointwise(DoubleNear(tolerance), expected["loss"].get<std::vector<double>>()));
    EXPECT_EQ(report["skipped_steps"], expected["skipped_steps"]);
    EXPECT_EQ(report["compiles_after_warmup"], 0);
  }
}

TEST_F(Train, ComparingWithTheCpuFindsNothing) {
  Words devices{"cpu", "npusim"};
  if (has_device("opencl:0")) devices.emplace_back("opencl");
  for (const std::string& device : devices) {
    const nlohmann::json compared = report_of(Words{"TENON_COMPARE=1"} + small(device));
    EXPECT_EQ(compared["loss"], report_of(small(device))["loss"]) << device;
  }
}

TEST_F(Train, GivesTheSameBitsWithGraphsAndWithout) {
  Words devices{"cpu", "npusim", "minimal"};
  if (has_device("opencl:0")) devices.emplace_back("opencl");
  for (const std::string& device : devices) {
    const nlohmann::json graphs = report_of(with_minimal + small(device));
    const nlohmann::json eager = report_of(with_minimal + small(device) + Words{"--no-graphs"});
    EXPECT_EQ(graphs["loss"], eager["loss"]) << device;
    EXPECT_EQ(graphs["graph_replays"], 20);
    EXPECT_EQ(eager["graph_replays"], 0);
  }
}

TEST_F(Train, FollowsF32InSixteenBits) {
  const std::vector<double> exact = losses_of(small("cpu"));
  for (const std::string dtype : {"f16", "bf16"}) {
    const std::vector<double> losses = losses_of(small("cpu") + Words{"--dtype", dtype});
    EXPECT_THAT(losses, Pointwise(DoubleNear(0.02), exact));
    EXPECT_NE(losses, exact);
  }
}

TEST_F(Train, LowersALossScaleThatOverflowsUntilItLearns) {
  const nlohmann::json report =
      report_of(small("npusim", 60) + Words{"--dtype", "f16", "--loss-scale", "3e7"});
  EXPECT_GE(report["skipped_steps"], 2);
  EXPECT_LT(report["loss_scale"], 3e7);
  EXPECT_LT(report["loss"].back(), 5);
  EXPECT_EQ(report["host_steps"], 0);
}

TEST_F(Train, PrintsProgressAndASampleForPeople) {
  Words command = small("cpu") + saving();
  std::erase(command, "--json");
  const Outcome outcome = run(command);
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("step     20  loss "), HasSubstr("Saved "),
                                 HasSubstr("Sample:\n0 is a s")));
  EXPECT_EQ(outcome.err, "");
  EXPECT_THAT(run(command).err, HasSubstr("raise --steps"));
  EXPECT_THAT(run(tenon_train() + Words{"--help"}).out, HasSubstr("Examples:"));
  EXPECT_THAT(run(tenon_train() + Words{"--version"}).out, HasSubstr(std::string(version())));
}

TEST_F(Train, NamesTheCauseOfBadInput) {
  const auto expect_failure = [](const Words& command, int status, const std::string& cause) {
    const Outcome outcome = run(command);
    EXPECT_EQ(outcome.status, status) << cause;
    EXPECT_THAT(outcome.err, HasSubstr(cause));
    EXPECT_EQ(outcome.out, "");
  };
  write_file(dir / "empty", "\xEF\xBB\xBF");
  write_file(dir / "short", "12345678");
  expect_failure(tenon_train(), 2, "--text");
  expect_failure(small("cpu") + Words{"--dtype", "f8"}, 2, "f8");
  expect_failure(small("cpu") + Words{"--learning-rate", "nan"}, 2, "--learning-rate");
  expect_failure(small("cpu", -1), 2, "--steps");
  expect_failure(tenon_train() + Words{"--text", dir / "absent"}, 1, "absent: No such file");
  expect_failure(tenon_train() + Words{"--text", dir / "empty"}, 1, "empty is empty");
  expect_failure(tenon_train() + Words{"--text", dir / "short"}, 1, "has 8 bytes");
  expect_failure(small("tpu:0"), 1, "tpu");
  expect_failure(small("cpu") + Words{"--checkpoint", dir / "text"}, 1, dir / "text");
  expect_failure(small("cpu") + Words{"--checkpoint", ""}, 2, "--checkpoint");
  expect_failure(small("cpu") + Words{"--checkpoint", "/proc/run"}, 1, "cannot save in /proc/run");
}

TEST_F(Train, LeavesAnotherRunsCheckpointsAlone) {
  losses_of(small("cpu", 2) + saving());
  const CheckpointFolder folder(dir / "run");
  const std::string saved = read_file(folder.path(2));
  EXPECT_THAT(run(small("cpu") + saving() + Words{"--seed", "4"}).err,
              HasSubstr("--seed 0, not 4"));
  write_file(dir / "text", "quite another text");
  EXPECT_THAT(run(small("cpu") + saving()).err, HasSubstr("--text of 300 bytes"));
  EXPECT_EQ(folder.steps(), std::vector<std::int64_t>{2});
  EXPECT_EQ(read_file(folder.path(2)), saved);
}

TEST(Hello, PrintsTheLayersProbabilities) {
  const std::string hello = build_dir() / "bin/tenon-hello";
  EXPECT_EQ(run({hello, "cpu"}).out, "cpu:0: 0.437824 0.562177 0.622459 0.377541\n");
  EXPECT_EQ(run({hello, "tpu"}).status, 1);
  EXPECT_EQ(run({"sh", "-c", R"("$0" cpu >/dev/full)", hello}).status, 1);
}

}  // namespace
}  // namespace tenon::testing
