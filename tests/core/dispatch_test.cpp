// From a call to a kernel: validation, routes, and compile accounting.
#include "core/fixtures.hpp"
#include "tenon/call.hpp"
#include "tenon/ops.hpp"
#include "tenon/runtime.hpp"
#include "tenon/training.hpp"
#include "tenon/transfer.hpp"

namespace tenon::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(Validation, NamesTheOperandAndTheRule) {
  const Stream stream = open_device("cpu:0").create_stream();
  const Tensor x = full(stream, {2, 3}, 1);
  const Tensor out = empty(stream, {2, 3});
  const Tensor weight = full(stream, {3}, 1);
  const auto norm = [&](const std::vector<Tensor>& operands) {
    return thrown_by([&] { call(stream, "rms_norm", operands, {}, {1e-5}); });
  };
  EXPECT_EQ(norm({x, weight, out}), "nothing was thrown");
  EXPECT_THAT(norm({x, weight.slice(0, 0, 2), out}),
              AllOf(HasSubstr("dimension 0 of weight must equal dimension 1 of x"),
                    HasSubstr("x f32[2, 3], weight f32[2]")));
  EXPECT_THAT(norm({x.view({6}), weight, out}), HasSubstr("x must have 2 dimensions"));
  EXPECT_THAT(norm({x.view_as(DType::i32), weight, out}), HasSubstr("f16 or bf16 or f32"));
  EXPECT_THAT(norm({x, {}, out}), HasSubstr("weight is missing"));
  EXPECT_THAT(norm({x, weight}), HasSubstr("takes 3 operands"));
  EXPECT_THAT(norm({download(stream, x), weight, out}), HasSubstr("x is pinned"));
  EXPECT_THAT(norm({x, weight, weight.expand({2, 3})}), HasSubstr("broadcast view"));
  EXPECT_THAT(norm({x, full(open_device("npusim:0").create_stream(), {3}, 1), out}),
              HasSubstr("weight is on npusim:0, and the stream on cpu:0"));
  EXPECT_THAT(thrown_by([&] { call(stream, "softmax", {x, out}, {{"log", 2}}); }),
              HasSubstr("log is 2"));
  EXPECT_THAT(thrown_by([&] { call(stream, "softmax", {x, out}, {{"lag", 1}}); }),
              HasSubstr("no attribute 'lag'"));
  EXPECT_THAT(thrown_by([&] { call(stream, "warp", {x}); }), HasSubstr("no operator 'warp'"));
}

TEST(Validation, SpeaksOfTheCallAndTheShapesThatTheProgramGave) {
  const Stream stream = open_device("cpu:0").create_stream();
  const Tensor x = full(stream, {2, 3, 4}, 1), weight = full(stream, {5, 4}, 1);
  const Tensor six = full(stream, {6}, 1), whole = x.view_as(DType::i32);
  EXPECT_EQ(
      thrown_by([&] { ops::linear(stream, x, weight, six); }),
      "linear: the shape of bias does not fit; it takes x [..., K], weight [N, K], bias [N] and "
      "out [..., N] (given x f32[2, 3, 4], weight f32[5, 4], bias f32[6])");
  const std::pair<std::string, std::function<void()>> calls[]{
      {"linear: the operands must all be f16, bf16 or f32, or have one dtype",
       [&] { ops::linear(stream, whole, weight); }},
      {"layer_norm: the shape of weight", [&] { ops::layer_norm(stream, x, six); }},
      {"log_softmax: x must be", [&] { ops::log_softmax(stream, whole); }},
      {"sum: there is no axis 3", [&] { ops::sum(stream, whole, 3); }},
      {"exp: the result is f32", [&] { ops::exp(stream, whole, whole); }},
      {"scatter_add: ids must be i32 or i64", [&] { ops::scatter_add(stream, x, x, six); }},
      {"gelu_tanh_backward: grad_out must have the shape of x",
       [&] { ops::gelu_tanh_backward(stream, x, six); }}};
  for (const auto& [start, call] : calls) {
    EXPECT_THAT(thrown_by(call), AllOf(::testing::StartsWith(start), HasSubstr("32[2, 3, 4]")));
  }
  EXPECT_THAT(thrown_by([&] { ops::group_norm(stream, weight, six, six, 2); }),
              HasSubstr("it takes x [B, T, C], weight [C], bias [C] and out [B, T, C]"));
}

TEST(Dispatch, AnInputThatOverlapsTheOutputIsReadAsItWas) {
  const Stream stream = open_device("cpu:0").create_stream();
  const Tensor x = upload(stream, std::vector<float>{1, 2, 3, 4}, {2, 2});
  for (int round = 0; round < 2; ++round) ops::matmul(stream, x, x, {}, x);
  EXPECT_THAT(to_vector<float>(stream, x), ElementsAre(199, 290, 435, 634));
}

TEST(Dispatch, ManyShapesStayRight) {
  const Stream stream = open_device("cpu:0").create_stream();
  const Tensor x = empty(stream, {5000});
  for (int size = 5000; size > 0; --size) fill(stream, x.slice(0, 0, size), size);
  const std::vector<float> values = to_vector<float>(stream, x);
  for (std::size_t i = 0; i < values.size(); ++i) ASSERT_EQ(values[i], static_cast<float>(i + 1));
}

TEST(Fallback, IsCountedAndLoggedOncePerOperator) {
  const Device device = fresh_minimal();
  const Stream stream = device.create_stream();
  const Tensor x = upload(stream, std::vector<float>{1, 2, 3, 4}, {2, 2});
  const LogLines lines;
  ops::add(stream, x, x, x);
  ops::add(stream, x.select(1, 0), x.select(0, 0), x.select(1, 1));
  EXPECT_THAT(to_vector<float>(stream, x), ElementsAre(2, 4, 6, 10));
  EXPECT_THAT(lines,
              ElementsAre(AllOf(HasSubstr("minimal:0 has no kernel for binary, which add needs"),
                                HasSubstr("runs on the CPU")),
                          HasSubstr("no kernel for copy")));
  EXPECT_EQ(device.statistic(Statistic::host_fallbacks), 3U);  // one copies the overlapping column
}

TEST(Fallback, CanBeForbidden) {
  configure("TENON_FALLBACK", "error");
  const Stream stream = fresh_minimal().create_stream();
  configure("TENON_FALLBACK", "");
  EXPECT_THAT(thrown_by([&] { full(stream, {1}, 0); }),
              AllOf(HasSubstr("fill"), HasSubstr("TENON_FALLBACK=error")));
}

TEST(Compiles, AfterWarmUpAreCountedWithTheirCause) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  const auto run_rows = [&](int rows) { ops::softmax(stream, empty(stream, {rows, 16})); };
  run_rows(8);
  run_rows(4);
  sim.device().end_warmup();
  const LogLines lines;
  for (const int rows : {4, 8, 5, 5}) run_rows(rows);
  EXPECT_EQ(sim.device().statistic(Statistic::compiles), 3U);
  EXPECT_EQ(sim.device().statistic(Statistic::compiles_after_warmup), 1U);
  EXPECT_THAT(lines, ElementsAre(HasSubstr(
                         "softmax: dimension 0 of input 0 (x) is 5; compiled before for 4 and 8")));
}

TEST(Compiles, OfManySizesAreSummedUp) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  for (int size = 2; size <= 40; size += 2) full(stream, {3, size}, 0);
  sim.device().end_warmup();
  const LogLines lines;
  full(stream, {3, 7}, 0);
  EXPECT_THAT(lines, ElementsAre(HasSubstr(
                         "dimension 1 of input 0 (out) is 7; compiled before for more than 12 "
                         "sizes, from 2 to 40")));
}

TEST(Compiles, AfterWarmUpAreAnErrorInStrictMode) {
  configure("TENON_RECOMPILE", "error");
  Simulator sim;
  configure("TENON_RECOMPILE", "");
  const Stream stream = sim.create_stream();
  full(stream, {4}, 0);
  sim.device().end_warmup();
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_THAT(thrown_by([&] { full(stream, {5}, 0); }), HasSubstr("is 5; compiled before for 4"));
  }
  EXPECT_THAT(to_vector<float>(stream, full(stream, {4}, 2)), ElementsAre(2, 2, 2, 2));
}

}  // namespace
}  // namespace tenon::testing
