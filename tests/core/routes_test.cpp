// Versions and lowerings, and the settings that help to find a wrong kernel.
#include "core/fixtures.hpp"
#include "support/devices.hpp"
#include "tenon/call.hpp"
#include "tenon/graph.hpp"
#include "tenon/ops.hpp"
#include "tenon/trace.hpp"

namespace tenon::testing {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Holds for the devices that are opened while it lives.
class Setting {
 public:
  Setting(const char* name, const char* value) : name_(name) { configure(name, value); }
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;
  ~Setting() { configure(name_, ""); }

 private:
  const char* name_;
};

std::uint64_t fallbacks(const Stream& stream) {
  return stream.device().statistic(Statistic::host_fallbacks);
}

// The simulator, with a fault.
Device broken_device(const char* fault) {
  setenv("BROKEN_BASE", (build_dir() / "lib/tenon/plugins/libtenon_npusim.so").c_str(), 1);
  setenv("BROKEN_NAME", "broken", 1);
  setenv("BROKEN_FAULT", fault, 1);
  return open_device(load_plugin(test_plugin_dir() / "libtenon_broken.so"));
}

TEST(Versions, ACallGetsTheLowestThatExpressesIt) {
  const Stream stream = broken_device("knows_only_version_1").create_stream();
  const std::uint64_t before = fallbacks(stream);
  const auto square = [&](DType dtype, const Attributes& attributes) {
    const Tensor x = full(stream, {1, 2, 2}, 3, dtype), out = empty(stream, {1, 2, 2}, dtype);
    call(stream, "matmul", {x, x, {}, out}, attributes);
    return to_vector<float>(stream, cast(stream, out, DType::f32));
  };
  EXPECT_THAT(square(DType::f32, {}), Each(18));
  EXPECT_THAT(square(DType::f32, {{"rounding", 1}}), Each(18));
  EXPECT_EQ(fallbacks(stream), before);
  EXPECT_THAT(square(DType::i64, {}), Each(18));
  EXPECT_EQ(fallbacks(stream), before + 1);
}

TEST(Versions, ACallByNameMayHaveTheOperandsOfAnyOne) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  const Tensor x = full(stream, {1, 1, 1, 2}, 3), out = empty(stream, {1, 1, 1, 2});
  call(stream, "attention", {x, x, x, {}, {}, {}, out, {}}, {}, {1.0});
  const std::uint64_t compiles = sim.count(NPUSIM_COMPILES);
  call(stream, "attention", {x, x, x, {}, {}, {}, out, {}, {}, {}}, {}, {1.0, 0.0});
  EXPECT_THAT(to_vector<float>(stream, out), Each(3));
  EXPECT_EQ(sim.count(NPUSIM_COMPILES), compiles);
  const Tensor mask = full(stream, {1, 1, 1, 1}, 0, DType::boolean);
  call(stream, "attention", {x, x, x, {}, {}, {}, out, {}, mask, {}}, {}, {1.0, 0.0});
  EXPECT_THAT(to_vector<float>(stream, out), Each(0));
}

TEST(Lowering, ServesADeviceWithOnlyTheGeneralOperators) {
  const Stream cpu = open_device("cpu:0").create_stream();
  const auto normed = [](const Stream& stream) {
    const Tensor x = random_tensor(stream, {4, 7}, 1).slice(1, 1, 6);
    return to_vector<float>(stream, ops::layer_norm(stream, x, random_tensor(stream, {5}, 2)));
  };
  for (const char* options : {"operators=general", "operators=general,one_node_maps=1,f64=0"}) {
    Simulator sim(options);
    const Stream stream = sim.create_stream();
    EXPECT_LT(relative_error(normed(stream), normed(cpu)), 1e-5);
    EXPECT_EQ(fallbacks(stream), 0U);
  }
}

TEST(Lowering, IsLeftForTheCpuWholeIfAStepIsDeclined) {
  Simulator sim("operators=map+copy");
  const Stream stream = sim.create_stream();
  const LogLines lines;
  EXPECT_THAT(to_vector<float>(stream, ops::softmax(stream, full(stream, {2, 4}, 1))), Each(0.25));
  EXPECT_EQ(fallbacks(stream), 1U);
  EXPECT_THAT(lines, ElementsAre(AllOf(HasSubstr("no kernel for softmax"),
                                       HasSubstr("its lowering needs fold"))));
}

TEST(Lowering, ReportsBadDataAsTheKernelDoes) {
  const auto error = [](const std::string& options) {
    Simulator sim(options);
    const Stream stream = sim.create_stream();
    const Tensor x = full(stream, {2, 3, 1, 4}, 1);
    const Tensor lengths = upload(stream, std::vector<std::int32_t>{3, 9}, {2});
    const Tensor out =
        ops::attention(stream, x, x, x, ops::AttentionOptions().key_lengths(lengths));
    const std::string text = thrown_by([&] { to_vector<float>(stream, out); });
    return text.substr(0, text.find(" on ")) + text.substr(text.rfind(':'));
  };
  EXPECT_THAT(error(""), HasSubstr("attention met a length out of range in row 1"));
  EXPECT_EQ(error("operators=general"), error(""));
}

TEST(Lowering, LeavesNoOldBadDataInWhatItOverwrites) {
  Simulator sim("operators=general");
  const Stream stream = sim.create_stream();
  const Tensor x = full(stream, {1, 1, 4}, 1), place = full(stream, {1}, 0, DType::i32);
  const std::function<void(const Tensor&)> writers[]{
      [&](const Tensor& out) { ops::rope(stream, x, place, full(stream, {2}, 1), out); },
      [&](const Tensor& out) { fill(stream, out, 1); }};
  for (const auto& write : writers) {
    const Tensor out = ops::gather(stream, x, full(stream, {1}, 5, DType::i32));
    write(out);
    const Tensor on_host = download(stream, out);
    EXPECT_EQ(on_host.read<float>()[3], 1);
    EXPECT_THAT(thrown_by([&] { stream.synchronize(); }), HasSubstr("gather met"));
  }
}

TEST(Lowering, WorksInPlaceWithoutCopies) {
  Simulator sim("operators=general");
  const Stream stream = sim.create_stream();
  const Tensor x = full(stream, {2, 2, 4}, 1);
  ops::rope(stream, x, full(stream, {2}, 0, DType::i32), full(stream, {2}, 1), x);
  EXPECT_THAT(to_vector<float>(stream, x), Each(1));
  EXPECT_EQ(sim.device().statistic(Statistic::operand_copies), 0U);
}

TEST(Support, SaysHowEachDtypeRuns) {
  Simulator sim("operators=general,f64=0");
  const Device& device = sim.device();
  EXPECT_EQ(device.support("fold", DType::i64).route, OperatorRoute::native);
  EXPECT_EQ(device.support("softmax", DType::bf16).route, OperatorRoute::lowered);
  EXPECT_EQ(device.support("softmax", DType::i32).route, OperatorRoute::none);
  EXPECT_EQ(device.support("matmul", DType::f64).route, OperatorRoute::none);
  EXPECT_EQ(device.support("matmul", DType::f64, 2).route, OperatorRoute::host);
  EXPECT_EQ(device.support("map", DType::f64).reason, "the device has no f64");
  EXPECT_EQ(device.statistic(Statistic::compiles), 0U);
}

TEST(Comparing, NamesTheFirstKernelThatDiffers) {
  const Setting compare("TENON_COMPARE", "1");
  const Stream stream = broken_device("kernel_is_slightly_off").create_stream();
  const Tensor x = upload(stream, std::vector<float>{1, 2, 3, 4}, {4});
  const trace::Span span("layer 3");
  EXPECT_THAT(thrown_by([&] { ops::affine(stream, ops::exp(stream, x), 2); }),
              AllOf(HasSubstr("for unary, which affine needs, differs from the CPU's"),
                    HasSubstr("in span 'layer 3'"), HasSubstr("3 of its 4 elements differ; at [3]"),
                    HasSubstr("an error of 0.109"), HasSubstr("x f32[4]"), HasSubstr("scale = 2")));
}

TEST(Comparing, LeavesResultsAndBadDataAsTheyAre) {
  const Setting compare("TENON_COMPARE", "1");
  Simulator sim;
  const Stream stream = sim.create_stream();
  const Tensor x = upload(stream, std::vector<float>{1, 2, 3, 4}, {2, 2});
  const Graph graph = capture(stream, [&] { ops::add(stream, x, x, x); });
  graph.replay();
  EXPECT_THAT(to_vector<float>(stream, x), ElementsAre(2, 4, 6, 8));
  const Tensor rows = ops::exp(stream, ops::gather(stream, x, full(stream, {1}, 5, DType::i32)));
  EXPECT_THAT(thrown_by([&] { to_vector<float>(stream, rows); }),
              HasSubstr("gather met an index out of range"));
}

TEST(OnHost, TakesNamedOperatorsFromThePlugin) {
  const Setting forbid("TENON_FALLBACK", "error");
  const Setting on_host("TENON_ON_HOST", "unary,softmax");
  const Stream stream = broken_device("kernel_is_slightly_off").create_stream();
  const Tensor x = upload(stream, std::vector<float>{1, 2}, {2});
  EXPECT_THAT(to_vector<float>(stream, ops::affine(stream, x, 2)), ElementsAre(2, 4));
  EXPECT_EQ(fallbacks(stream), 1U);
  EXPECT_THAT(thrown_by([] { configure("TENON_ON_HOST", "map,sofmax"); }),
              HasSubstr("'sofmax', which is no standard operator"));
}

}  // namespace
}  // namespace tenon::testing
