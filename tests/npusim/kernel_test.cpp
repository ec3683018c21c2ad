// The simulator as a program sees it: its options, its gated kernels and its own operator.
#include <cmath>

#include "npusim/control.hpp"
#include "tenon/call.hpp"
#include "tenon/training.hpp"
#include "tenon/transfer.hpp"

namespace tenon::testing {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(Npusim, CallsItselfASimulatorAndHasTheTablesOfItsGeneration) {
  const Device old = open_device("npusim:1,generation=1,memory=3M"), recent = open_device("npusim");
  EXPECT_EQ(recent.kind(), DeviceKind::simulator);
  EXPECT_THAT(recent.description(), HasSubstr("simulator"));
  EXPECT_EQ(old.memory_bytes(), 3U << 20);
  EXPECT_FALSE(recent.has(Trait::host_addressable));
  EXPECT_TRUE(old.provides("kernels") && recent.provides("kernels"));
  for (const char* service : {"gc", "graph", "profiler", "storage", "interop"}) {
    EXPECT_TRUE(recent.provides(service) && !old.provides(service)) << service;
  }
}

TEST(Npusim, RefusesABadOptionByName) {
  for (const std::string option :
       {"generation=3", "generation=", "sdk=new", "sdk=1..2", "memory=0", "memory=2TB", "memory=-1",
        "memory=99999999999999999999", "memory=17179869185GiB", "seed=x", "events=15",
        "divisible=2", "clock_drift=nan", "colour=red", "operators=", "operators=map+warp",
        "f64=2"}) {
    EXPECT_THAT(thrown_by([&] { open_device("npusim:0," + option); }),
                HasSubstr("'" + option.substr(0, option.find('=')) + "'"));
  }
}

TEST(Npusim, NewMemoryIsPoisoned) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  EXPECT_THAT(to_vector<float>(stream, empty(stream, {100})), Each(::testing::IsNan()));
}

TEST(Npusim, CompilesForEachShapeAndCountsOffsetViews) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  const Tensor x = upload(stream, std::vector<float>(8), {8});
  for (const int count : {4, 5, 4}) ops::exp(stream, x.slice(0, 0, count));
  EXPECT_EQ(sim.count(NPUSIM_COMPILES), 2U);
  cast(stream, x.slice(0, 4, 8), DType::f16);
  EXPECT_EQ(sim.count(NPUSIM_OFFSET_VIEWS), 0U);
  ops::exp(stream, x.slice(0, 4, 8));
  EXPECT_EQ(sim.count(NPUSIM_OFFSET_VIEWS), 1U);
}

TEST(GatedKernels, CtcNeedsGeneration2AndSdk115AndRunsWithoutThem) {
  for (const auto& [options, reason] : std::map<std::string, std::string>{
           {"sdk=1.15", ""},
           {"sdk=1.100", ""},
           {"sdk=2.0", ""},
           {"sdk=1.9", "needs SDK 1.15 or later; the device has 1.9"},
           {"sdk=1.14.9", "needs SDK 1.15 or later"},
           {"generation=1", "needs generation 2"}}) {
    SCOPED_TRACE(options);
    Simulator sim(options);
    const std::string given = sim.device().support("ctc_loss").reason;
    EXPECT_THAT(given, HasSubstr(reason));
    EXPECT_EQ(given.empty(), reason.empty());
    const Stream stream = sim.create_stream();
    const Tensor loss =
        ops::ctc_loss(stream, full(stream, {1, 3, 4}, std::log(0.25)),
                      full(stream, {1, 2}, 1, DType::i32), full(stream, {1}, 3, DType::i32),
                      full(stream, {1}, 2, DType::i32), {}, ops::LossReduction::none);
    EXPECT_NEAR(to_vector<float>(stream, loss).at(0), 3 * std::log(4), 1e-5);
    EXPECT_EQ(sim.device().statistic(Statistic::host_fallbacks),
              options == "generation=1" ? 1U : 0U);
  }
}

TEST(GatedKernels, ADeclinedLayoutOrDtypeCostsCopiesAndNoFallback) {
  Simulator sim("generation=1");
  const Stream stream = sim.create_stream();
  const Tensor x = upload(stream, std::vector<float>{1, 5, 1, 5}, {2, 2});
  EXPECT_THAT(to_vector<float>(stream, ops::softmax(stream, x.transpose(0, 1))), Each(0.5));
  const std::uint64_t copies = sim.device().statistic(Statistic::operand_copies);
  EXPECT_GT(copies, 0U);
  EXPECT_THAT(to_vector<float>(stream, ops::linear(stream, x, cast(stream, x, DType::bf16))),
              Each(26));
  EXPECT_GT(sim.device().statistic(Statistic::operand_copies), copies);
  EXPECT_EQ(sim.device().statistic(Statistic::host_fallbacks), 0U);
}

TEST(OwnOperator, IsCalledByNameAndOrderedLikeAnyOther) {
  Simulator sim;
  EXPECT_THAT(sim.device().operators(), Contains("npusim.axpy"));
  const Stream producer = sim.create_stream(), worker = sim.create_stream();
  Gate gate = sim.hold(producer);
  const Tensor x = upload(producer, std::vector<float>{1, 2, 3, 4}, {2, 2});
  const Tensor y = full(worker, {2, 2}, 10);
  call(worker, "npusim.axpy", {x, y}, {}, {2.0});
  call(worker, "npusim.axpy", {x.transpose(0, 1), y}, {}, {100});  // a whole number for a real
  sim.settle();
  gate.open();
  EXPECT_THAT(to_vector<float>(producer, y), ElementsAre(112, 314, 216, 418));
}

TEST(OwnOperator, SaysWhyItCannotRun) {
  const auto refusal = [](const std::string& device, const Shape& y_shape, DType dtype) {
    const Stream stream = open_device(device).create_stream();
    return thrown_by([&] {
      call(stream, "npusim.axpy", {empty(stream, {4}, dtype), empty(stream, y_shape)}, {}, {1.0});
    });
  };
  EXPECT_THAT(refusal("npusim:0,sdk=1.9", {4}, DType::f32),
              AllOf(HasSubstr("npusim.axpy"), HasSubstr("needs SDK 1.10")));
  EXPECT_THAT(refusal("npusim:0,generation=1", {4}, DType::f32), HasSubstr("needs generation 2"));
  EXPECT_THAT(refusal("npusim:0", {5}, DType::f32), HasSubstr("one shape"));
  EXPECT_THAT(refusal("npusim:0", {4}, DType::i32), HasSubstr("operand 0 is i32"));
  EXPECT_THAT(refusal("cpu:0", {4}, DType::f32), AllOf(HasSubstr("npusim.axpy"), HasSubstr("cpu")));
}

}  // namespace
}  // namespace tenon::testing
