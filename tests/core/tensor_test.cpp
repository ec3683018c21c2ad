// Views, and copies in every direction.
#include <cmath>
#include <numeric>
#include <random>

#include "support/support.hpp"
#include "tenon/runtime.hpp"
#include "tenon/transfer.hpp"

namespace tenon::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

Tensor counting(const Stream& stream, const Shape& shape) {
  const Tensor tensor = empty(stream, shape);
  std::vector<float> values(static_cast<std::size_t>(tensor.element_count()));
  std::iota(values.begin(), values.end(), 0.0F);
  return upload(stream, values, shape);
}

class Views : public ::testing::Test {
 protected:
  std::vector<float> values(const Tensor& tensor) const { return to_vector<float>(stream, tensor); }

  Stream stream = open_device("cpu:0").create_stream();
  Tensor x = counting(stream, {2, 3, 4});
};

TEST_F(Views, PickTheRightElements) {
  EXPECT_THAT(values(x.select(0, 1).slice(1, 1, 4, 2)), ElementsAre(13, 15, 17, 19, 21, 23));
  EXPECT_THAT(values(x.select(-1, 0).transpose(0, 1)), ElementsAre(0, 12, 4, 16, 8, 20));
  EXPECT_THAT(values(x.select(2, 3).slice(1, 0, 1).expand({2, 2})), ElementsAre(3, 3, 15, 15));
  EXPECT_EQ(x.view({-1, 6}).shape(), (Shape{4, 6}));
  EXPECT_EQ(x.view_as(DType::u8).shape(), (Shape{2, 3, 16}));
  EXPECT_EQ(x.slice(1, 3, 3).element_count(), 0);
}

TEST_F(Views, ReshapingKeepsTheOrderWhetherOrNotItCopies) {
  const std::vector<Shape> shapes{{24},          {4, 6},    {6, 4},      {2, 2, 6},
                                  {1, 12, 1, 2}, {3, 2, 4}, {2, 3, 2, 2}};
  const Tensor wide = counting(stream, {2, 3, 8});
  int views = 0;
  for (const Tensor& source : {x.transpose(0, 2), x.transpose(0, 1), wide.slice(2, 0, 4),
                               wide.slice(2, 0, 8, 2), x.slice(0, 0, 1).expand({2, 3, 4})}) {
    for (const Shape& shape : shapes) {
      EXPECT_EQ(values(reshape(stream, source, shape)), values(source));
      views += thrown_by([&] { source.view(shape); }) == "nothing was thrown" ? 1 : 0;
    }
  }
  EXPECT_EQ(views, 13);
}

TEST_F(Views, BadOnesAreRefused) {
  EXPECT_THAT(thrown_by([&] { x.view({5, -1}); }), HasSubstr("element counts differ"));
  EXPECT_THAT(thrown_by([&] { x.view({-1, -1}); }), HasSubstr("negative extent"));
  EXPECT_THAT(thrown_by([&] { x.transpose(0, 1).view({24}); }), HasSubstr("tenon::reshape"));
  EXPECT_THAT(thrown_by([&] { x.slice(1, 2, 4); }), HasSubstr("cannot slice 2 to 4"));
  EXPECT_THAT(thrown_by([&] { x.select(3, 0); }), HasSubstr("no axis 3"));
  EXPECT_THAT(thrown_by([&] { x.expand({2, 6, 4}); }), HasSubstr("cannot broadcast"));
  EXPECT_THAT(thrown_by([&] { x.read<float>(); }), HasSubstr("pinned"));
  EXPECT_THAT(thrown_by([&] { download(stream, x).read<int>(); }), HasSubstr("i32 of f32"));
  EXPECT_THAT(thrown_by([&] { Tensor{}.shape(); }), HasSubstr("empty handle"));
  EXPECT_THAT(thrown_by([&] { empty(stream, {1LL << 40, 1LL << 40}); }), HasSubstr("too large"));
  EXPECT_THAT(thrown_by([&] { empty(stream, {3}, DType::f4); }), HasSubstr("whole bytes"));
  EXPECT_THAT(thrown_by([&] { upload(stream, std::vector<float>(3), {4}); }),
              HasSubstr("12 bytes"));
  EXPECT_THAT(thrown_by([&] { copy(stream, x, x.slice(0, 0, 1).expand({2, 3, 4})); }),
              HasSubstr("broadcast view"));
}

TEST_F(Views, AnOverlappingCopyReadsTheOldValues) {
  const Tensor row = counting(stream, {6});
  copy(stream, row.slice(0, 0, 5), row.slice(0, 1, 6));
  EXPECT_THAT(values(row), ElementsAre(0, 0, 1, 2, 3, 4));
  const Tensor square = counting(stream, {2, 2});
  copy(stream, square.transpose(0, 1), square);
  EXPECT_THAT(values(square), ElementsAre(0, 2, 1, 3));
}

class Copies : public ::testing::TestWithParam<const char*> {
 protected:
  static Stream open(const char* name) {
    load_plugin(build_dir() / "tests/plugins/libtenon_minimal.so");
    return open_device(name).create_stream();
  }

  std::string printed(const Tensor& tensor) const {
    std::string line;
    print(stream, "t", tensor, [&](const std::string& text) { line = text; });
    stream.synchronize();
    return line.substr(line.rfind(" [") + 1);
  }

  Stream stream = open(GetParam());
};

// Every combination of place, layout and dtype on both sides, with the gaps left alone.
TEST_P(Copies, GoInEveryDirection) {
  const Stream other = open("npusim:1");
  const auto place = [&](int where, const Tensor& values) {
    const Stream& on = where < 2 ? stream : other;
    return where % 2 == 0 ? clone(on, values) : download(on, clone(on, values));
  };
  for (int mode = 0; mode < 128; ++mode) {
    const int from = mode & 3;
    const int to = (mode >> 2) & 3;
    if (from >= 2 && to >= 2) continue;
    const bool source_turned = (mode & 16) != 0;
    const bool target_gapped = (mode & 32) != 0;
    const DType dtype = (mode & 64) != 0 ? DType::bf16 : DType::f32;
    const Tensor source = place(from, counting(stream, {2, 2}));
    const Tensor whole = place(to, full(stream, {2, 4}, -1, dtype));
    copy(stream, source_turned ? source.transpose(0, 1) : source,
         target_gapped ? whole.slice(1, 1, 3) : whole.select(0, 1).view({2, 2}));
    const float b = source_turned ? 2 : 1;
    const float c = source_turned ? 1 : 2;
    EXPECT_EQ(to_vector<float>(stream, whole),
              (target_gapped ? std::vector<float>{-1, 0, b, -1, -1, c, 3, -1}
                             : std::vector<float>{-1, -1, -1, -1, 0, b, c, 3}))
        << "mode " << mode;
  }
}

TEST_P(Copies, LargerThanAStagingChunkArriveWhole) {
  std::vector<std::uint32_t> values((9 << 20) / 4 + 3);
  std::minstd_rand random(1);
  for (std::uint32_t& value : values) value = static_cast<std::uint32_t>(random());
  const Tensor tensor = upload(stream, values, {static_cast<std::int64_t>(values.size())});
  const Stream other = open("npusim:1");
  EXPECT_TRUE(to_vector<std::uint32_t>(other, clone(other, tensor)) == values);
}

TEST_P(Copies, FillAndPrintKnowEveryDType) {
  for (int code = static_cast<int>(DType::u8); code <= static_cast<int>(DType::f8_e5m2fnuz);
       ++code) {
    const auto dtype = static_cast<DType>(code);
    EXPECT_EQ(parse_dtype(dtype_name(dtype)), dtype);
    EXPECT_EQ(printed(full(stream, {2}, 4, dtype)), dtype == DType::c64 ? "[4+0i, 4+0i]" : "[4, 4]")
        << dtype_name(dtype);
  }
  EXPECT_EQ(printed(full(stream, {}, 1, DType::boolean)), "[true]");
  EXPECT_EQ(printed(full(stream, {1}, -128, DType::i8)), "[-128]");
  EXPECT_EQ(printed(full(stream, {1}, 1e9, DType::f8_e4m3)), "[448]");
  EXPECT_EQ(printed(full(stream, {4}, 0, DType::f4)), "[0, 0]");
  EXPECT_EQ(printed(empty(stream, {0, 3})), "[]");
  EXPECT_EQ(printed(counting(stream, {3, 3}).transpose(0, 1)), "[0, 3, 6, 1, 4, 7, 2, 5, ...]");
  EXPECT_THAT(thrown_by([&] { full(stream, {1}, 256, DType::u8); }), HasSubstr("does not fit u8"));
  EXPECT_THAT(thrown_by([&] { full(stream, {1}, NAN, DType::i32); }), HasSubstr("does not fit"));

  const Tensor pinned = empty_pinned(stream.device(), {3});
  fill(stream, pinned, 2.5);
  const std::span<const float> filled = pinned.read<float>();
  EXPECT_THAT(std::vector(filled.begin(), filled.end()), Each(2.5F));
}

INSTANTIATE_TEST_SUITE_P(Devices, Copies,
                         ::testing::Values("cpu:0", "minimal:0", "npusim:0,generation=1",
                                           "npusim:0,divisible=0"));

}  // namespace
}  // namespace tenon::testing
