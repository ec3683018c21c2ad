// References and cases for `fold` and `scan`.
#include "operators/fixture.hpp"
#include "reference/number.hpp"
#include "tenon/hal/operators/fold.hpp"
#include "tenon/hal/operators/ordering.hpp"

namespace tenon::conform {
namespace {

namespace op = hal::operators;
// The first four kinds of the two operators are the same.
using enum op::fold::Kind;

// A sum, product, minimum or maximum so far.
class Accumulator {
 public:
  Accumulator(std::int64_t kind, tenon_dtype type, bool scans)
      : kind_(kind), type_(type), scans_(scans) {}

  void add(const Number& given) {
    const Number x = converted(given, type_);
    if (kind_ == minimum || kind_ == maximum) {
      if (count_ == 0 || (scans_ ? !beats(best_, x) : beats(x, best_))) {
        best_ = x;
        place_ = count_;
      }
    } else {
      real_ = kind_ == sum ? real_ + x.real : real_ * x.real;
      whole_ = kind_ == sum ? whole_ + x.integer : whole_ * x.integer;
      size_ = kind_ == sum ? size_ + std::abs(x.real) : static_cast<double>(std::abs(real_));
      all_whole_ &= x.real == std::floor(x.real);
    }
    ++count_;
  }

  Number result() const {
    if (kind_ == minimum || kind_ == maximum) return best_;
    if (!is_float(type_)) return whole_number(type_, whole_);
    const auto value = static_cast<double>(real_);
    if (!std::isfinite(value) || (all_whole_ && size_ < 0x1p24)) return real_number(type_, value);
    // Only the sum of a `fold` promises an error that does not grow with the count.
    const bool grows = kind_ == product || scans_;
    const double growth = grows ? 1 + static_cast<double>(count_) / 256 : 1;
    return {type_, value, 0, tolerance * share_of(type_) * growth * size_};
  }
  Number place() const { return whole_number(TENON_I64, place_); }

 private:
  bool beats(const Number& a, const Number& b) const {
    if (std::isnan(a.real)) return !std::isnan(b.real);
    return kind_ == minimum ? is_below(a, b) : is_below(b, a);
  }

  std::int64_t kind_;
  tenon_dtype type_;
  bool scans_;
  Index count_ = 0;
  Index place_ = 0;
  Number best_;
  long double real_ = kind_ == product ? 1 : 0;
  std::uint64_t whole_ = kind_ == product ? 1 : 0;
  double size_ = 0;
  bool all_whole_ = true;
};

void expect_moments(const Call& call, Expected& expected, Index i,
                    const std::vector<double>& values, double share) {
  const auto count = static_cast<double>(values.size());
  long double total = 0;
  double size = 0;
  bool equal = !values.empty();
  for (const double value : values) {
    total += value;
    size += std::abs(value);
    equal &= value == values[0];
  }
  const double centre = equal ? values[0] : static_cast<double>(total / count);
  expected.outputs[1].put(i, centre, equal ? 0 : share * size / count);
  if (!call.operands[3].present()) return;
  long double squares = 0;
  double magnitude = 0;
  for (const double value : values) {
    const double distance = std::abs(value - centre);
    squares += distance * distance;
    magnitude += distance * (distance + few_roundings * std::abs(centre));
  }
  const double divisor = std::max(count - call.scalars[0].real, 0.0);
  expected.outputs[3].put(i, static_cast<double>(squares) / divisor, share * magnitude / divisor);
}

// Calls `visit(i, line)` for each element. `lines` is the shape of `x`, with extent 1 on the axes
// along which a line runs.
template <typename Visit>
void for_each_in_lines(const Shape& x, const Shape& lines, Visit visit) {
  Shape strides = row_major_strides(lines);
  for (std::size_t axis = 0; axis < x.size(); ++axis) {
    if (lines[axis] == 1) strides[axis] = 0;
  }
  for_each_offset(x, strides, visit);
}

void fold_reference(const Call& call, Expected& expected) {
  const Array& x = call.operands[0];
  const Array& out = call.operands[1];
  const tenon_dtype type = op::accumulator(x.dtype(), out.dtype());
  if (call.attributes[0] == mean) {
    std::vector<std::vector<double>> lines(out.size());
    for_each_in_lines(x.shape(), out.shape(), [&](Index i, Index line) {
      lines[line].push_back(converted(element(x, i), type).real);
    });
    for (Index i = 0; i < out.size(); ++i)
      expect_moments(call, expected, i, lines[i], share_of(type));
    return;
  }
  std::vector lines(out.size(), Accumulator(call.attributes[0], type, false));
  for_each_in_lines(x.shape(), out.shape(),
                    [&](Index i, Index line) { lines[line].add(element(x, i)); });
  for (Index i = 0; i < out.size(); ++i) {
    expect_number(call, expected, 1, i, lines[i].result());
    expect_number(call, expected, 2, i, lines[i].place());
  }
}

void scan_reference(const Call& call, Expected& expected) {
  const Array& x = call.operands[0];
  const tenon_dtype type = op::accumulator(x.dtype(), call.operands[1].dtype());
  Shape shape = x.shape();
  const double growth = 1 + static_cast<double>(std::exchange(shape[call.attributes[0]], 1)) / 256;
  if (call.attributes[1] == op::scan::logsumexp) {
    std::vector totals(element_count(shape), -infinity);
    for_each_in_lines(x.shape(), shape, [&](Index i, Index line) {
      double& total = totals[line];
      const double value = converted(element(x, i), type).real;
      const double distance = value == total ? 0 : std::abs(value - total);
      total = std::max(total, value) + std::log1p(std::exp(-distance));
      expected.outputs[1].put(i, total, share_of(type) * growth * (1 + std::abs(total)));
    });
    return;
  }
  std::vector lines(element_count(shape), Accumulator(call.attributes[1], type, true));
  for_each_in_lines(x.shape(), shape, [&](Index i, Index line) {
    lines[line].add(element(x, i));
    expect_number(call, expected, 1, i, lines[line].result());
    expect_number(call, expected, 2, i, lines[line].place());
  });
}

const references::Registration registrations[]{{"fold", fold_reference}, {"scan", scan_reference}};

bool picks(int kind) { return kind == minimum || kind == maximum; }

// Floats that suit the kind: products stay in range, and no extreme is near the 0 it might start
// at.
Array floats_for(int kind, const Shape& shape, Inputs& in) {
  if (kind == product) return in.floats(shape, 0.99, 1.01);
  if (!picks(kind)) return in.floats(shape, -1, 2);
  return kind == minimum ? in.floats(shape, 1, 3) : in.floats(shape, -3, -1);
}

// Any bits if the work is in integers; and else whole numbers, so that it is exact.
Array values_for(int kind, tenon_dtype from, tenon_dtype to, const Shape& shape, Inputs& in) {
  if (!is_float(from) && !is_float(to)) return in.bits(from, shape);
  const Index least = is_float(from) || is_signed(from) ? -1 : 0;
  return kind == product ? in.integers(from, shape, 1, 2) : in.integers(from, shape, least * 9, 40);
}

// At random, no index or one of either dtype.
Array index_for(int kind, const Shape& shape, Inputs& in) {
  return picks(kind) && in.below(4) != 0 ? Array(in.dtype_in(hal::dtypes::indices), shape)
                                         : Array();
}

Call fold_call(int kind, std::int64_t axes, const Array& x, tenon_dtype dtype, Inputs& in) {
  Shape shape = x.shape();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if ((axes >> axis & 1) != 0) shape[axis] = 1;
  }
  const Array variance = kind == mean && in.below(4) != 0 ? in.out(shape) : Array();
  return {"fold",
          {x, Array(dtype, shape), index_for(kind, shape, in), variance},
          {kind, axes},
          {static_cast<double>(in.below(2))}};
}

Case fold(int kind, const Shape& shape, std::int64_t axes) {
  return [=](Inputs& in) {
    const Array x = floats_for(kind, shape, in);
    return fold_call(kind, axes, x, in.float_dtype(), in);
  };
}

TEST_F(Operator, fold) {
  for (int kind = sum; kind <= mean; ++kind) {
    for (int axes = 0; axes < 8; ++axes) {
      const Case make = fold(kind, {3, 5, 19}, axes);
      axes == 2 + kind ? sweep(make) : probe(make);
    }
    probe(fold(kind, {}, 0));
    probe(fold(kind, {2, 263}, 2));
    probe(fold(kind, {37, 1, 67}, 3));
    for (const int axes : {0b01010101, 0b10011010, 0b11111111})
      once(fold(kind, rank_8_shape, axes));
    for (const int axes : {1, 2}) probe_f64(fold(kind, {19, 37}, axes));
  }
}

TEST_F(Operator, fold_large) {
  if (settings.small) return;
  const std::pair<Shape, int> sizes[]{
      {{140009}, 1}, {{517, 263}, 1}, {{1031, 67}, 2}, {{3, 5003, 5}, 2}, {{19, 7, 1031}, 5}};
  for (int kind = sum; kind <= mean; ++kind) {
    for (const auto& [shape, axes] : sizes) {
      trial(fold(kind, shape, axes), Placement::contiguous);
      if (axes == 1 + kind % 2) once(fold(kind, shape, axes));
    }
  }
}

TEST_F(Operator, fold_between_all_dtypes) {
  int turn = 0;
  for (const tenon_dtype from : dtypes_in(hal::dtypes::reals)) {
    for (int kind = sum; kind <= mean; ++kind) {
      for (const tenon_dtype to : {from, tenon_dtype{TENON_I64}, tenon_dtype{0}}) {
        once([&](Inputs& in) {
          const hal::DTypeSet allowed = kind == mean ? hal::dtypes::all_floats : hal::dtypes::reals;
          const tenon_dtype dtype = hal::contains(allowed, to) ? to : in.dtype_in(allowed);
          return fold_call(kind, 1 + ++turn % 2, values_for(kind, from, dtype, {11, 19}, in), dtype,
                           in);
        });
      }
    }
  }
}

TEST_F(Operator, fold_ties_and_special_values) {
  for (int kind = sum; kind <= mean; ++kind) {
    for (const int axes : {1, 2, 3}) {
      for (const Shape& shape : {Shape{3, 37}, {37, 3}}) {
        probe([=](Inputs& in) {
          return fold_call(kind, axes, in.picks(in.float_dtype(), shape, special_values), TENON_F32,
                           in);
        });
      }
      if (!picks(kind)) continue;
      // The first of equal values, which may be where a kernel starts from.
      for (const std::vector<double>& values :
           {std::vector{-1.0, 0.0, 1.0}, {0, -0.0}, {infinity}, {-infinity}}) {
        probe([&](Inputs& in) {
          return fold_call(kind, axes, in.picks(in.float_dtype(), {19, 37}, values), TENON_F32, in);
        });
      }
    }
    if (!picks(kind)) continue;
    // Neighbours that a double cannot tell apart.
    once([=](Inputs& in) {
      Array x(TENON_I64, {3, 37});
      for (Index i = 0; i < x.size(); ++i) x.set_bits(i, (Index{1} << 62) + in.below(9));
      return fold_call(kind, 2, x, TENON_I64, in);
    });
    probe_large([=](Inputs& in) {
      Array x = in.integers(in.float_dtype(), {2, 70001}, -99, 99);
      for (const Index i : {40000, 69000}) x.set(i, not_a_number);
      return fold_call(kind, 2, x, TENON_F32, in);
    });
  }
}

TEST_F(Operator, fold_empty_axes) {
  for (const int kind : {sum, product, mean}) {
    for (const int axes : {2, 7}) probe(fold(kind, {3, 0, 19}, axes));
  }
  for (const int kind : {sum, product}) {
    once([=](Inputs& in) { return fold_call(kind, 1, Array(TENON_I32, {0, 5}), TENON_I64, in); });
  }
}

TEST_F(Operator, fold_overlapping_windows) {
  for (const int kind : {sum, maximum, mean}) {
    // Pooling by 3 x 3 at stride 2 over 3 channels of 9 x 41, and with channels last.
    for (const Shape& strides : {Shape{369, 82, 2, 41, 1}, {1, 246, 6, 123, 3}}) {
      probe([&](Inputs& in) {
        const Array image = in.integers(in.float_dtype(), {3 * 9 * 41}, -9, 9);
        return fold_call(kind, 0b11000, viewed(image, {3, 4, 20, 3, 3}, strides), TENON_F32, in);
      });
    }
  }
}

TEST_F(Operator, fold_is_accurate) {
  const auto moments = [](const Array& x, std::int64_t axes, double correction) {
    const Shape shape{axes == 1 ? 1 : x.extent(0), axes == 1 ? x.extent(1) : 1};
    return Call("fold", {x, Array(TENON_F32, shape), Array(), Array(TENON_F32, shape)},
                {mean, axes}, {correction});
  };
  Inputs in(1);
  for (const int axes : {1, 2}) {
    const auto shape = [=](Index count) { return axes == 1 ? Shape{count, 2} : Shape{2, count}; };
    for (const double value : {12.345, -1234.567, 3e38}) {
      verify(moments(Array(TENON_F32, shape(771), {value}), axes, 0));
    }
    // The variance must not be taken as a difference of two large sums.
    verify(moments(in.floats(shape(131), 999, 1001), axes, 1));
    for (const double correction : {0.5, 3.0, 7.0})
      verify(moments(in.floats(shape(3)), axes, correction));
    if (settings.small) continue;
    verify(moments(Array(TENON_F32, shape(96000), {12.345}), axes, 1));
    verify(fold_call(sum, axes, Array(TENON_F32, shape(600000), {0.1}), TENON_F32, in));
  }
}

Call scan_call(int kind, std::int64_t axis, const Array& x, tenon_dtype dtype, Inputs& in) {
  return {"scan", {x, Array(dtype, x.shape()), index_for(kind, x.shape(), in)}, {axis, kind}};
}

Case scan(int kind, const Shape& shape, std::int64_t axis) {
  return [=](Inputs& in) {
    const Array x = floats_for(kind, shape, in);
    return scan_call(kind, axis, x, in.float_dtype(), in);
  };
}

TEST_F(Operator, scan) {
  for (int kind = sum; kind <= op::scan::logsumexp; ++kind) {
    for (int axis = 0; axis < 3; ++axis) {
      const Case make = scan(kind, {3, 5, 19}, axis);
      axis == kind % 3 ? sweep(make) : probe(make);
      trial(make, Placement::contiguous, Precision::f32, true);
    }
    probe(scan(kind, {1}, 0));
    probe(scan(kind, {2, 263}, 1));
    for (const int axis : {1, 3, 7}) once(scan(kind, rank_8_shape, axis));
    probe_f64(scan(kind, {7, 37}, kind % 2));
    if (settings.small) continue;
    trial(scan(kind, {70001}, 0), Placement::contiguous);
    trial(scan(kind, {67, 1031}, kind % 2), Placement::contiguous);
  }
}

TEST_F(Operator, scan_between_all_dtypes) {
  int turn = 0;
  for (const tenon_dtype from : dtypes_in(hal::dtypes::reals)) {
    for (int kind = sum; kind <= op::scan::logsumexp; ++kind) {
      for (const tenon_dtype to : {from, tenon_dtype{0}}) {
        const auto make = [&](Inputs& in) {
          const hal::DTypeSet allowed =
              kind > maximum ? hal::dtypes::all_floats : hal::dtypes::reals;
          const tenon_dtype dtype = hal::contains(allowed, to) ? to : in.dtype_in(allowed);
          return scan_call(kind, ++turn / 2 % 2, values_for(kind, from, dtype, {7, 19}, in), dtype,
                           in);
        };
        once(make);
        if (to == TENON_I64) trial(make, Placement::contiguous, Precision::f32, true);
      }
    }
  }
}

TEST_F(Operator, scan_ties_and_special_values) {
  for (int kind = sum; kind <= op::scan::logsumexp; ++kind) {
    for (const std::vector<double>& values :
         {special_values, {0, -0.0, 1, -1}, {-infinity, -infinity, 2}}) {
      for (const int axis : {0, 1}) {
        probe([&](Inputs& in) {
          return scan_call(kind, axis, in.picks(in.float_dtype(), {9, 19}, values), TENON_F32, in);
        });
      }
    }
  }
  // Exponentials that overflow, and that vanish.
  probe([](Inputs& in) {
    return scan_call(op::scan::logsumexp, 1, in.floats({5, 37}, -900, 900), TENON_F32, in);
  });
}

}  // namespace
}  // namespace tenon::conform
