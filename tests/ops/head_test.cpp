// The fused head, and the collectives that split it over ranks.
#include "ops/references.hpp"
#include "support/ranks.hpp"
#include "tenon/fused_head.hpp"
#include "tenon/graph.hpp"

namespace tenon::testing {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr std::int64_t tokens = 37;
constexpr std::int64_t classes = 29;

// Chunks of 8 tokens, which do not divide the 37.
HeadOptions small_chunks() { return HeadOptions().workspace_bytes(8 * classes * sizeof(float)); }

void expect_close(const Stream& stream, const Tensor& actual, const Tensor& expected,
                  double tolerance = 1e-4) {
  EXPECT_EQ(to_string(actual.shape()), to_string(expected.shape()));
  EXPECT_LT(relative_error(to_vector<float>(stream, actual), to_vector<float>(stream, expected)),
            tolerance);
}

class Head : public OnEachDevice {
 protected:
  void SetUp() override {
    OnEachDevice::SetUp();
    if (stream) data = load_references(stream);
  }

  void expect_reference(const HeadResult& result, const std::string& name,
                        double tolerance = 1e-4) {
    SCOPED_TRACE(name);
    expect_close(stream, result.loss(), data.at(name + ".loss"), tolerance);
    expect_close(stream, result.grad_hidden(), data.at(name + ".grad_hidden"), tolerance);
    expect_close(stream, result.grad_weight(), data.at(name + ".grad_weight"), tolerance);
    ASSERT_EQ(bool(result.grad_bias()), data.contains(name + ".grad_bias"));
    if (result.grad_bias()) {
      expect_close(stream, result.grad_bias(), data.at(name + ".grad_bias"), tolerance);
    }
  }

  HeadResult backward(const HeadOptions& options = small_chunks(), const Tensor& grad_loss = {}) {
    return fused_head_backward(stream, data["hidden"], data["weight"], data["labels"], options,
                               grad_loss);
  }

  NamedTensors data;
};
INSTANTIATE_TEST_SUITE_P(On, Head, each_device(), device_label);

TEST_P(Head, MatchesPyTorchInEachReductionAndWeightLayout) {
  for (const bool stored_transposed : {false, true}) {
    if (stored_transposed) {
      data["weight"] = clone(stream, data["weight"].transpose(0, 1)).transpose(0, 1);
    }
    for (const auto& [name, reduction] : reductions) {
      const Tensor grad_loss = name == "none" ? data["token_grads"] : Tensor{};
      HeadOptions options = small_chunks().reduction(reduction);
      const HeadResult plain = backward(options, grad_loss);
      expect_reference(plain, "plain." + name);
      EXPECT_EQ(plain.grad_weight().strides(), data["weight"].strides());
      EXPECT_THAT(values(plain.count()), ElementsAre(27));

      options.bias(data["bias"]).token_weights(data["token_weights"]);
      expect_reference(backward(options, grad_loss), "extras." + name);
      const HeadResult forward =
          fused_head(stream, data["hidden"], data["weight"], data["labels"], options);
      expect_close(stream, forward.loss(), data.at("extras." + name + ".loss"));
      EXPECT_FALSE(forward.grad_weight());
    }
  }
}

TEST_P(Head, GivesTheSameForAnyWorkspace) {
  expect_reference(backward({}), "plain.mean");
  expect_reference(backward(HeadOptions().workspace_bytes(0)), "plain.mean");
}

TEST_P(Head, TakesSixteenBitOperands) {
  data["hidden"] = cast(stream, data["hidden"], DType::f16);
  data["weight"] = cast(stream, data["weight"], DType::f16);
  const HeadResult result = backward();
  expect_reference(result, "plain.mean", 5e-3);
  EXPECT_EQ(result.grad_hidden().dtype(), DType::f16);
  EXPECT_EQ(result.grad_weight().dtype(), DType::f32);
}

TEST_P(Head, IgnoredTokensHaveNoEffectEvenAsNan) {
  fill(stream, data["hidden"].slice(0, 8, 16), NAN);
  fill(stream, data["token_weights"].slice(0, 8, 16), NAN);
  expect_reference(backward(small_chunks().bias(data["bias"]).token_weights(data["token_weights"])),
                   "extras.mean");
}

TEST_P(Head, GivesZerosWhenNoTokenCounts) {
  fill(stream, data["labels"], 5);
  for (const std::int64_t count : {tokens, std::int64_t{0}}) {
    data["hidden"] = data["hidden"].slice(0, 0, count);
    data["labels"] = data["labels"].slice(0, 0, count);
    const HeadResult result = backward(small_chunks().ignore_index(5).bias(data["bias"]));
    for (const Tensor& tensor : {result.loss(), result.count(), result.grad_hidden(),
                                 result.grad_weight(), result.grad_bias()}) {
      EXPECT_THAT(values(tensor), Each(0));
    }
  }
}

TEST_P(Head, ReportsALabelOutOfRangeAndGoesOn) {
  const Tensor good = std::exchange(data.at("labels"), clone(stream, data["labels"]));
  fill(stream, data["labels"].slice(0, 20, 21), classes);
  EXPECT_THAT(thrown_by([&] {
                backward();
                stream.synchronize();
              }),
              HasSubstr("label"));
  data["labels"] = good;
  expect_reference(backward(), "plain.mean");
}

TEST_P(Head, ReplaysInAGraphBitForBit) {
  const Tensor scale = full(stream, {}, 1);
  std::optional<HeadResult> captured;
  const Graph graph = capture(stream, [&] { captured = backward(small_chunks(), scale); });
  graph.replay();
  expect_reference(*captured, "plain.mean");
  fill(stream, scale, 3);
  graph.replay();
  const HeadResult eager = backward(small_chunks(), scale);
  EXPECT_EQ(values(captured->grad_weight()), values(eager.grad_weight()));
  EXPECT_EQ(values(captured->grad_hidden()), values(eager.grad_hidden()));
}

TEST(HeadOnNpusim, ShowsOffsetsOnlyToCopiesAndCompilesOnlyAtFirst) {
  for (const char* options : {"generation=1", "generation=2"}) {
    Simulator sim(options);
    const Stream stream = sim.create_stream();
    NamedTensors data = load_references(stream);
    const auto call = [&] {
      fused_head_backward(stream, data["hidden"], data["weight"], data["labels"],
                          small_chunks().bias(data["bias"]).token_weights(data["token_weights"]));
      stream.synchronize();
    };
    call();
    const std::uint64_t compiles = sim.count(NPUSIM_COMPILES);
    EXPECT_GT(compiles, 0U);
    fill(stream, data["labels"], 1);
    const std::uint64_t with_fill = sim.count(NPUSIM_COMPILES);
    call();
    EXPECT_EQ(sim.count(NPUSIM_COMPILES), with_fill);
    for (const char* name : {"hidden", "weight", "labels", "bias", "token_weights"}) {
      data[name] = data[name].slice(0, 1, data[name].extent(0));
    }
    call();
    EXPECT_EQ(sim.count(NPUSIM_OFFSET_VIEWS), 0U);
  }
}

TEST(HeadMemory, StaysWithinTheWorkspace) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  const Tensor hidden = random_tensor(stream, {1000, 4}, 1);
  const Tensor weight = random_tensor(stream, {1000, 4}, 2);
  const Tensor labels = full(stream, {1000}, 7, DType::i32);
  sim.device().reset_peaks();
  fused_head_backward(stream, hidden, weight, labels, HeadOptions().workspace_bytes(400'000));
  EXPECT_LT(sim.device().statistic(Statistic::peak_live_bytes), 550'000U);  // the logits are 4 MB
}

TEST(HeadErrors, NameTheOperandsAndTheCure) {
  const Stream stream = open_device("cpu").create_stream();
  NamedTensors data = load_references(stream);
  const auto error = [&](const Tensor& weight, const Tensor& labels, const HeadOptions& options) {
    return thrown_by([&] { fused_head(stream, data["hidden"], weight, labels, options); });
  };
  EXPECT_THAT(error(data["weight"].transpose(0, 1), data["labels"], {}),
              AllOf(HasSubstr("fused_head"), HasSubstr("[12, 29]"), HasSubstr("transpose")));
  EXPECT_THAT(error(data["weight"], data["token_weights"], {}), HasSubstr("labels must be i32"));
  EXPECT_THAT(error(data["weight"], data["labels"], HeadOptions().bias(data["token_weights"])),
              HasSubstr("bias must be [V]"));
  EXPECT_THAT(error(data["weight"], data["labels"], HeadOptions().split_vocabulary({}, 1, classes)),
              HasSubstr("past the 29 classes"));
}

// Three ranks on different devices.
void on_three_ranks(const std::function<void(const Communicator&, const Stream&)>& body) {
  ThreadRanks(3).run([&](const Communicator& ranks) {
    const std::array names{"cpu", "npusim:0", "npusim:1,generation=1"};
    body(ranks, open_device(names.at(ranks.rank())).create_stream());
  });
}

TEST(HeadOverRanks, SplitsTheVocabularyUnevenlyInsideAGraph) {
  on_three_ranks([](const Communicator& ranks, const Stream& stream) {
    NamedTensors data = load_references(stream);
    const std::array<std::int64_t, 4> bounds{0, 20, 21, classes};
    const auto own = [&](const std::string& name) {
      return clone(stream, data[name].slice(0, bounds[ranks.rank()], bounds[ranks.rank() + 1]));
    };
    HeadOptions options = HeadOptions().workspace_bytes(400).bias(own("bias"));
    options.token_weights(data["token_weights"]);
    options.split_vocabulary(ranks, bounds[ranks.rank()], classes);
    const Tensor weight = own("weight");
    std::optional<HeadResult> result;
    capture(stream, [&] {
      result = fused_head_backward(stream, data["hidden"], weight, data["labels"], options);
    }).replay();
    expect_close(stream, result->loss(), data["extras.mean.loss"]);
    expect_close(stream, result->grad_hidden(), data["extras.mean.grad_hidden"]);
    expect_close(stream, result->grad_weight(), own("extras.mean.grad_weight"));
    expect_close(stream, result->grad_bias(), own("extras.mean.grad_bias"));
  });
}

TEST(HeadOverRanks, TakesTheMeanOverAllRanksTokens) {
  on_three_ranks([](const Communicator& ranks, const Stream& stream) {
    NamedTensors data = load_references(stream);
    const std::array<std::int64_t, 4> bounds{0, 8, 16, tokens};  // rank 1 counts none
    const auto own = [&](const std::string& name) {
      return data[name].slice(0, bounds[ranks.rank()], bounds[ranks.rank() + 1]);
    };
    const HeadResult result = fused_head_backward(stream, own("hidden"), data["weight"],
                                                  own("labels"), HeadOptions().split_tokens(ranks));
    ranks.all_reduce(stream, result.grad_weight());
    expect_close(stream, result.loss(), data["plain.mean.loss"]);
    expect_close(stream, result.grad_hidden(), own("plain.mean.grad_hidden"));
    expect_close(stream, result.grad_weight(), data["plain.mean.grad_weight"]);
  });
}

TEST(Collectives, TakeStridedViewsAndSixteenBitFloats) {
  on_three_ranks([](const Communicator& ranks, const Stream& stream) {
    const auto values = [&](const Tensor& tensor) { return to_vector<float>(stream, tensor); };
    const Tensor table = full(stream, {2, 2}, ranks.rank() + 1, DType::bf16);
    ranks.all_reduce(stream, table.select(1, 0));
    ranks.all_reduce(stream, table.select(1, 1), ReduceOp::min);
    EXPECT_THAT(values(table), ElementsAre(6, 1, 6, 1));
    EXPECT_EQ(ranks.bytes_sent(), 16U);

    const Tensor own = full(stream, {2, 2}, ranks.rank(), DType::u8).select(1, 1);
    EXPECT_THAT(values(ranks.all_gather(stream, own)), ElementsAre(0, 0, 1, 1, 2, 2));
    ranks.broadcast(stream, own, 2);
    EXPECT_THAT(values(own), Each(2));
    EXPECT_THAT(ranks.exchange(std::string(ranks.rank(), 'x')), ElementsAre("", "x", "xx"));
  });
}

TEST(Collectives, ANanOnAnyRankIsTheMaximumAndTheMinimum) {
  on_three_ranks([](const Communicator& ranks, const Stream& stream) {
    const auto nan = ::testing::IsNan();
    const auto reduced = [&](DType dtype, ReduceOp op) {
      const auto rank = static_cast<float>(ranks.rank());
      std::vector<float> own{1, -1, 1, rank - 1, -2 - rank};
      own[ranks.rank()] = std::copysign(NAN, own[ranks.rank()]);
      const Tensor tensor = empty(stream, {5}, dtype);
      copy(stream, upload(stream, own, {5}), tensor);
      ranks.all_reduce(stream, tensor, op);
      return to_vector<float>(stream, tensor);
    };
    for (const DType dtype : {DType::f32, DType::f64, DType::bf16}) {
      EXPECT_THAT(reduced(dtype, ReduceOp::max), ElementsAre(nan, nan, nan, 1, -2));
      EXPECT_THAT(reduced(dtype, ReduceOp::min), ElementsAre(nan, nan, nan, -1, -4));
    }
  });
}

TEST(Collectives, NeverWaitOnOneRankAndRefuseBadInput) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  const Communicator alone;
  auto gate = sim.hold(stream);
  const Tensor tensor = full(stream, {2}, 3);
  alone.all_reduce(stream, tensor);
  alone.broadcast(stream, tensor);
  const Tensor all = alone.all_gather(stream, tensor);
  gate.open();
  EXPECT_EQ(all.shape(), (Shape{1, 2}));
  EXPECT_THAT(to_vector<float>(stream, all), Each(3));
  EXPECT_THAT(thrown_by([&] { alone.broadcast(stream, tensor, 1); }), HasSubstr("no rank 1"));
  EXPECT_THAT(thrown_by([&] { alone.all_reduce(stream, tensor.view_as(DType::u8)); }),
              HasSubstr("u8[8]"));
  EXPECT_THAT(thrown_by([] { Communicator(Transport(0, 2, 0)); }), HasSubstr("on_all_reduce"));
}

TEST(LocalDevice, FollowsTheLocalRankUnlessAnIndexIsGiven) {
  ThreadRanks(3).run([](const Communicator& ranks) {
    const std::string index = std::to_string(ranks.local_rank() % 2);
    EXPECT_EQ(open_local_device(ranks, "npusim").name(), "npusim:" + index);
    EXPECT_EQ(open_local_device(ranks, "npusim,seed=3").name(), "npusim:" + index + ",seed=3");
    EXPECT_EQ(open_local_device(ranks, "npusim:1").name(), "npusim:1");
    EXPECT_THAT(thrown_by([&] { open_local_device(ranks, "nothing"); }), HasSubstr("nothing"));
  });
}

}  // namespace
}  // namespace tenon::testing
