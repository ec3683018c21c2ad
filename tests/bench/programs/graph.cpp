// Tenon's side of the rows decode, decode_ggml and cuda_decode, and step times with graphs and
// without.
#include <algorithm>
#include <chrono>
#include <cstdlib>

#include "generate/engine.hpp"
#include "hub/model_folder.hpp"
#include "workloads.hpp"

namespace tenon::bench {
namespace {

using namespace generate;
using Clock = std::chrono::steady_clock;

// Greedy requests, with the prompts that the peers have too. Gives the seconds that each step took;
// the first `batch` of them read the prompts.
std::vector<double> time_steps(std::int64_t batch, std::int64_t new_tokens, bool graphs,
                               std::int64_t prompt = 16, const char* device = "cpu:0") {
  const Stream stream = open_device(device).create_stream();
  const char* const chosen = std::getenv("TENON_BENCH_MODEL");
  const auto folder =
      hub::find_model(chosen != nullptr ? chosen : "HuggingFaceTB/SmolLM2-135M-Instruct");
  LlamaConfig config(folder);
  config.stop_tokens.clear();
  const Llama model(stream, folder, config);
  std::vector<Request> requests(batch, {.max_tokens = new_tokens});
  for (std::int64_t i = 0; i < batch * prompt; ++i) {
    requests[i / prompt].prompt.push_back(1000 + 37 * i);
  }

  std::vector<double> seconds;
  // As for the peer, a short run comes first.
  const std::vector<Request> short_run(batch, {requests[0].prompt, 4});
  for (const auto& run : {short_run, requests}) {
    Engine engine(stream, model, run, {.graphs = graphs});
    engine.warm_up();
    seconds.clear();
    while (!engine.done()) {
      const Clock::time_point start = Clock::now();
      engine.step();
      seconds.push_back(std::chrono::duration<double>(Clock::now() - start).count());
    }
  }
  return seconds;
}

void decode(benchmark::State& state) {
  constexpr std::int64_t new_tokens = 64;
  double total = 0;
  while (state.KeepRunning()) {
    for (const double seconds : time_steps(state.range(0), new_tokens, true)) total += seconds;
  }
  state.counters["result"] = static_cast<double>(state.range(0) * new_tokens) / total;
}
BENCHMARK(decode)->ArgName("batch")->Arg(1)->Arg(8)->Iterations(1);

void read_prompt(benchmark::State& state) {
  while (state.KeepRunning()) state.counters["result"] = 512 / time_steps(1, 1, true, 512)[0];
}
BENCHMARK(read_prompt)->Name("decode_ggml/prompt")->Iterations(1);

void write_tokens(benchmark::State& state) {
  std::vector<double> seconds;
  while (state.KeepRunning()) seconds = time_steps(1, 65, true);
  std::sort(seconds.begin() + 1, seconds.end());
  state.counters["result"] = 1 / seconds[32];
}
BENCHMARK(write_tokens)->Name("decode_ggml/tokens")->Iterations(1);

void cuda_decode(benchmark::State& state) {
  const std::int64_t batch = state.range(0);
  std::vector<double> seconds;
  while (state.KeepRunning()) seconds = time_steps(batch, 65, true, 16, "cuda:0");
  std::sort(seconds.begin() + batch, seconds.end());
  state.counters["result"] = static_cast<double>(batch) / seconds.at(batch + 32);
}
BENCHMARK(cuda_decode)->ArgName("batch")->Arg(1)->Arg(8)->Iterations(1);

// Not a row: run it with --benchmark_filter=step_time.
void step_time(benchmark::State& state) {
  std::vector<double> seconds;
  while (state.KeepRunning()) seconds = time_steps(state.range(0), 201, state.range(1) != 0);
  seconds.erase(seconds.begin(), seconds.begin() + state.range(0));
  std::ranges::sort(seconds);
  state.counters["median_ms"] = 1e3 * seconds[seconds.size() / 2];
  state.counters["p99_ms"] = 1e3 * seconds[seconds.size() * 99 / 100 - 1];
}
BENCHMARK(step_time)->ArgNames({"batch", "graphs"})->ArgsProduct({{1, 8}, {1, 0}})->Iterations(1);

}  // namespace
}  // namespace tenon::bench
