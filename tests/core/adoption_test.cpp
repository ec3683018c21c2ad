// Tensors over the program's own memory.
#include <array>
#include <future>
#include <numeric>

#include "npusim/control.hpp"
#include "tenon/graph.hpp"
#include "tenon/native.hpp"
#include "tenon/ops.hpp"
#include "tenon/transfer.hpp"

namespace tenon::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(AdoptedMemory, IsUsedInPlaceAndHandedBack) {
  const Stream stream = open_device("cpu:0").create_stream();
  std::vector<float> memory{1, 2, 3};
  std::promise<std::vector<float>> released;
  {
    const Tensor x =
        adopt_tensor(stream, memory.data(), {3}, DType::f32, [&] { released.set_value(memory); });
    for (int i = 0; i < 10; ++i) ops::add(stream, x, x, x);
  }
  EXPECT_THAT(released.get_future().get(), ElementsAre(1024, 2048, 3072));
  stream.device().synchronize();
}

TEST(AdoptedMemory, OfALostDeviceIsHandedBackWhenItCloses) {
  Simulator sim;
  std::vector<float> memory(1024);
  bool released = false;
  {
    const Stream stream = sim.create_stream();
    const Tensor x = adopt_tensor(stream, memory.data(), {4}, DType::f32, [&] { released = true; });
    sim.lose_device();
    EXPECT_THAT(thrown_by([&] { stream.synchronize(); }), HasSubstr("is lost"));
  }
  EXPECT_FALSE(released);
  sim.close();
  EXPECT_TRUE(released);
}

TEST(AdoptedMemory, IsNotTheDevicesOwn) {
  Simulator sim;
  for (const Stream& stream : {open_device("cpu:0").create_stream(), sim.create_stream()}) {
    const Tensor own = full(stream, {1024}, 1);
    float* address = nullptr;
    stream.submit("ask", {own}, {},
                  [&](const NativeHandles& native) { address = native.read(0).pointer<float>(); });
    stream.synchronize();
    EXPECT_THAT(thrown_by([&] { adopt_tensor(stream, address + 512, {4}, DType::f32); }),
                HasSubstr("use that tensor, or a view of it"));
    EXPECT_THAT(to_vector<float>(stream, own), Each(1));
  }
}

// It counts from 0, in rows that are aligned as the simulator needs.
class OverlappingAdoptions : public ::testing::Test {
 protected:
  static constexpr std::int64_t width = 128;

  OverlappingAdoptions() { std::iota(memory.begin(), memory.end(), 0.0F); }

  Tensor rows(const Stream& stream, std::int64_t first, std::int64_t count) {
    return adopt_tensor(stream, &memory[first * width], {count * width}, DType::f32);
  }

  alignas(512) std::array<float, 8 * width> memory{};
  Simulator sim;
  const Stream cpu = open_device("cpu:0").create_stream();
};

TEST_F(OverlappingAdoptions, AreReadBeforeTheyAreWritten) {
  const Tensor early = rows(cpu, 0, 7), late = rows(cpu, 1, 7);
  ops::add(cpu, early, early, late);
  cpu.synchronize();
  for (std::int64_t i = 0; i < 7 * width; ++i) ASSERT_EQ(memory[width + i], 2 * i);
}

TEST_F(OverlappingAdoptions, AreRefusedWhereOverlappingViewsAre) {
  const Tensor own = rows(cpu, 6, 2);
  const Graph graph = capture_with_placeholders(cpu, [&] {
    const Tensor x = empty(cpu, {2 * width}, DType::f32);
    return std::vector{x, ops::add(cpu, x, own)};
  });
  const auto replay = [&](std::int64_t input, std::int64_t result) {
    graph.replay(std::array{rows(cpu, input, 2), rows(cpu, result, 2)});
    cpu.synchronize();
  };
  EXPECT_THAT(thrown_by([&] { replay(0, 1); }), HasSubstr("tensors 0 and 1 overlap"));
  EXPECT_THAT(thrown_by([&] { replay(0, 5); }), HasSubstr("the graph itself uses"));
  replay(0, 2);
  EXPECT_EQ(memory[2 * width + 1], 6 * width + 2);
}

TEST_F(OverlappingAdoptions, OrderTheirStreamsAndNoOthers) {
  const Stream writer = sim.create_stream(), reader = sim.create_stream();
  const auto waits = [&] { return sim.device().statistic(Statistic::inserted_waits); };
  const Tensor left = rows(writer, 1, 2), right = rows(writer, 4, 2), apart = rows(writer, 6, 2);
  const Tensor middle = rows(writer, 0, 5);  // it joins the first two
  sim.device().synchronize();
  auto gate = sim.hold(writer);
  fill(writer, right, -1);
  const auto before = waits();
  const Tensor unchanged = clone(reader, apart);
  EXPECT_EQ(waits(), before);
  const Tensor seen = clone(reader, middle.slice(0, 4 * width, 5 * width));
  EXPECT_EQ(waits(), before + 1);
  gate.open();
  EXPECT_THAT(to_vector<float>(reader, seen), Each(-1));
  sim.device().synchronize();
}

TEST_F(OverlappingAdoptions, ShareTheirBadData) {
  const auto error_of_reading = [&](const Tensor& tensor) {
    return thrown_by([&] { to_vector<float>(cpu.device().create_stream(), tensor); });
  };
  const Tensor first = rows(cpu, 0, 1), second = rows(cpu, 1, 1), apart = rows(cpu, 2, 1);
  const Tensor bad = ops::gather(cpu, full(cpu, {1, width}, 5), upload(cpu, std::vector{1}, {1}));
  copy(cpu, bad.view({width}), second);
  const Tensor both = rows(cpu, 0, 2);
  fill(cpu, first, 0);
  EXPECT_THAT(error_of_reading(both), HasSubstr("out of range"));
  EXPECT_EQ(error_of_reading(apart), "nothing was thrown");
  fill(cpu, both, 0);
  EXPECT_EQ(error_of_reading(second), "nothing was thrown");
  EXPECT_THAT(thrown_by([&] { cpu.synchronize(); }), HasSubstr("out of range"));
}

TEST_F(OverlappingAdoptions, AreHandedBackOneByOne) {
  const Tensor kept = rows(cpu, 0, 8);
  std::promise<float> released;
  fill(cpu, adopt_tensor(cpu, &memory[3], {1}, DType::f32, [&] { released.set_value(memory[3]); }),
       -1);
  EXPECT_EQ(released.get_future().get(), -1);
  cpu.device().synchronize();
}

}  // namespace
}  // namespace tenon::testing
