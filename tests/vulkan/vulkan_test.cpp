// What conformance cannot see of the vulkan plugin. The spy disguises lavapipe as a card.
#include <numeric>

#include "spy.hpp"
#include "support/devices.hpp"
#include "support/flush_clock.hpp"
#include "tenon/graph.hpp"
#include "tenon/native.hpp"
#include "tenon/ops.hpp"

namespace tenon::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Vulkan : public ::testing::Test {
 protected:
  Vulkan() {
    ops::add(stream, x, x, sum);
    stream.synchronize();
    spy.submissions = spy.transfer_submissions = spy.barriers = spy.dispatches = spy.graph_runs = 0;
  }
  ~Vulkan() override {
    clock.run_freely();
    spy.submit_result = spy.end_result = spy.allocate_result = VK_SUCCESS;
    spy.budget = 1 << 30;
    EXPECT_EQ(spy.breaches, 0);
  }

  std::vector<float> values(const Tensor& tensor) const { return to_vector<float>(stream, tensor); }

  const FlushClock clock;
  Device device = open_device("vulkan:0");
  Stream stream = device.create_stream();
  Tensor x = upload(stream, std::vector<float>{1, 2, 3, 4}, {4});
  Tensor sum = empty(stream, {4});
};

TEST_F(Vulkan, SmallUploadsAndLaunchesShareSubmissions) {
  for (int round = 1; round <= 5000; ++round) {
    const std::vector<float> step(4, static_cast<float>(round % 3));
    upload_bytes(stream, std::as_bytes(std::span(step)), x);
    ops::add(stream, sum, x, sum);
  }
  EXPECT_THAT(values(sum), ElementsAre(5003, 5005, 5007, 5009));
  EXPECT_LT(spy.submissions, 200);
}

TEST_F(Vulkan, SoDoUploadsFromPinnedMemory) {
  const Tensor pinned = download(stream, x);
  for (int round = 0; round < 5000; ++round) {
    copy(stream, pinned, x);
    ops::add(stream, sum, x, sum);
  }
  EXPECT_THAT(values(sum), ElementsAre(5002, 10004, 15006, 20008));
  EXPECT_LT(spy.submissions, 200);
}

TEST_F(Vulkan, QueuedWorkStartsWhenTheClockSaysSo) {
  ops::add(stream, x, x, sum);
  EXPECT_EQ(spy.submissions, 0);
  clock.tick();
  spy.submissions.wait(0);
  EXPECT_EQ(spy.submissions, 1);
}

TEST_F(Vulkan, OnlyCommandsThatConflictHaveABarrierBetweenThem) {
  std::vector<Tensor> results;
  results.reserve(20);
  for (int i = 0; i < 20; ++i) results.push_back(ops::add(stream, x, x));
  EXPECT_LE(spy.barriers, 1);
  spy.barriers = 0;
  for (int i = 0; i < 20; ++i) ops::add(stream, sum, x, sum);
  EXPECT_GE(spy.barriers, 19);
}

TEST_F(Vulkan, AGraphIsRecordedOnce) {
  const Tensor other = clone(stream, sum);
  const Graph graph = capture(stream, [&] {
    for (int i = 0; i < 10; ++i) {
      ops::add(stream, sum, x, sum);
      ops::add(stream, other, x, other);
    }
  });
  for (int i = 0; i < 30; ++i) graph.replay();
  EXPECT_THAT(values(sum), ElementsAre(302, 604, 906, 1208));
  EXPECT_EQ(values(other), values(sum));
  EXPECT_EQ(spy.graph_runs, 30);
  EXPECT_LE(spy.dispatches, 20);
}

TEST_F(Vulkan, LargeCopiesTakeTheTransferQueueAndKeepTheirPlace) {
  std::vector<float> numbers(1 << 20);
  std::iota(numbers.begin(), numbers.end(), 0.0F);
  const Tensor large = upload(stream, numbers, {1 << 20});
  for (float& number : numbers) number *= 2;
  EXPECT_EQ(values(ops::add(stream, large, large)), numbers);
  EXPECT_EQ(spy.transfer_submissions, 2);
}

TEST_F(Vulkan, ItKeepsToTheDriversBudget) {
  spy.budget = 64 << 20;
  EXPECT_THAT(thrown_by([&] { empty(stream, {100 << 20}, DType::u8); }),
              HasSubstr("only 67108864 bytes of the device are free"));
  EXPECT_EQ(empty(stream, {40 << 20}, DType::u8).byte_count(), 40U << 20);
}

TEST_F(Vulkan, AnAllocationThatFailsHarmsNothing) {
  spy.allocate_result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
  EXPECT_THAT(thrown_by([&] { empty(stream, {100 << 20}, DType::u8); }),
              HasSubstr("out of memory"));
  spy.allocate_result = VK_SUCCESS;
  EXPECT_THAT(values(sum), ElementsAre(2, 4, 6, 8));
}

TEST_F(Vulkan, ASubmissionThatLacksMemoryKeepsItsCommands) {
  spy.submit_result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
  int accepted = 0;
  EXPECT_THAT(thrown_by([&] {
                for (; accepted < 1000; ++accepted) ops::add(stream, sum, x, sum);
              }),
              HasSubstr("VK_ERROR_OUT_OF_DEVICE_MEMORY"));
  clock.tick();
  clock.tick();  // so the timer has failed at least once
  EXPECT_THAT(thrown_by([&] { stream.synchronize(); }), HasSubstr("vkQueueSubmit"));
  spy.submit_result = VK_SUCCESS;
  EXPECT_EQ(values(sum)[0], 2 + accepted);
}

TEST_F(Vulkan, ADeviceThatIsLostInTheTimersSubmissionTellsTheNextCall) {
  ops::add(stream, x, x, sum);
  spy.submit_result = VK_ERROR_DEVICE_LOST;
  clock.tick();
  clock.tick();
  spy.submit_result = VK_SUCCESS;
  EXPECT_THAT(thrown_by([&] { ops::add(stream, x, x, sum); }), HasSubstr("which is lost"));
  const Stream again = open_device("vulkan:0").create_stream();
  EXPECT_THAT(to_vector<float>(again, full(again, {2}, 3)), Each(3));
  clock.run_freely();
}

TEST_F(Vulkan, CommandsThatTheDriverCouldNotRecordLoseTheDevice) {
  ops::add(stream, x, x, sum);
  spy.end_result = VK_ERROR_OUT_OF_HOST_MEMORY;
  EXPECT_THAT(thrown_by([&] { stream.synchronize(); }),
              HasSubstr("lost: queued commands cannot run: vkEndCommandBuffer"));
}

TEST_F(Vulkan, AProgramsOwnCommandsTakeTheirPlace) {
  void* buffer = nullptr;
  const Tensor own = ops::add(stream, x, x);
  stream.submit("fill", {}, {own}, [&](const NativeHandles& native) {
    EXPECT_EQ(native.api(), "vulkan");
    buffer = native.write(0).memory;
    reinterpret_cast<PFN_vkCmdFillBuffer>(
        spy_device_function(static_cast<VkDevice>(native.context()), "vkCmdFillBuffer"))(
        static_cast<VkCommandBuffer>(native.queue()), static_cast<VkBuffer>(buffer),
        native.write(0).offset, 8, std::bit_cast<std::uint32_t>(10.0F));
  });
  EXPECT_THAT(values(ops::add(stream, own, x)), ElementsAre(11, 12, 9, 12));
  EXPECT_THAT(thrown_by([&] { adopt_tensor(stream, buffer, {4}, DType::f32); }),
              HasSubstr("use that tensor, or a view of it"));
}

#define CALL(name, ...) \
  reinterpret_cast<PFN_##name>(spy_device_function(context, #name))(context, __VA_ARGS__)

TEST_F(Vulkan, AdoptedBuffersOfOneMemoryOverlap) {
  VkDevice context = nullptr;
  stream.submit("ask", {}, {}, [&](const NativeHandles& native) {
    context = static_cast<VkDevice>(native.context());
  });
  constexpr std::int64_t count = 1 << 16, shift = 1 << 10;
  const VkBufferCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                .size = 4 * count,
                                .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                         VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                                         VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT};
  VkBuffer buffers[2];
  for (VkBuffer& each : buffers) ASSERT_EQ(CALL(vkCreateBuffer, &info, nullptr, &each), VK_SUCCESS);
  VkMemoryRequirements needs;
  CALL(vkGetBufferMemoryRequirements, buffers[0], &needs);
  const VkMemoryAllocateFlagsInfo flags{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                        .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  const VkMemoryAllocateInfo wanted{
      .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
      .pNext = &flags,
      .allocationSize = needs.size + 4 * shift,
      .memoryTypeIndex = static_cast<std::uint32_t>(std::countr_zero(needs.memoryTypeBits))};
  VkDeviceMemory memory = VK_NULL_HANDLE;
  ASSERT_EQ(CALL(vkAllocateMemory, &wanted, nullptr, &memory), VK_SUCCESS);
  ASSERT_EQ(CALL(vkBindBufferMemory, buffers[0], memory, 0), VK_SUCCESS);
  ASSERT_EQ(CALL(vkBindBufferMemory, buffers[1], memory, 4 * shift), VK_SUCCESS);
  {
    const Tensor early = adopt_tensor(stream, buffers[0], {count}, DType::f32);
    const Tensor late = adopt_tensor(stream, buffers[1], {count}, DType::f32);
    fill(stream, early, 1);
    ops::add(stream, early, early, late);
    EXPECT_THAT(values(late), Each(2));
  }
  stream.device().synchronize();
  for (VkBuffer each : buffers) CALL(vkDestroyBuffer, each, nullptr);
  CALL(vkFreeMemory, memory, nullptr);
}

// Lavapipe would end the loop early, and say nothing.
TEST_F(Vulkan, WorkThatIsTooLongForTheSoftwareDevicesLoopsIsStillRight) {
  const Tensor ones = full(stream, {9, 100'000}, 1);
  EXPECT_THAT(values(ops::linear(stream, ones, ones)), Each(100'000));
}

TEST_F(Vulkan, MoreRepeatsOfAnIdThanThoseLoopsTakeStayOnTheDevice) {
  std::vector<std::int32_t> ids(70'001, 1);
  ids.front() = 2;
  ids.back() = 0;
  const Tensor table = full(stream, {3, 1}, 0);
  const auto before = stream.device().statistic(Statistic::host_fallbacks);
  ops::scatter_add(stream, full(stream, {70'001, 1}, 1), upload(stream, ids, {70'001}), table);
  EXPECT_THAT(values(table), ElementsAre(1, 69'999, 1));
  EXPECT_EQ(stream.device().statistic(Statistic::host_fallbacks), before);
}

TEST(VulkanChoice, AMissingDriverSkipsThePluginWithAReason) {
  EXPECT_THAT(run({"VK_ICD_FILENAMES=/nonexistent", build_dir() / "bin/tenon", "devices"}).out,
              HasSubstr("no Vulkan driver was found"));
}

TEST(VulkanChoice, ADeviceThatCouldRunNoKernelIsNotListed) {
  const std::string spy = build_dir() / "tests/vulkan_spy";
  EXPECT_THAT(
      run({"VULKAN_SPY=bare", "LD_LIBRARY_PATH=" + spy, build_dir() / "bin/tenon", "devices"}).out,
      HasSubstr("no device has Vulkan 1.2 with buffer addresses"));
}

// The log of a program that opens `auto`, with these folders of libraries.
std::string log_of_choice(const std::string& folders) {
  return run({"LD_LIBRARY_PATH=" + folders, "OCL_ICD_VENDORS=/nonexistent", "TENON_LOG=info",
              build_dir() / "bin/tenon", "ops", "auto", "--json"})
      .err;
}

TEST(VulkanChoice, ACardIsChosenUnlessCudaServesItAndSoftwareNeverIs) {
  if (has_device("cuda:0")) GTEST_SKIP() << "this machine's own GPU would be chosen";
  EXPECT_THAT(log_of_choice(""), HasSubstr("opened cpu:0"));
  const std::string card = build_dir() / "tests/vulkan_spy", cuda = build_dir() / "tests/stand_in";
  EXPECT_THAT(log_of_choice(card), HasSubstr("opened vulkan:0"));
  if (std::filesystem::exists(cuda)) {
    EXPECT_THAT(log_of_choice(card + ':' + cuda), HasSubstr("opened cuda:0"));
  }
}

}  // namespace
}  // namespace tenon::testing
