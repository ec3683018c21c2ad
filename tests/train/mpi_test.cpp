// Jobs of several processes, started by Open MPI's mpirun on this machine alone.
#include "tenon/checkpoint.hpp"
#include "train/runs.hpp"

namespace tenon::testing {
namespace {

// Ranks talk through shared memory, and the launcher over loopback. A job that hangs is ended.
const Words mpirun{"OMP_NUM_THREADS=1",
                   "mpirun",
                   "--allow-run-as-root",
                   "--oversubscribe",
                   "--timeout",
                   "300",
                   "--bind-to",
                   "none",
                   "--mca",
                   "pml",
                   "ob1",
                   "--mca",
                   "btl",
                   "self,vader",
                   "--mca",
                   "oob_tcp_if_include",
                   "lo",
                   "--mca",
                   "btl_vader_single_copy_mechanism",
                   "none"};

Words on_ranks(int count, const Words& command) {
  return mpirun + Words{"-n", std::to_string(count)} + command;
}

// One rank for each command.
Words side_by_side(const Words& first, const Words& second) {
  return on_ranks(1, first) + Words{":", "-n", "1"} + second;
}

class Mpi : public SmallRun {
 protected:
  void expect_one_ranks_losses(const Words& command, int first_step = 0) const {
    const std::vector<double> alone = losses_of(small("cpu"));
    EXPECT_THAT(losses_of(command),
                Pointwise(DoubleNear(1e-4), std::vector(alone.begin() + first_step, alone.end())));
  }
};

TEST_F(Mpi, TheProfilerShowsEachRank) {
  const std::string prof = build_dir() / "bin/tenon-prof";
  const std::string trace = dir / "run.pftrace";
  ASSERT_EQ(
      run(Words{prof, "record", "-o", trace, "--", "env"} + on_ranks(2, small("cpu", 5))).status,
      0);
  const nlohmann::json report = report_of({prof, "report", trace, "--json"});
  EXPECT_EQ(report["processes"], 2);
  EXPECT_EQ(report["devices"].size(), 2U);
}

class MpiParallel : public Mpi, public ::testing::WithParamInterface<std::string> {
 protected:
  Words parallel(const std::string& device, int steps = 20) const {
    return small(device, steps) + Words{"--parallel", GetParam()};
  }
};
INSTANTIATE_TEST_SUITE_P(By, MpiParallel, ::testing::Values("data", "vocab"), device_label);

// Neither the batch of 47 nor the 256 classes divide evenly by 3.
TEST_P(MpiParallel, ThreeRanksMatchOne) { expect_one_ranks_losses(on_ranks(3, parallel("cpu"))); }

// A save refuses ranks whose copies of a tensor differ.
TEST_P(MpiParallel, TwoVendorsMatchOneRankAndSave) {
  const std::string other = has_device("opencl:0") ? "opencl" : "npusim";
  expect_one_ranks_losses(side_by_side(parallel("cpu") + saving(), parallel(other) + saving()));
}

TEST_P(MpiParallel, ACheckpointOfThreeRanksResumesOnTwoAndOnOne) {
  losses_of(on_ranks(3, parallel("npusim", 8) + saving()));
  std::filesystem::copy(dir / "run", dir / "copy", std::filesystem::copy_options::recursive);
  expect_one_ranks_losses(on_ranks(2, parallel("cpu") + saving()), 8);
  expect_one_ranks_losses(small("cpu") + Words{"--checkpoint", dir / "copy"}, 8);
}

TEST_P(MpiParallel, OverflowSkipsTheStepsThatItSkipsOnOneRank) {
  const Words half{"--dtype", "f16", "--loss-scale", "1e9"};
  const nlohmann::json report = report_of(on_ranks(2, parallel("cpu", 6) + half));
  EXPECT_EQ(report["skipped_steps"], 6);
  EXPECT_EQ(report["graph_replays"], 6);
  EXPECT_EQ(report["loss_scale"], report_of(small("cpu", 6) + half)["loss_scale"]);
  EXPECT_LT(report["loss_scale"], 6e8);

  // What docs/many-ranks.md says that a step sends.
  const int weights = 256 * 32 + 24 * 8 * 32 + 2 * 24 + 256 * 24 + 256;
  EXPECT_EQ(report["bytes_sent_per_step"], 4 * (GetParam() == "data" ? weights + 4 : 47 * 27 + 2));
}

TEST_F(Mpi, ARankThatFailsEndsTheJobAndLeavesTheCheckpointWhole) {
  const Words flags = saving() + Words{"--checkpoint-every", "1"};
  const Outcome outcome = run(side_by_side(small("cpu", 100'000) + flags,
                                           small("npusim:0,lose_call=2000", 100'000) + flags));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("tenon-train: rank 1: "), HasSubstr("lost")));
  const CheckpointFolder folder(dir / "run");
  ASSERT_FALSE(folder.steps().empty());
  const auto step = static_cast<int>(folder.steps().back());
  EXPECT_EQ(report_of(small("cpu", step + 1) + saving())["first_step"], step + 1);
}

TEST_F(Mpi, RanksWithDifferentFlagsAreRefused) {
  const Outcome outcome = run(side_by_side(small("cpu", 5), small("cpu", 6)));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("--steps is 6 on this rank, but 5 on rank 0"));
}

TEST_F(Mpi, AdoptsTheProgramsOwnCommunicator) {
  const Outcome outcome = run(on_ranks(3, {build_dir() / "tests/bin/mpi_rank"}));
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  const std::string pair = ": 55 33 22 55 2233 33 npusim:0 npusim:1 \n";
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("0" + pair), HasSubstr("2" + pair),
                                 HasSubstr("1: 22 22 22 22 22 22 npusim:0 \n")));
}

TEST_F(Mpi, CallsThatMpiForbidsAreRefusedAndHarmNothing) {
  for (const auto& [level, thread, overlap] :
       {std::array{"funneled", "thread: only the thread that", "overlap: only the thread that"},
        std::array{"serialized", "thread: done", "overlap: another thread is calling"},
        std::array{"multiple", "thread: done", "overlap: done"}}) {
    const Outcome outcome = run(on_ranks(2, {build_dir() / "tests/bin/mpi_rank", level}));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_THAT(outcome.out,
                AllOf(HasSubstr(thread), HasSubstr(overlap), HasSubstr("child: MPI cannot be used"),
                      HasSubstr("bridge: an intercommunicator"), HasSubstr("null: adopt: "),
                      HasSubstr("at last: done"), HasSubstr("too late: MPI has been finalised")));
  }
}

TEST_F(Mpi, ARankThatExitsWithAnErrorLeavesNoneWaiting) {
  EXPECT_EQ(run(on_ranks(2, {build_dir() / "tests/bin/mpi_rank", "fail"})).status, 3);
}

}  // namespace
}  // namespace tenon::testing
