#include "core/counted_new.hpp"
#include "support/support.hpp"
#include "tenon/call.hpp"
#include "tenon/transfer.hpp"

namespace tenon::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(PreparedCalls, AllocateNothingOnceTheyHaveMetTheirOperands) {
  const Device device = open_device("cpu:0");
  const Stream stream = device.create_stream();
  const PreparedCall affine(device, "unary", {{"kind", 6}}), gather(device, "gather");
  const Tensor table = full(stream, {2, 1}, 0), row = empty(stream, {1, 1});
  const Tensor in_place[]{table, table}, lookup[]{table, full(stream, {1}, 1, DType::i32), row};
  const Scalar scale_and_offset[]{1.0, std::int64_t{2}};
  for (const bool warm : {false, true}) {
    const std::size_t before = allocations;
    for (int i = 0; i < 50; ++i) {
      affine(stream, in_place, scale_and_offset);
      gather(stream, lookup);
    }
    EXPECT_EQ(allocations == before, warm);
    stream.synchronize();
  }
  EXPECT_THAT(to_vector<float>(stream, row), ElementsAre(200));
}

TEST(PreparedCalls, NameWhatIsWrong) {
  const Device device = open_device("cpu:0");
  const Stream stream = device.create_stream();
  const PreparedCall softmax(device, "softmax");
  const Tensor operands[]{empty(stream, {1, 2}), empty(stream, {1, 3})};
  EXPECT_THAT(thrown_by([&] { PreparedCall(device, "softmax", {{"lag", 1}}); }),
              HasSubstr("no attribute 'lag'"));
  EXPECT_THAT(thrown_by([&] { softmax(stream, {}); }), HasSubstr("takes 2 operands"));
  EXPECT_THAT(thrown_by([&] { softmax(stream, operands); }),
              HasSubstr("dimension 1 of out must equal"));
  EXPECT_THAT(thrown_by([&] { softmax(open_device("npusim:0").create_stream(), operands); }),
              HasSubstr("was prepared for cpu:0"));
}

}  // namespace
}  // namespace tenon::testing
