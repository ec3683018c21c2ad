// The code that the example programs share: layers and the optimiser.
#include "common/layers.hpp"

#include <numeric>

#include "common/optimizer.hpp"
#include "support/devices.hpp"
#include "support/ranks.hpp"
#include "tenon/graph.hpp"
#include "train/model.hpp"

namespace tenon::testing {
namespace {

using namespace examples;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::Pointwise;
using Variables = std::vector<Variable>;

class Gradients : public ::testing::Test {
 protected:
  // Checks each input's gradient of `sum(layer(inputs) * a random tensor)`.
  void check(const std::vector<Shape>& shapes,
             const std::function<Variable(Tape&, const Variables&)>& layer) const {
    Variables inputs;
    for (const Shape& shape : shapes) {
      inputs.push_back({random_tensor(stream, shape, inputs.size() + 1), Gradient(DType::f32)});
    }
    Tape tape(stream, true);
    const Variable result = layer(tape, inputs);
    const Tensor direction = result.gradient ? random_tensor(stream, result.value.shape(), 99)
                                             : full(stream, {}, 1);  // a loss has begun already
    result.gradient.add(stream, clone(stream, direction));
    tape.backward();

    const std::vector<float> weights = to_vector<float>(stream, direction);
    const auto objective = [&] {
      Tape silent(stream, false);
      const std::vector<float> values = to_vector<float>(stream, layer(silent, inputs).value);
      return std::inner_product(values.begin(), values.end(), weights.begin(), 0.0);
    };
    for (const Variable& input : inputs) {
      constexpr double step = 1.0 / 128;
      const Tensor flat = input.value.view({-1});
      std::vector<float> slopes;
      for (const float value : to_vector<float>(stream, flat)) {
        const Tensor element = flat.select(0, std::ssize(slopes));
        fill(stream, element, value + step);
        const double above = objective();
        fill(stream, element, value - step);
        slopes.push_back((above - objective()) / (2 * step));
        fill(stream, element, value);
      }
      EXPECT_LT(relative_error(to_vector<float>(stream, input.gradient.take()), slopes), 2e-3)
          << "input " << &input - inputs.data();
    }
  }

  Tensor ids(const std::vector<std::int32_t>& list) const {
    return upload(stream, list, {std::ssize(list)});
  }

  Stream stream = open_device("cpu").create_stream();
};

TEST_F(Gradients, OfLinear) {
  check({{2, 3, 4}, {5, 4}, {5}},
        [](Tape& tape, const Variables& in) { return linear(tape, in[0], in[1], in[2]); });
}

TEST_F(Gradients, OfLayerNorm) {
  check({{2, 2, 6}, {6}, {6}},
        [](Tape& tape, const Variables& in) { return layer_norm(tape, in[0], in[1], in[2]); });
}

TEST_F(Gradients, OfAResidualAroundGeluWithBroadcastPositions) {
  check({{2, 3, 2}, {3, 2}}, [](Tape& tape, const Variables& in) {
    const Variable x = examples::reshape(tape, add(tape, in[0], in[1]), {6, 2});
    return add(tape, add(tape, x, x), gelu(tape, x));
  });
}

TEST_F(Gradients, OfAttention) {
  for (const bool causal : {false, true}) {
    check({{2, 3, 4}, {2, 4, 4}, {2, 4, 4}}, [&](Tape& tape, const Variables& in) {
      return attention(tape, in[0], in[1], in[2], 2, causal, ids({4, 2}));
    });
  }
}

TEST_F(Gradients, OfAnEmbeddingTiedToTheHead) {
  check({{5, 3}, {5}}, [&](Tape& tape, const Variables& in) {
    const Variable hidden = embedding(tape, in[0], ids({1, 4, 1, 0}));
    return Variable{head_loss(tape, hidden, in[0], in[1], ids({2, -100, 3, 0}))};
  });
}

TEST_F(Gradients, SkipThePaddingRowAndFrozenWeights) {
  const Variable table{random_tensor(stream, {3, 1}, 1), Gradient(DType::f32)};
  Tape tape(stream, true);
  EXPECT_FALSE(embedding(tape, {table.value}, ids({0})).gradient);
  embedding(tape, table, ids({0, 1, 0, 2}), 1).gradient.add(stream, full(stream, {4, 1}, 1));
  tape.backward();
  EXPECT_THAT(to_vector<float>(stream, table.gradient.take()), ElementsAre(2, 0, 1));
}

TEST(Optimizer, ClipsByTheNormOfAllRanksAndDecaysOnlyMatrices) {
  ThreadRanks(2).run([](const Communicator& ranks) {
    const Stream stream = open_device("cpu").create_stream();
    Parameters parameters(stream, DType::f32);
    const Variable shared = parameters.add("shared", full(stream, {1}, 1));
    const Variable split = parameters.add("split", full(stream, {2, 1}, 1),
                                          RowRange{ranks.rank(), ranks.rank() + 1, 2});
    const AdamW optimizer(parameters, {.weight_decay = 0.5, .ranks = ranks});
    optimizer.set_learning_rate(0.1);
    // The norm of 3, 4 and 12 is 13.
    const float own = ranks.rank() == 0 ? 4 : 12;
    shared.gradient.add(stream, full(stream, {1}, 3));
    split.gradient.add(stream, full(stream, {1, 1}, own));
    optimizer.step();
    const auto state = [&](const std::string& name) {
      return to_vector<float>(stream, optimizer.state().at(name)).front();
    };
    EXPECT_NEAR(state("optimizer.mean.shared"), 0.1 * 3 / 13, 1e-6);
    EXPECT_NEAR(state("optimizer.mean.split"), 0.1 * own / 13, 1e-6);
    EXPECT_NEAR(state("shared"), 0.9, 1e-5);
    EXPECT_NEAR(state("split"), 0.85, 1e-5);
  });
}

TEST(Optimizer, AStepThatThrowsLeavesNoGradientForTheNext) {
  const Stream stream = open_device("cpu").create_stream();
  Parameters parameters(stream, DType::f32);
  const Variable weight = parameters.add("weight", full(stream, {1}, 1));
  const AdamW optimizer(parameters, {.max_norm = 0});
  const auto minimise = [&](double gradient, bool fails) {
    optimizer.minimise([&](Tape&) {
      weight.gradient.add(stream, full(stream, {1}, gradient));
      if (fails) throw std::runtime_error("half way");
      return Tensor{};
    });
  };
  EXPECT_EQ(thrown_by([&] { minimise(100, true); }), "half way");
  minimise(3, false);
  EXPECT_NEAR(to_vector<float>(stream, optimizer.state().at("optimizer.mean.weight"))[0], 0.3,
              1e-6);
}

TEST(Optimizer, AlignsTheReplicasAndLeavesEachRankItsRows) {
  ThreadRanks(2).run([](const Communicator& ranks) {
    const Stream stream = open_device("cpu").create_stream();
    const int own = 1 + ranks.rank();
    Parameters parameters(stream, DType::f16);
    const Variable shared = parameters.add("shared", full(stream, {1}, own));
    const Variable split =
        parameters.add("split", full(stream, {2, 1}, own), RowRange{own - 1, own, 2});
    const AdamW optimizer(parameters, {.max_norm = 0, .loss_scale = 8, .ranks = ranks});
    shared.gradient.add(stream, full(stream, {1}, 80 * own));
    optimizer.step();
    optimizer.align_replicas();
    EXPECT_THAT(to_vector<float>(stream, shared.value), ElementsAre(1));
    EXPECT_THAT(to_vector<float>(stream, split.value), ElementsAre(own));
    EXPECT_NEAR(to_vector<float>(stream, optimizer.state().at("optimizer.mean.shared"))[0], 1,
                1e-5);
  });
}

// An f16 training step, captured, whose input can be made to overflow.
struct HalfPrecisionStep {
  HalfPrecisionStep(const Stream& on, const Communicator& ranks)
      : stream(on),
        parameters(on, DType::f16),
        weight(parameters.add("weight", random_tensor(on, {3, 2}, 1))),
        optimizer(parameters, {.loss_scale = 1000, .ranks = ranks}),
        input(full(on, {4, 2}, 0.5, DType::f16)),
        labels(full(on, {4}, 1, DType::i32)) {
    optimizer.set_learning_rate(0.1);
    graph = capture(stream, [&] {
      Tape tape(stream, true);
      head_loss(tape, {input}, weight, {}, labels, optimizer.loss_scale());
      optimizer.step();
    });
  }

  void run(double input_value) const {
    fill(stream, input, input_value);
    graph.replay();
  }
  std::vector<float> read(const std::string& name) const {
    return to_vector<float>(stream, optimizer.state().at(name));
  }

  Stream stream;
  Parameters parameters;
  Variable weight;
  AdamW optimizer;
  Tensor input;
  Tensor labels;
  Graph graph;
};

TEST(MixedPrecision, SkipsOverflowingStepsAndLowersTheScaleWithNoHostWait) {
  Simulator sim;
  const HalfPrecisionStep step(sim.create_stream(), {});
  const std::vector<float> before = step.read("weight");
  {
    // A host wait would never return while the stream is held.
    const auto gate = sim.hold(step.stream);
    step.run(INFINITY);
    step.run(INFINITY);
  }
  EXPECT_EQ(step.read("weight"), before);
  EXPECT_THAT(step.read("optimizer.mean.weight"), Each(0));
  EXPECT_THAT(step.read("optimizer.updates"), ElementsAre(0));
  EXPECT_THAT(step.read("optimizer.loss_scale"), ElementsAre(800));

  step.run(0.5);
  EXPECT_THAT(step.read("optimizer.updates"), ElementsAre(1));
  EXPECT_NEAR(step.read("weight")[2], before[2] + 0.1, 2e-3);
  EXPECT_THAT(to_vector<float>(step.stream, step.weight.value),
              Pointwise(FloatNear(1e-3), step.read("weight")));
  EXPECT_EQ(sim.device().statistic(Statistic::host_steps), 0U);
}

TEST(MixedPrecision, SkipsOnAllRanksWhenOneOverflows) {
  ThreadRanks(3).run([](const Communicator& ranks) {
    const HalfPrecisionStep step(open_device(ranks.rank() == 0 ? "cpu" : "npusim").create_stream(),
                                 ranks);
    const std::vector<float> before = step.read("weight");
    step.run(ranks.rank() == 1 ? INFINITY : 0.5);
    step.run(ranks.rank() == 2 ? INFINITY : 0.5);
    EXPECT_EQ(step.read("weight"), before);
    EXPECT_THAT(step.read("optimizer.loss_scale"), ElementsAre(800));
    step.run(0.5);
    EXPECT_NE(step.read("weight"), before);
  });
}

TEST(TrainingStep, NeedsAnArenaWithinATenthOfItsLiveBytes) {
  const Stream stream = open_device("cpu").create_stream();
  const TrainSettings settings;
  const Tensor contexts = empty(stream, {settings.batch, settings.context}, DType::i32);
  const Tensor next = empty(stream, {settings.batch}, DType::i32);
  for (const DType dtype : {DType::f32, DType::f16}) {
    Parameters parameters(stream, dtype);
    const ByteModel model(parameters, settings, {});
    const AdamW optimizer(parameters, {});
    const Graph graph = capture(stream, [&] {
      Tape tape(stream, true);
      model.loss(tape, contexts, next, optimizer.loss_scale());
      tape.backward();
      optimizer.step();
    });
    EXPECT_GT(graph.live_scratch_bytes(), 1U << 20);
    EXPECT_LE(graph.scratch_bytes(), graph.live_scratch_bytes() * 11 / 10);
  }
}

}  // namespace
}  // namespace tenon::testing
