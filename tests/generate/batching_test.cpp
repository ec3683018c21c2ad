// Continuous batching on the simulator, which compiles for each shape.
#include <random>

#include "generate/models.hpp"
#include "npusim/control.hpp"
#include "tenon/runtime.hpp"

namespace tenon::testing {
namespace {

using namespace generate;

// Greedy, random and truncated sampling, each with its own settings. The last 32 are long and of
// spread lengths, so the batch passes through every size as it empties.
std::vector<Request> mixed_requests() {
  std::mt19937 random(1);
  std::vector<Request> requests(200);
  for (std::int64_t i = 0; i < 200; ++i) {
    Request& request = requests[i];
    request.prompt.resize(1 + random() % 40);
    for (Token& token : request.prompt) token = 3 + random() % 397;
    request.max_tokens = i < 168 ? 1 + random() % 6 : 8 + 2 * (i - 168);
    if (i % 3 != 0) request.sampling = {.temperature = 0.5F + i / 200.F, .seed = i};
    if (i % 3 == 2) {
      request.sampling.top_k = random() % 50;
      request.sampling.top_p = 0.5F + i / 400.F;
    }
  }
  return requests;
}

class Batching : public ::testing::Test {
 protected:
  static LlamaConfig config_that_never_stops() {
    LlamaConfig config(tiny_model());
    config.stop_tokens.clear();
    return config;
  }

  std::uint64_t statistic(Statistic which) const { return sim.device().statistic(which); }

  Simulator sim;
  Stream stream = sim.create_stream();
  Llama model{stream, tiny_model(), config_that_never_stops()};
  std::vector<Request> requests = mixed_requests();
};

TEST_F(Batching, EveryBatchSizeCompilesNothingAndEachRequestGivesWhatItGivesAlone) {
  Engine engine(stream, model, requests, {});
  engine.warm_up();
  sim.device().end_warmup();
  const std::uint64_t compiles = sim.count(NPUSIM_COMPILES);
  const auto together = drain(engine, requests.size());
  EXPECT_EQ(engine.batch_sizes().size(), 32U);
  EXPECT_EQ(sim.count(NPUSIM_COMPILES), compiles);
  for (const Statistic none : {Statistic::compiles_after_warmup, Statistic::eager_runs,
                               Statistic::host_fallbacks, Statistic::device_syncs}) {
    EXPECT_EQ(statistic(none), 0U) << statistic_name(none);
  }

  Simulator other;
  const Stream other_stream = other.create_stream();
  const Llama other_model(other_stream, tiny_model(), model.config());
  Engine one_at_a_time(other_stream, other_model, requests, {.batch = 1});
  const auto alone = drain(one_at_a_time, requests.size());
  for (std::size_t i = 0; i < requests.size(); ++i) {
    EXPECT_EQ(std::ssize(together[i]), requests[i].max_tokens);
    EXPECT_EQ(together[i], alone[i]) << "request " << i;
  }
}

TEST_F(Batching, WithoutBucketsTheCompilesAreCountedAndTheirCauseNamed) {
  Engine engine(stream, model, requests, {.buckets = Buckets()});
  engine.warm_up();
  sim.device().end_warmup();
  const std::uint64_t compiles = sim.count(NPUSIM_COMPILES);
  std::string log;
  set_log_sink([&](LogLevel, std::string_view line) { log.append(line).append("\n"); });
  drain(engine, requests.size());
  set_log_sink({});
  EXPECT_GT(statistic(Statistic::compiles_after_warmup), 31U);
  EXPECT_EQ(statistic(Statistic::compiles_after_warmup), sim.count(NPUSIM_COMPILES) - compiles);
  EXPECT_THAT(log, ::testing::ContainsRegex("sample: dimension 0 of .* is 5; compiled before for"));
}

TEST_F(Batching, ABatchPastTheLastBucketRunsEagerlyAndNoGraphsGivesTheSameTokens) {
  requests.resize(12);
  Engine padded(stream, model, requests, {.buckets = Buckets({1, 4})});
  padded.warm_up();
  const auto tokens = drain(padded, requests.size());
  std::uint64_t past_the_last = 0;
  for (const auto& [size, steps] : padded.batch_sizes()) past_the_last += size > 4 ? steps : 0;
  EXPECT_GT(past_the_last, 0U);
  EXPECT_EQ(statistic(Statistic::eager_runs), past_the_last);

  const std::uint64_t replays = statistic(Statistic::graph_replays);
  Engine eager(stream, model, requests, {.buckets = Buckets({1, 4}), .graphs = false});
  eager.warm_up();
  EXPECT_EQ(drain(eager, requests.size()), tokens);
  EXPECT_EQ(statistic(Statistic::graph_replays), replays);
}

TEST_F(Batching, ARequestEndsAtAStopTokenOrAtTheEndOfTheContext) {
  const std::vector<Request> one{{std::vector<Token>(510, 7), 100}};
  Engine to_the_end(stream, model, one, {});
  const std::vector<Token> tokens = drain(to_the_end, 1)[0];
  ASSERT_EQ(tokens.size(), 3U);

  LlamaConfig config = model.config();
  config.stop_tokens = {tokens[0]};
  const Llama stopping(stream, tiny_model(), config);
  Engine engine(stream, stopping, one, {});
  const Update update = engine.step().at(0);
  EXPECT_EQ(update.ending, Ending::stop_token);
  EXPECT_FALSE(update.token);
  EXPECT_TRUE(engine.done());
}

}  // namespace
}  // namespace tenon::testing
