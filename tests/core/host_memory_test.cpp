// What the core takes of the host's memory, and what happens when it gets none.
#include "core/counted_new.hpp"
#include "support/support.hpp"
#include "tenon/buckets.hpp"
#include "tenon/graph.hpp"
#include "tenon/named_tensors.hpp"
#include "tenon/ops.hpp"
#include "tenon/transfer.hpp"

namespace tenon::testing {
namespace {

using Tensors = std::vector<Tensor>;

// Fails the first allocation of `body`, then the second, and so on. Gives how many failed it.
int count_failures(const std::function<void()>& body) {
  body();
  for (int failures = 0, nth = 1;; ++nth) {
    const std::size_t failing = failing_allocation = allocations + nth;
    try {
      body();
    } catch (const Error& error) {
      failures += error.code() == ErrorCode::out_of_memory ? 1 : 0;
    }
    failing_allocation = 0;
    if (allocations < failing) return failures;
  }
}

TEST(HostMemory, ALackOfItIsAnErrorHoweverLittleIsAskedFor) {
  const Device device = open_device("cpu:0");
  const Stream stream = device.create_stream();
  const Tensor x = full(stream, {2, 2}, 1);
  NamedTensors named{{"x", x}};
  std::vector<Graph> graphs(1000);
  std::size_t made = 0;
  // None queues anything, so their allocations do not depend on how far the stream has come.
  stream.synchronize();
  const std::function<void()> calls[]{
      [&] { (void)x.transpose(0, 1); }, [&] { named["y"]; }, [&] { Buckets::linear(1, 8, 32); },
      [&] { graphs.at(made++) = capture(stream, [&] { ops::linear(stream, x, x); }); }};
  for (const auto& call : calls) EXPECT_GT(count_failures(call), 0) << &call - calls;
  EXPECT_THAT(to_vector<float>(stream, ops::linear(stream, x, x)), ::testing::Each(2));
}

TEST(HostMemory, ACacheThatFindsTheSameCommandsAllocatesNothingForThem) {
  const Stream stream = open_device("cpu:0").create_stream();
  const Tensors arguments{full(stream, {2}, 1)};
  std::size_t count = 0;
  const GraphCache cache(stream, [&](const Tensors& in) {
    Tensor x = in[0];
    const std::size_t before = allocations;
    for (int i = 0; i < 100; ++i) x = clone(stream, ops::affine(stream, x, 1, i));
    count = allocations - before;
    return Tensors{x};
  });
  for (int call = 0; call < 3; ++call) {
    cache(arguments);
    if (call == 1) continue;  // it may still grow a pool
    EXPECT_EQ(count == 0, call == 2);
  }
}

}  // namespace
}  // namespace tenon::testing
