#include "tenon/named_tensors.hpp"

#include "support/support.hpp"
#include "tenon/checkpoint.hpp"
#include "tenon/ops.hpp"
#include "tenon/transfer.hpp"

namespace tenon::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Names : public ::testing::Test {
 protected:
  const Stream stream = open_device("cpu:0").create_stream();
  const Tensor x = full(stream, {1, 1}, 2);
  NamedTensors weights{
      {"a.weight", x}, {"a.bias", full(stream, {1}, 3)}, {"b.bias", x}, {"unrelated.scale", x}};
};

TEST_F(Names, AMistypedOneIsAnErrorThatNamesTheNearest) {
  const TempDir dir;
  const std::function<void()> uses[]{
      [&] { ops::linear(stream, x, weights["a.weight"], weights["a.bais"]); },
      [&] { ops::layer_norm(stream, x, x.view({1}), weights["a.bais"]); },
      [&] { ops::exp(stream, x, weights["a.bais"]); },
      [&] { weights["a.bais"].shape(); },
      [&] { weights["b.bias"] = weights["a.bais"]; },
      [&] { weights.at("a.bais"); },
      [&] { std::as_const(weights)["a.bais"]; },
      [&] { save(stream, dir / "w.safetensors", {{"b", weights["a.bais"]}}); }};
  for (const auto& use : uses) {
    EXPECT_THAT(
        thrown_by(use),
        HasSubstr("no tensor named 'a.bais'; the nearest are 'a.bias', 'b.bias' and 'a.weight'"));
  }
  EXPECT_FALSE(weights["a.bais"]);
  EXPECT_TRUE(weights["a.bias"]);
  EXPECT_EQ(weights.size(), 4U);
}

TEST_F(Names, AMistypedOneIsStillAnErrorOnceTheMapHasGone) {
  const Tensor bias = weights["a.bais"];
  weights = {};
  EXPECT_THAT(thrown_by([&] { ops::linear(stream, x, x, bias); }),
              HasSubstr("the nearest are 'a.bias'"));
}

TEST_F(Names, AssigningAddsOrReplacesAsInAnyMap) {
  weights["new"] = weights["a.bias"];
  weights["a.weight"] = full(stream, {1, 1}, 10);
  auto own = weights["new"];
  own = x;
  EXPECT_THAT(
      to_vector<float>(stream, ops::linear(stream, own, weights["a.weight"], weights["new"])),
      ElementsAre(23));
  EXPECT_EQ(weights.size(), 5U);
}

}  // namespace
}  // namespace tenon::testing
