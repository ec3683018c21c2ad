// tenon-resnet against PyTorch's logits, which make_reference.py saved.
#include <random>

#include "hub/model_folder.hpp"
#include "support/support.hpp"
#include "tenon/checkpoint.hpp"
#include "tenon/transfer.hpp"

namespace tenon::testing {
namespace {

const std::string program = build_dir() / "bin/tenon-resnet";

TEST(ResNet, RefusesImagesOfAnotherLayout) {
  const Stream stream = open_device("cpu").create_stream();
  const TempDir dir;
  save(stream, dir / "images.npy", {{"images", full(stream, {1, 8, 8, 3}, 0)}});
  const Outcome outcome = run({"TENON_DEVICE=cpu", program, dir / "model", dir / "images.npy"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, ::testing::HasSubstr("floats [B, 3, H, W]"));
}

using LongResNet = ::testing::TestWithParam<std::string>;
INSTANTIATE_TEST_SUITE_P(On, LongResNet, ::testing::Values("cpu", "npusim:0,operators=general"));

TEST_P(LongResNet, MatchesPyTorch) {
  std::string model;
  const std::string missing = thrown_by([&] { model = hub::find_model("timm/resnet18.a1_in1k"); });
  if (model.empty()) GTEST_SKIP() << missing;
  const Stream stream = open_device("cpu").create_stream();
  const TempDir dir;
  std::mt19937 generator(1);
  std::vector<float> pixels(std::size_t{2} * 3 * 224 * 224);
  for (float& pixel : pixels) pixel = static_cast<float>(generator() >> 8) / (1 << 24);
  save(stream, dir / "images.npy", {{"images", upload(stream, pixels, {2, 3, 224, 224})}});

  const Outcome outcome = run({"TENON_DEVICE=" + GetParam(), "TENON_FALLBACK=error", program, model,
                               dir / "images.npy", dir / "logits.npy"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const auto logits = [&](const std::string& path) {
    return to_vector<float>(stream, load(stream, path).at("logits"));
  };
  const std::vector<float> expected = logits(source_dir() / "tests/resnet/data/logits.npy");
  EXPECT_THAT(logits(dir / "logits.npy"),
              ::testing::Pointwise(::testing::FloatNear(1e-4), expected));
  const auto best = std::max_element(expected.begin(), expected.begin() + 1000) - expected.begin();
  EXPECT_THAT(outcome.out, ::testing::StartsWith(std::to_string(best) + " ("));
}

}  // namespace
}  // namespace tenon::testing
