// The checks on a lowering's steps must catch each kind of faulty recipe.
#include <gmock/gmock.h>

#include "support/support.hpp"
#include "tenon/hal/operators.hpp"
#include "tool/lowered.hpp"
#include "tool/settings.hpp"

namespace tenon::conform {
namespace {

using lowering::View;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

const hal::Schema& copy = hal::operators::copy::schema;
const View x = View::contiguous(0, TENON_I32, {4});
const View out = View::contiguous(1, TENON_I32, {4});

// Follows a recipe of one step for a copy of `x` to `out`.
Outcome follow(const hal::Schema& schema, const std::vector<View>& operands) {
  settings.plugin = testing::build_dir() / "lib/tenon/plugins/libtenon_npusim.so";
  static const std::string loaded_once = load_plugin();
  lowering::Recipe recipe({x, out}, {});
  recipe.call(schema, operands);
  Device device;
  const Call call("copy", {ints({3, 1, 4, 1}), Array(TENON_I32, {4})});
  return Lowered(device, {}).follow(recipe, call).value();
}

TEST(Recipe, ARightOneIsFollowed) {
  EXPECT_THAT(follow(copy, {x, out}).operands[1].values(), ElementsAre(3, 1, 4, 1));
}

TEST(Recipe, AFaultyStepIsNamed) {
  const std::pair<std::vector<View>, const char*> faults[]{
      {{x.slice(0, 0, 3), out}, "out has the wrong shape"},
      {{View{}, out}, "x is missing"},
      {{x.slice(0, 1, 4), out}, "outside its base"},
      {{x.slice(0, 3, 4, -1), out}, "negative"},
      {{x.as(TENON_I64), out}, "another size"},
      {{out, x}, "may not write"},
      {{x, out.slice(0, 0, 1).expand({4})}, "repeats an element"},
      {{out.slice(0, 0, 3), out.slice(0, 1, 3)}, "out overlaps x"},
      {{out, out}, "out overlaps x"}};
  for (const auto& fault : faults) {
    EXPECT_THAT([&] { follow(copy, fault.first); },
                ThrowsMessage<std::runtime_error>(HasSubstr(fault.second)));
  }
  const auto gather_past_the_end = [] {
    follow(hal::operators::gather::schema, {x.unsqueeze(1), x, out.unsqueeze(1)});
  };
  EXPECT_THAT(gather_past_the_end, ThrowsMessage<std::runtime_error>(HasSubstr("no bad data")));
}

}  // namespace
}  // namespace tenon::conform
