// The tutorial's plugin under today's core: built from the frozen headers, and with batching.
#include "support/support.hpp"
#include "tenon/ops.hpp"
#include "tenon/runtime.hpp"
#include "tenon/transfer.hpp"

namespace tenon::testing {
namespace {

TEST(Tutorial, AddsNativelyAndLeavesTheRestToTheHost) {
  ASSERT_EQ(load_plugin(build_dir() / "tests/plugins/libtenon_acme_frozen.so"), "acme");
  const Device device = open_device("acme:0");
  const Stream stream = device.create_stream();
  const Tensor x = upload(stream, std::vector<float>{1, 2, 3, 4}, {2, 2});
  const Tensor sum = ops::add(stream, x, x.transpose(0, 1));
  EXPECT_THAT(to_vector<float>(stream, sum), ::testing::ElementsAre(2, 5, 5, 8));

  const std::uint64_t fallbacks = device.statistic(Statistic::host_fallbacks);
  const Tensor rows = ops::add(stream, x.select(0, 0), x.select(0, 1));
  EXPECT_THAT(to_vector<float>(stream, rows), ::testing::ElementsAre(4, 6));
  EXPECT_EQ(device.statistic(Statistic::host_fallbacks), fallbacks);
  EXPECT_THAT(to_vector<float>(stream, ops::multiply(stream, rows, rows)),
              ::testing::ElementsAre(16, 36));
  EXPECT_EQ(device.statistic(Statistic::host_fallbacks), fallbacks + 1);
}

// Its driver runs the commands between two barriers backwards. Both builds are called acme.
TEST(Tutorial, TheBatchingPluginTrainsAsTheCpuDoes) {
  const auto train = build_dir() / "bin/tenon-train";
  if (!std::filesystem::exists(train)) GTEST_SKIP() << "the examples are not built";
  const TempDir plugins;
  std::filesystem::copy(build_dir() / "tests/plugins/libtenon_acme.so", plugins.path());
  const auto losses = [&](const std::string& device) {
    const std::string report =
        run({"TENON_PLUGIN_PATH=" + plugins.path().string(), "TENON_CHECK=1", train, "--text",
             source_dir() / "docs/abi.md", "--steps", "2", "--json", "--device", device})
            .out;
    const std::size_t start = report.find("\"loss\"");
    return report.substr(start, report.find(']', start) - start);
  };
  EXPECT_EQ(losses("acme:0"), losses("cpu:0"));
}

}  // namespace
}  // namespace tenon::testing
