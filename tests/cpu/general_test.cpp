// The ways in which the kernels of fold, take, put, sort and scan cut up large operands. The data
// are whole numbers, so every order of operations gives the same result.
#include <numeric>
#include <random>

#include "support/support.hpp"
#include "tenon/call.hpp"
#include "tenon/transfer.hpp"

namespace tenon {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using Index = std::int64_t;
using Numbers = std::vector<Index>;

constexpr Index sum = 0, maximum = 3, mean = 4;

class General : public ::testing::Test {
 protected:
  Numbers draw(Index count, Index limit) {
    Numbers numbers(count);
    for (Index& number : numbers) number = static_cast<Index>(generator() % limit);
    return numbers;
  }
  Tensor tensor(const Numbers& numbers, const Shape& shape, DType dtype = DType::f32) const {
    return cast(stream, upload(stream, numbers, shape), dtype);
  }
  Numbers numbers(const Tensor& values) const { return to_vector<Index>(stream, values); }

  // Checks the sum, and the maximum with its place, over the axes from `first` on.
  void check_folds(const Tensor& x, int first) const {
    Shape kept = x.shape();
    for (int axis = first; axis < x.rank(); ++axis) kept[axis] = 1;
    const Index axes = (1 << x.rank()) - (1 << first);
    const Tensor total = empty(stream, kept), best = empty(stream, kept);
    const Tensor place = empty(stream, kept, DType::i64);
    call(stream, "fold", {x, total, {}, {}}, {{"kind", sum}, {"axes", axes}}, {0.0});
    call(stream, "fold", {x, best, place, {}}, {{"kind", maximum}, {"axes", axes}}, {0.0});
    const Numbers all = numbers(x);
    const Index count = x.element_count() / total.element_count();
    Numbers totals, bests, places;
    for (auto run = all.begin(); run != all.end(); run += count) {
      totals.push_back(std::reduce(run, run + count));
      places.push_back(std::max_element(run, run + count) - run);
      bests.push_back(run[places.back()]);
    }
    EXPECT_EQ(numbers(total), totals);
    EXPECT_EQ(numbers(best), bests);
    EXPECT_EQ(numbers(place), places);
  }

  std::minstd_rand generator{1};
  const Stream stream = open_device("cpu:0").create_stream();
};

TEST_F(General, FoldsOverInnerOuterAndMixedAxes) {
  for (const DType dtype : {DType::f32, DType::i16}) {
    for (const Shape& shape : {Shape{3, 5, 4999}, Shape{41, 1031, 3}, Shape{67, 33, 35}}) {
      SCOPED_TRACE(to_string(shape));
      const Tensor x = tensor(draw(shape[0] * shape[1] * shape[2], 199), shape, dtype);
      for (const Tensor& view : {x, x.transpose(0, 1), x.transpose(0, 2)}) {
        for (const int first : {0, 1, 2}) check_folds(view, first);
      }
    }
  }
}

TEST_F(General, FoldsOverWindowsInBothChannelOrders) {
  constexpr Index channels = 19, side = 41;
  const Tensor x = tensor(draw(channels * side * side, 9), {channels, side, side});
  for (const Index step : {1, 2}) {
    const Index count = (side - 3) / step + 1;
    for (const auto [c, h, w] : {std::array<Index, 3>{side * side, side, 1},
                                 std::array<Index, 3>{1, side * channels, channels}}) {
      check_folds(x.as_strided({channels, count, count, 3, 3}, {c, step * h, step * w, h, w}, 0),
                  3);
    }
  }
}

TEST_F(General, LongSumsAndMeansStayAccurate) {
  const Tensor x = full(stream, {1 << 17, 16}, 0.1);
  for (const Index axes : {1, 3}) {
    const Shape kept{1, axes == 1 ? 16 : 1};
    const Tensor out = empty(stream, kept), variance = empty(stream, kept);
    call(stream, "fold", {x, out, {}, {}}, {{"kind", sum}, {"axes", axes}}, {0.0});
    const float total = 0.1F * static_cast<float>(x.element_count()) / static_cast<float>(kept[1]);
    EXPECT_THAT(to_vector<float>(stream, out), Each(FloatNear(total, total * 1e-5F)));
    call(stream, "fold", {x, out, {}, variance}, {{"kind", mean}, {"axes", axes}}, {1.0});
    EXPECT_THAT(to_vector<float>(stream, out), Each(0.1F));
    EXPECT_THAT(to_vector<float>(stream, variance), Each(0));
  }
}

TEST_F(General, PutsAndTakesKeepTheirOrderAmongThreads) {
  constexpr Index count = 997, rows = 13, width = 131;
  for (const Index index_width : {Index{1}, width}) {
    const Numbers values = draw(count * width, 99), ids = draw(count * index_width, rows);
    const Tensor index = upload(stream, ids, {count, index_width}).expand({count, width});
    const auto target = [&](Index i) { return ids[i / (width / index_width)] * width + i % width; };
    for (const Index adds : {0, 1}) {
      Numbers expected(rows * width), taken;
      for (Index i = 0; i < count * width; ++i) {
        expected[target(i)] = adds * expected[target(i)] + values[i];
      }
      for (Index i = 0; i < count * width; ++i) taken.push_back(expected[target(i)]);
      const Tensor table = full(stream, {rows, width}, 0), moved = tensor(values, {count, width});
      call(stream, "put", {moved, index, table}, {{"kind", adds}}, {Index{-1}});
      call(stream, "take", {table, index, moved});
      EXPECT_EQ(numbers(table), expected);
      EXPECT_EQ(numbers(moved), taken);
    }
  }
}

TEST_F(General, TheFirstOfALongLineAreThoseOfAStableSort) {
  constexpr Index length = 20011;
  Numbers rising(length);
  std::iota(rising.begin(), rising.end(), -length / 2);
  for (const Numbers& values : {draw(length, 999), rising}) {
    Numbers order(length);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](Index i) { return std::pair(-values[i], i); });
    for (const DType dtype : {DType::f32, DType::i32, DType::f64, DType::i64}) {
      for (const Index kept : {Index{1}, Index{50}, Index{3001}, length}) {
        const Tensor index = empty(stream, {kept}, DType::i32);
        call(stream, "sort", {tensor(values, {length}, dtype), empty(stream, {kept}, dtype), index},
             {{"descending", 1}});
        EXPECT_EQ(numbers(index), Numbers(order.begin(), order.begin() + kept));
      }
    }
  }
}

TEST_F(General, ScansCarryTheirTotalsAcrossRunsAndStrips) {
  constexpr Index rows = 37, width = 2503;
  const Numbers values = draw(rows * width, 99);
  for (const Index axis : {0, 1}) {
    Numbers expected = values;
    for (Index i = 0; i < rows * width; ++i) {
      if (axis == 0 ? i >= width : i % width > 0)
        expected[i] += expected[i - (axis == 0 ? width : 1)];
    }
    const Tensor x = tensor(values, {rows, width});
    call(stream, "scan", {x, x, {}}, {{"axis", axis}, {"kind", sum}});
    EXPECT_EQ(numbers(x), expected);
  }
}

using LongGeneral = General;

TEST_F(LongGeneral, APlaceCanLiePast2To31) {
  // Each row repeats the one before, a step further on, so only the last reaches the 1.
  constexpr Index rows = (1 << 15) + 1, width = 1 << 16, length = rows + width - 1;
  const Tensor line = full(stream, {length}, 0), place = empty(stream, {1, 1}, DType::i64);
  fill(stream, line.slice(0, length - 1, length), 1);
  call(stream, "fold",
       {line.as_strided({rows, width}, {1, 1}, 0), empty(stream, {1, 1}), place, {}},
       {{"kind", maximum}, {"axes", 3}}, {0.0});
  EXPECT_THAT(numbers(place), ElementsAre(rows * width - 1));
}

}  // namespace
}  // namespace tenon
