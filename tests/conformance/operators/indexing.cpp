// References and cases for `take` and `put`.
#include "tenon/hal/operators/indexing.hpp"

#include "operators/fixture.hpp"
#include "reference/number.hpp"

namespace tenon::conform {
namespace {

using enum hal::operators::put::Kind;

// Calls `visit(i, at)` with the place in the table of each good index, in row-major order.
template <typename Visit>
void for_each_indexed(const Call& call, const Array& table, Expected& expected, Visit visit) {
  const Array& index = call.operands[1];
  const auto axis = static_cast<std::size_t>(call.attributes[0]);
  Shape strides = row_major_strides(table.shape());
  const Index step = std::exchange(strides[axis], 0);
  for_each_offset(index.shape(), strides, [&](Index i, Index line) {
    const Index place = index.integer(i);
    if (!call.scalars.empty() && place == call.scalars[0].integer) return;
    if (place >= 0 && place < table.extent(axis)) return visit(i, line + place * step);
    expected.offenders.emplace_back(TENON_BAD_INDEX, i / (index.size() / index.extent(0)));
  });
}

void take_reference(const Call& call, Expected& expected) {
  const Array& table = call.operands[0];
  std::vector<std::uint64_t>& out = expected.outputs[2].bits;
  out.resize(call.operands[2].size());
  for_each_indexed(call, table, expected, [&](Index i, Index at) { out[i] = table.bits(at); });
}

Number combined(std::int64_t kind, const Number& a, const Number& b) {
  if (kind == minimum) return is_below(b, a) || std::isnan(b.real) ? b : a;
  if (kind == maximum) return is_below(a, b) || std::isnan(b.real) ? b : a;
  if (is_float(a.dtype))
    return real_number(a.dtype, kind == add ? a.real + b.real : a.real * b.real);
  const auto wrapping = static_cast<std::uint64_t>(a.integer);
  return whole_number(a.dtype, kind == add ? wrapping + b.integer : wrapping * b.integer);
}

void put_reference(const Call& call, Expected& expected) {
  const Array& values = call.operands[0];
  const Array& table = call.operands[2];
  if (call.attributes[1] == set) {
    std::vector<std::uint64_t>& out = expected.outputs[2].bits = table.all_bits();
    return for_each_indexed(call, table, expected,
                            [&](Index i, Index at) { out[at] = values.bits(i); });
  }
  std::vector<Number> results(table.size());
  for (Index at = 0; at < table.size(); ++at) results[at] = element(table, at);
  for_each_indexed(call, table, expected, [&](Index i, Index at) {
    results[at] = combined(call.attributes[1], results[at], element(values, i));
  });
  for (Index at = 0; at < table.size(); ++at) expect_number(call, expected, 2, at, results[at]);
}

const references::Registration registrations[]{{"take", take_reference}, {"put", put_reference}};

constexpr int taking = -1;  // in place of a kind of `put`

struct Indexing {
  Shape table;
  Index axis, count;
  bool shared = false;    // one index along the axis serves all other axes, as for an embedding
  tenon_dtype dtype = 0;  // the trial's, unless it is set
  Index skip = -1;

  Case of(int kind) const {
    return [kind, size = *this](Inputs& in) { return size.call(kind, in); };
  }

  Call call(int kind, Inputs& in) const {
    const tenon_dtype type = dtype != 0 ? dtype : in.float_dtype();
    const auto data = [&](const Shape& shape) {
      if (kind <= set) return in.bits(type, shape);
      return kind == multiply && is_float(type) ? in.reals(type, shape, 0.7, 1.3)
                                                : in.any(type, shape);
    };
    Shape shape = table;
    shape[axis] = count;
    const Index least = kind == taking || skip != -1 ? 0 : -1;
    Array index = in.integers(in.dtype_in(hal::dtypes::indices), shared ? Shape{count} : shape,
                              least, std::max<Index>(table[axis] - 1, 0));
    if (shared) {
      Shape strides(shape.size());
      strides[axis] = 1;
      index = viewed(index, shape, strides);
    }
    if (kind == taking) return {"take", {data(table), index, Array(type, shape)}, {axis}};
    return {"put", {data(shape), index, data(table)}, {axis, kind}, {static_cast<double>(skip)}};
  }
};

const Indexing small_sizes[]{
    {{1}, 0, 1},          {{5}, 0, 67},          {{3, 5, 19}, 0, 4},        {{3, 5, 19}, 1, 9},
    {{3, 5, 19}, 2, 7},   {{5, 67}, 0, 9, true}, {{3, 5, 7}, 1, 9, true},   {{4, 19}, 1, 37, true},
    {rank_8_shape, 1, 2}, {rank_8_shape, 3, 2},  {rank_8_shape, 7, 3, true}};
const Indexing large_sizes[]{
    {{301, 259}, 0, 517, true}, {{67, 1031}, 1, 1100}, {{131, 517}, 0, 140}, {{5003}, 0, 70001}};

// One index, not in the first row, is `bad`.
Case with_bad_index(const Indexing& size, int kind, Index bad) {
  return [=](Inputs& in) {
    Call call = size.call(kind, in);
    Array& index = call.operands[1];
    if (bad != static_cast<std::int32_t>(bad))
      index = Array(TENON_I64, index.shape(), index.values());
    if (size.shared) {
      Array ids(index.dtype(), {size.count});
      ids.set_bits(size.count - 2, bad);
      index = viewed(ids, index.shape(), {1, 0});
    } else {
      index.set_bits(index.size() - 2, bad);
    }
    return call;
  };
}

// The low half of one is a good index, and the last overflows when it is scaled.
constexpr Index bad_indices[]{-2, 5, 0x7fffffff, (Index{1} << 32) + 1,
                              std::numeric_limits<Index>::min()};
const Indexing sizes_for_bad_indices[]{{{5, 19}, 0, 4, true}, {{5, 3}, 0, 7}, {{3, 2, 5}, 2, 19}};

TEST_F(Operator, take) {
  for (const Indexing& size : small_sizes)
    size.axis == 0 ? sweep(size.of(taking)) : probe(size.of(taking));
  for (const Indexing& size : large_sizes) probe_large(size.of(taking));
  for (const tenon_dtype dtype : dtypes_in(hal::dtypes::any)) {
    for (const bool shared : {false, true}) once(Indexing{{4, 19}, 0, 3, shared, dtype}.of(taking));
  }
}

TEST_F(Operator, take_bad_indices) {
  for (const Indexing& size : sizes_for_bad_indices) {
    for (const Index bad : bad_indices) probe(with_bad_index(size, taking, bad));
    probe(with_bad_index(size, taking, -1));
  }
  probe(Indexing{{3, 0}, 1, 2}.of(taking));
}

TEST_F(Operator, put) {
  for (int kind = set; kind <= maximum; ++kind) {
    for (const Indexing& size : small_sizes)
      kind <= add ? probe(size.of(kind)) : once(size.of(kind));
    sweep(Indexing{{3, 5, 7}, kind % 3, 9}.of(kind));
    probe(Indexing{{5, 3}, 0, 0}.of(kind));
    // The second is no index, though its low half is one.
    for (const Index skip : {Index{2}, (Index{1} << 32) + 2})
      once(Indexing{{5, 3}, 0, 19, false, 0, skip}.of(kind));
    for (const tenon_dtype dtype : dtypes_in(kind == set ? hal::dtypes::any : hal::dtypes::reals)) {
      for (const bool shared : {false, true}) once(Indexing{{4, 19}, 0, 7, shared, dtype}.of(kind));
    }
  }
  for (const Indexing& size : large_sizes) {
    for (const int kind : {set, add}) {
      if (!settings.small) trial(size.of(kind), Placement::contiguous);
    }
  }
}

TEST_F(Operator, put_special_values) {
  for (int kind = add; kind <= maximum; ++kind) {
    for (const bool shared : {false, true}) {
      probe([=](Inputs& in) {
        Call call = Indexing{{5, 37}, 0, 7, shared}.call(kind, in);
        for (const int i : {0, 2}) {
          call.operands[i] =
              in.picks(call.operands[i].dtype(), call.operands[i].shape(), special_values);
        }
        return call;
      });
    }
  }
}

TEST_F(Operator, put_bad_indices) {
  for (const Indexing& size : sizes_for_bad_indices) {
    for (const int kind : {set, add}) {
      for (const Index bad : bad_indices) once(with_bad_index(size, kind, bad));
    }
  }
}

}  // namespace
}  // namespace tenon::conform
