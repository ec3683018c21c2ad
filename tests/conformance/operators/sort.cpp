// The reference and cases for `sort`.
#include <numeric>

#include "operators/fixture.hpp"
#include "reference/map.hpp"
#include "reference/number.hpp"

namespace tenon::conform {
namespace {

void sort_reference(const Call& call, Expected& expected) {
  const Array& x = call.operands[0];
  const Array& out = call.operands[1];
  const auto axis = static_cast<std::size_t>(call.attributes[0]);
  const Index step = row_major_strides(x.shape())[axis];
  const Index length = x.extent(axis);
  const Index kept = out.extent(axis);
  expected.outputs[1].bits.resize(out.size());
  for (Index line = 0; line < out.size() / kept; ++line) {
    const auto at = [&](Index place, Index extent) {
      return (line / step * extent + place) * step + line % step;
    };
    std::vector<Number> values(length);
    for (Index place = 0; place < length; ++place) values[place] = element(x, at(place, length));
    std::vector<Index> order(length);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](Index first, Index second) {
      if (call.attributes[1] != 0) std::swap(first, second);
      const Number &a = values[first], &b = values[second];
      return is_below(a, b) || (std::isnan(b.real) && !std::isnan(a.real));
    });
    for (Index place = 0; place < kept; ++place) {
      expected.outputs[1].bits[at(place, kept)] = x.bits(at(order[place], length));
      expect_number(call, expected, 2, at(place, kept), whole_number(TENON_I64, order[place]));
    }
  }
}

const references::Registration registration("sort", sort_reference);

struct Sorting {
  Shape shape;
  Index axis, kept;

  Call of(const Array& x, Inputs& in) const {
    Shape out = shape;
    out[axis] = kept;
    const Array index = in.below(5) != 0 ? Array(in.dtype_in(hal::dtypes::indices), out) : Array();
    return {"sort", {x, Array(x.dtype(), out), index}, {axis, in.below(2)}};
  }
  Call operator()(Inputs& in) const { return of(in.floats(shape), in); }
};

TEST_F(Operator, sort) {
  for (const Sorting& size : {Sorting{{3, 37}, 1, 37}, {{7, 19}, 0, 7}, {{2, 67, 3}, 1, 5}})
    sweep(size);
  for (const Sorting& size : {Sorting{{1}, 0, 1},
                              {{531}, 0, 531},
                              {{2, 531}, 1, 1},
                              {{2, 531}, 1, 130},
                              {rank_8_shape, 1, 2},
                              {rank_8_shape, 3, 1},
                              {rank_8_shape, 7, 2}}) {
    probe(size);
  }
  if (settings.small) return;
  for (const Sorting& size :
       {Sorting{{70001}, 0, 70001}, {{2, 49152}, 1, 50}, {{259, 263}, 0, 259}}) {
    trial(size, Placement::contiguous);
    once(size);
  }
}

TEST_F(Operator, sort_ties_and_special_values) {
  for (const tenon_dtype dtype : dtypes_in(hal::dtypes::reals)) {
    for (const Sorting& size : {Sorting{{2, 263}, 1, 263}, {{2, 263}, 1, 9}, {{9, 7}, 0, 9}}) {
      for (const int descending : {0, 1}) {
        once([&](Inputs& in) {
          Call call = size.of(in.picks(edge_values(dtype), size.shape), in);
          call.attributes[1] = descending;
          return call;
        });
      }
    }
    const Sorting size{{3, 67}, 1, 67};
    once([&](Inputs& in) { return size.of(in.any(dtype, size.shape), in); });
  }
}

}  // namespace
}  // namespace tenon::conform
