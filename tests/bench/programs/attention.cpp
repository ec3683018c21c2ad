// Tenon's side of the row attention, in ms. peers/attention.py has the same cases.
#include <algorithm>

#include "tenon/call.hpp"
#include "tenon/transfer.hpp"
#include "timing.hpp"
#include "workloads.hpp"

namespace tenon::bench {
namespace {

constexpr std::int64_t heads = 12, depth = 64;

// It hides a tenth of the pairs, at random, so that no work can be skipped.
Tensor scattered_mask(const Stream& stream, std::int64_t batch, std::int64_t tokens) {
  const std::vector<float> draws = random_floats(batch * tokens * tokens);
  std::vector<std::byte> kept(draws.size());
  std::ranges::transform(draws, kept.begin(), [](float x) { return std::byte{x < 0.8F}; });
  const Tensor mask = empty(stream, {batch, 1, tokens, tokens}, DType::boolean);
  upload_bytes(stream, kept, mask);
  return mask.expand({batch, heads, tokens, tokens});
}

void attention(benchmark::State& state, bool causal, std::int64_t tokens, bool gradients) {
  const Stream stream = open_device("cpu:0").create_stream();
  const std::int64_t batch = 2048 / tokens;
  const Shape shape{batch, tokens, heads, depth};
  std::uint32_t seed = 0;
  const auto noise = [&] {
    return upload(stream, random_floats(batch * tokens * heads * depth, ++seed), shape);
  };
  const Tensor query = noise(), key = noise(), value = noise(), grad_out = noise(), out = noise();
  const Tensor grad_query = noise(), grad_key = noise(), grad_value = noise();
  const Tensor logsumexp = empty(stream, {batch, heads, tokens});
  const Tensor mask = causal ? Tensor{} : scattered_mask(stream, batch, tokens);
  const auto run = [&](const char* name, const std::vector<Tensor>& operands) {
    call(stream, name, operands, {{"causal", causal ? 1 : 0}}, {1 / std::sqrt(depth), 0.0});
  };
  const auto forward = [&] {
    run("attention", {query, key, value, {}, {}, {}, out, logsumexp, mask, {}});
  };
  if (!gradients) return time_milliseconds(state, stream, forward);
  forward();
  time_milliseconds(state, stream, [&] {
    run("attention_backward", {query,
                               key,
                               value,
                               {},
                               {},
                               out,
                               logsumexp,
                               grad_out,
                               grad_query,
                               grad_key,
                               grad_value,
                               mask,
                               {}});
  });
}

[[maybe_unused]] const bool registered = [] {
  for (const std::string kind : {"masked", "causal"}) {
    for (const std::int64_t tokens : {512, 2048}) {
      for (const std::string pass : {"forward", "backward"}) {
        const std::string name = "attention/" + kind + "/" + std::to_string(tokens) + "/" + pass;
        benchmark::RegisterBenchmark(name.c_str(), attention, kind == "causal", tokens,
                                     pass == "backward")
            ->Iterations(3);
      }
    }
  }
  return true;
}();

}  // namespace
}  // namespace tenon::bench
