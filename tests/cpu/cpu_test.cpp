#include <malloc.h>
#include <sched.h>

#include <cmath>
#include <functional>
#include <numeric>
#include <random>
#include <thread>

#include "support/support.hpp"
#include "tenon/call.hpp"
#include "tenon/native.hpp"
#include "tenon/ops.hpp"
#include "tenon/transfer.hpp"

namespace tenon {
namespace {

using ::testing::Each;
using ::testing::ExitedWithCode;

Stream cpu_stream() { return open_device("cpu:0").create_stream(); }

// Uniform in [-1, 1).
Tensor noise(const Stream& stream, const Shape& shape, int seed, DType dtype = DType::f32) {
  Tensor values = empty(stream, shape, dtype);
  ops::fill_uniform(stream, ops::random_state(stream, seed), values, -1, 1);
  return values;
}

// Whole numbers from -3 to 3, whose products add up exactly in any order.
Tensor small_integers(const Stream& stream, const Shape& shape, int seed) {
  const Tensor wide = ops::affine(stream, noise(stream, shape, seed), 3.9);
  return cast(stream, cast(stream, wide, DType::i32), DType::f32);
}

// The same values, `offset` elements into an allocation.
Tensor shifted(const Stream& stream, const Tensor& values, std::int64_t offset) {
  const std::int64_t end = offset + values.element_count();
  Tensor place = empty(stream, {end}, values.dtype()).slice(0, offset, end).view(values.shape());
  copy(stream, values, place);
  return place;
}

std::vector<std::int32_t> bits_of(const Stream& stream, const Tensor& values) {
  return to_vector<std::int32_t>(stream, values.view_as(DType::i32));
}

TEST(CpuStream, KeepsOrderWhenItsQueueFillsAndWraps) {
  const Stream stream = cpu_stream();
  const Tensor large = noise(stream, {768, 768}, 1), one = full(stream, {16}, 1);
  const Tensor count = full(stream, {16}, 0), spare = empty(stream, {16});
  std::minstd_rand generator(1);
  float expected = 0;
  for (int round = 0; round < 3; ++round) {
    // The worker falls behind, while commands of three sizes add up to more than the queue holds.
    for (int i = 0; i < 4; ++i) ops::matmul(stream, large, large);
    for (int i = 0; i < 8000; ++i) {
      const auto kind = generator() % 3;
      if (kind == 0) ops::add(stream, count, one, count);
      if (kind == 1) ops::affine(stream, count, -1, 2, count);
      if (kind == 2) {
        copy(stream, count, spare);
        ops::add(stream, spare, one.slice(0, 0, 1), count);
      }
      expected = kind == 1 ? 2 - expected : expected + 1;
    }
  }
  EXPECT_THAT(to_vector<float>(stream, count), Each(expected));
}

std::vector<std::int32_t> small_network(const Stream& stream) {
  Tensor x = noise(stream, {96, 256}, 1);
  const Tensor weight = noise(stream, {256, 256}, 2, DType::bf16), gain = noise(stream, {256}, 3);
  for (int layer = 0; layer < 8; ++layer) {
    x = ops::gelu(stream, ops::layer_norm(stream, ops::linear(stream, x, weight), gain));
  }
  return bits_of(stream, x);
}

TEST(CpuStream, StreamsThatRunAtOnceGiveTheBitsOfOneAlone) {
  const std::vector<std::int32_t> alone = small_network(cpu_stream());
  std::vector<std::int32_t> results[3];
  {
    std::vector<std::jthread> threads;
    for (auto& result : results)
      threads.emplace_back([&] { result = small_network(cpu_stream()); });
  }
  for (const auto& result : results) EXPECT_TRUE(result == alone);
}

class CpuProcess : public ::testing::Test {
  // Each child starts afresh, and so loads the plugin itself.
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

// Its destructor runs after those of every library that was loaded later.
struct LastToGo {
  std::function<void()> action;
  ~LastToGo() { action(); }
};

// During exit nothing can wait for a stream, so the test watches the memory that it will write.
[[gnu::no_sanitize_thread, gnu::noinline]] float peek(const volatile float& value) { return value; }

TEST_F(CpuProcess, KernelsOutliveTheStaticsOfTheirLibraries) {
  const auto leave_work_queued = [] {
    static float result = 0;
    static const LastToGo last{[] {
      while (peek(result) == 0) std::this_thread::yield();
      std::_Exit(peek(result) == 3 * 8 * 512 ? 7 : 1);
    }};
    const Stream stream = cpu_stream();
    const Tensor x = full(stream, {512, 512}, 1), y = ops::matmul(stream, x, x);
    const Tensor filters = full(stream, {8, 3, 8}, 1);
    ops::conv1d(stream, filters, filters);
    stream.synchronize();
    for (int i = 0; i < 10; ++i) ops::matmul(stream, x, x, {}, y);
    const Tensor z = ops::conv1d(stream, y.view({1, -1, 8}), filters);
    copy(stream, z.view({-1}).select(0, 0), adopt_tensor(stream, &result, {}, DType::f32));
    std::exit(0);
  };
  EXPECT_EXIT(leave_work_queued(), ExitedWithCode(7), "");
}

TEST_F(CpuProcess, UsesOnlyTheCoresThatItIsAllowed) {
  const auto name_on_one_core = [] {
    unsetenv("OMP_NUM_THREADS");
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET(sched_getcpu(), &cores);
    sched_setaffinity(0, sizeof cores, &cores);
    std::fprintf(stderr, "%s.", open_device("cpu:0").description().c_str());
    std::exit(0);
  };
  EXPECT_EXIT(name_on_one_core(), ExitedWithCode(0), ", 1 thread\\.");
}

// The growth depends on the heap's history, so this takes a new process with one thread. The
// heap may move oneDNN's buffer of a mebibyte as it settles, but not take a new one at each call.
TEST_F(CpuProcess, RepeatedProductsDoNotGrowTheHeap) {
  const auto exit_with_growth_in_mib = [] {
    setenv("OMP_NUM_THREADS", "1", 1);
    const Stream stream = cpu_stream();
    const Tensor x = full(stream, {512, 576}, 1), weight = full(stream, {1024, 576}, 1);
    const Tensor out = empty(stream, {512, 1024}), grad_x = empty(stream, x.shape());
    const auto heap_after = [&](int rounds) {
      for (int i = 0; i < rounds; ++i) {
        ops::linear(stream, x, weight, {}, out);
        ops::matmul(stream, out, weight, {}, grad_x);
      }
      stream.synchronize();
      return mallinfo2().arena;
    };
    const std::size_t settled = heap_after(3);
    std::exit(static_cast<int>((std::max(heap_after(30), settled) - settled) >> 20));
  };
  const auto grew_little = [](int status) { return WIFEXITED(status) && WEXITSTATUS(status) < 8; };
  EXPECT_EXIT(exit_with_growth_in_mib(), grew_little, "");
}

TEST(CpuKernels, AlignmentChangesNoBit) {
  const Stream stream = cpu_stream();
  const Tensor rows = noise(stream, {70, 132}, 1), weight = noise(stream, {45, 132}, 2);
  const auto results = [&](std::int64_t offset) {
    const Tensor x = shifted(stream, rows, offset), w = shifted(stream, weight, offset);
    const Tensor heads = x.view({1, 70, 4, 33});
    std::vector<std::vector<std::int32_t>> all;
    for (const Tensor& result :
         {ops::linear(stream, x, w, {}, shifted(stream, empty(stream, {70, 45}), offset)),
          ops::linear(stream, x.slice(0, 0, 3), w), ops::linear(stream, x, w.slice(0, 0, 1)),
          ops::matmul(stream, x.slice(0, 0, 1).slice(1, 0, 45), w),
          ops::matmul(stream, x.transpose(0, 1), x),
          ops::conv1d(stream, x.view({1, 210, 44}), w.view({45, 3, 44})),
          ops::conv1d(stream, x.view({1, 770, 12}), w.view({165, 3, 12})),
          ops::attention(stream, heads, heads, heads, ops::AttentionOptions().causal()),
          ops::attention(stream, heads.slice(1, 0, 1), heads, heads),
          ops::layer_norm(stream, x, w.select(0, 0)), ops::softmax(stream, x), ops::gelu(stream, x),
          ops::sum(stream, x, 0), ops::sum(stream, x, 1)}) {
      all.push_back(bits_of(stream, result));
    }
    return all;
  };
  const auto aligned = results(0);
  for (const std::int64_t offset : {1, 3, 4, 10}) {
    const auto moved = results(offset);
    for (std::size_t i = 0; i < aligned.size(); ++i) {
      EXPECT_TRUE(moved[i] == aligned[i]) << "result " << i << " at offset " << offset;
    }
  }
}

TEST(CpuKernels, ProductsOfConvertedPanelsEqualThoseOfWholeMatrices) {
  const Stream stream = cpu_stream();
  // Each shape takes several panels along one dimension, even when two threads share it.
  for (const Shape& size : {Shape{2100, 40, 50}, Shape{40, 2100, 50}, Shape{40, 50, 1100}}) {
    const Tensor a = small_integers(stream, {size[0], size[1]}, 1);
    const Tensor b = small_integers(stream, {size[1], size[2]}, 2);
    const Tensor old = small_integers(stream, {size[0], size[2]}, 3);
    const Tensor whole = clone(stream, old);
    ops::matmul_add(stream, a, b, whole);
    const Tensor turned = clone(stream, old.transpose(0, 1)).transpose(0, 1);
    ops::matmul_add(stream, cast(stream, a, DType::f16), cast(stream, b, DType::bf16), turned);
    EXPECT_TRUE(to_vector<float>(stream, turned) == to_vector<float>(stream, whole)) << size[0];
  }
}

TEST(CpuKernels, ColumnsThatAreAllSuppressedAddNothingToACrossEntropy) {
  const Stream stream = cpu_stream();
  const Tensor max = empty(stream, {1}), sum = empty(stream, {1});
  call(stream, "cross_entropy_rows",
       {full(stream, {1, 20}, -INFINITY), full(stream, {1}, 30, DType::i32), max, sum,
        empty(stream, {1})},
       {}, {std::int64_t{0}, std::int64_t{40}, std::int64_t{-100}});
  EXPECT_EQ(to_vector<float>(stream, max)[0], -INFINITY);
  EXPECT_EQ(to_vector<float>(stream, sum)[0], 0);
}

TEST(CpuKernels, TransposesInStripsWhicheverSideIsStrided) {
  const Stream stream = cpu_stream();
  constexpr std::int64_t a = 131, b = 3, c = 150;
  std::vector<std::int32_t> numbers(a * b * c), expected;
  std::iota(numbers.begin(), numbers.end(), 0);
  for (std::int64_t k = 0; k < c; ++k) {
    for (std::int64_t j = 0; j < b; ++j) {
      for (std::int64_t i = 0; i < a; ++i) expected.push_back(numbers[(i * b + j) * c + k]);
    }
  }
  const Tensor source = upload(stream, numbers, {a, b, c});
  const Tensor gathered = empty(stream, {c, b, a}, DType::i32),
               scattered = empty(stream, {c, b, a});
  copy(stream, source.transpose(0, 2), gathered);
  copy(stream, source, scattered.transpose(0, 2));
  EXPECT_TRUE(to_vector<std::int32_t>(stream, gathered) == expected);
  EXPECT_TRUE(to_vector<std::int32_t>(stream, scattered) == expected);
}

}  // namespace
}  // namespace tenon
