// Making programs of `map`.
#include <bit>

#include "reference/map.hpp"
#include "tenon/hal/dtype.hpp"

namespace tenon::conform {
namespace {

namespace map = hal::operators::map;

class RandomProgram {
 public:
  RandomProgram(Inputs& in, const Shape& shape) : in_(in), shape_(shape) {
    // Kernels have paths of their own for programs that are all of one type.
    if (in.below(2) == 0) only_ = in.below(3) != 0 ? TENON_F32 : in.dtype_in(map::types::numbers);
    for (Index slots = in.below(in.below(4) == 0 ? map::max_inputs + 1 : 5); slots > 0; --slots) {
      if (in.below(8) == 0) {
        made_.skip_input();
      } else {
        values_.push_back({made_.input(data(storage(hal::dtypes::reals), shape)), true});
      }
    }
    const std::size_t length = in.below(6) == 0 ? map::max_nodes : 1 + in.below(20);
    while (made_.nodes() < length) values_.empty() || in.below(6) == 0 ? add_leaf() : add_node();
    for (Index n = 0, count = 1 + in.below(map::max_outputs); n < count; ++n) {
      const Value value = n == 0 ? values_.back() : pick(false);
      made_.output(value.source,
                   {storage(value.exact ? hal::dtypes::reals : hal::dtypes::all_floats), shape});
    }
  }

  Call call() const { return made_.call(); }

 private:
  struct Value {
    Source source;
    bool exact;
  };

  tenon_dtype type_in(hal::DTypeSet set) {
    return hal::contains(set, only_) ? only_ : in_.dtype_in(set);
  }
  tenon_dtype storage(hal::DTypeSet set) {
    return only_ == TENON_F32 ? in_.float_dtype() : type_in(set);
  }

  // Mostly moderate values, since a long program of wild ones ends in little but NaN.
  Array data(tenon_dtype dtype, const Shape& shape) {
    const Index kind = in_.below(8);
    if (kind == 0) return in_.picks(edge_values(dtype), shape);
    if (is_float(dtype) && kind > 2) return in_.reals(dtype, shape, kind == 3 ? 0.1 : -3, 3);
    return kind == 3 || dtype == TENON_BOOL ? in_.bits(dtype, shape)
                                            : in_.integers(dtype, shape, -4, 9);
  }

  // Mostly a recent one, so that chains are long. The first is always exact.
  Value pick(bool exact) {
    const Index count = std::ssize(values_);
    Index place = count - 1 - in_.below(in_.below(2) == 0 ? count : std::min<Index>(count, 3));
    while (exact && !values_[place].exact) --place;
    return values_[place];
  }

  void add_leaf() {
    const tenon_dtype type = type_in(map::types::all);
    Source source = 0;
    if (!shape_.empty() && in_.below(3) == 0) {
      source = made_.index(type_in(map::types::integers), in_.below(std::ssize(shape_)));
    } else if (made_.has_spare_scalar() && in_.below(2) == 0) {
      source = made_.scalar(data(type, {}));
    } else {
      source = made_.constant(type, data(type == TENON_I64 ? TENON_I32 : type, {})[0]);
    }
    values_.push_back({source, true});
  }

  void add_node() {
    const auto between = [&](Op first, Op last) {
      const auto start = static_cast<Index>(first);
      return static_cast<Op>(start + in_.below(static_cast<Index>(last) - start + 1));
    };
    const Index family = in_.below(4);
    const Op op = family == 0   ? between(Op::add, Op::multiply)
                  : family == 1 ? between(Op::cast, Op::gelu_tanh)
                                : between(Op::cast, Op::round);
    const map::OpFacts& facts = map::facts_of(op);
    const tenon_dtype type = op == Op::cast ? in_.dtype_in(facts.types) : type_in(facts.types);
    std::array<Source, 3> sources{};
    bool exact = is_exact(op, type);
    for (int i = 0; i < facts.sources; ++i) {
      const bool carried = op == Op::select ? i > 0 : carries_errors(op);
      const Value value = pick(!carried || !is_float(type));
      sources[i] = value.source;
      exact &= value.exact;
    }
    values_.push_back({made_.node(op, type, sources[0], sources[1], sources[2]), exact});
  }

  Inputs& in_;
  Shape shape_;
  tenon_dtype only_ = 0;
  MapCall made_;
  std::vector<Value> values_;
};

}  // namespace

Source MapCall::input(Array array) {
  operands_[inputs_] = std::move(array);
  return map::first_input + inputs_++;
}

Source MapCall::add(map::Node node) {
  program_.nodes.at(program_.size) = node;
  return map::first_node + program_.size++;
}

Source MapCall::node(Op op, tenon_dtype type, Source a, Source b, Source c) {
  return add({op, type, static_cast<std::uint32_t>(a | b << 8 | c << 16)});
}

Source MapCall::constant(tenon_dtype type, double value) {
  const Array bits(is_float(type) ? TENON_F32 : TENON_I32, {}, {value});
  return add({Op::constant, type, static_cast<std::uint32_t>(bits.bits(0))});
}

Source MapCall::scalar(const Array& value) {
  const int width = hal::facts_of(value.dtype()).bits;
  const std::uint64_t above = width < 64 ? std::uint64_t{0xa5a5a5a5a5a5a5a5} << width : 0;
  scalars_.push_back({.integer = static_cast<std::int64_t>(value.bits(0) | above)});
  return add({Op::scalar, value.dtype(), static_cast<std::uint32_t>(scalars_.size() - 1)});
}

Source MapCall::index(tenon_dtype type, std::uint32_t axis) { return add({Op::index, type, axis}); }

void MapCall::output(Source source, Array array) {
  program_.results.at(outputs_) = source;
  operands_[map::max_inputs + outputs_++] = std::move(array);
}

Call MapCall::call() const {
  const auto attributes = program_.attributes();
  std::vector<tenon_scalar> scalars = scalars_;
  scalars.resize(hal::max_scalars);
  return {map::schema, operands_, {attributes.begin(), attributes.end()}, scalars};
}

Array edge_values(tenon_dtype dtype) {
  if (dtype == TENON_BOOL) return {dtype, {2}, {0, 1}};
  std::vector<double> sizes{0, 1, 2, 3, 7, 31, 32, 63, 64, 255, 0x1p31 - 1, 0x1p31, 0x1p32 + 5};
  if (is_float(dtype)) {
    sizes = {0, 1e-20, 1e-4, 0.1, 0.5, 0.999,      1,   1.5,  2,        2.5,         3,
             9, 20,    80,   100, 1e4, 0x1p23 + 1, 3e9, 1e30, infinity, not_a_number};
  }
  std::vector<double> values = sizes;
  for (const double size : sizes) values.push_back(-size);
  Array array(dtype, {std::ssize(values) + (is_float(dtype) ? 0 : 3)}, values);
  if (!is_float(dtype)) {
    const std::uint64_t top = std::uint64_t{1} << (hal::facts_of(dtype).bits - 1);
    for (Index i = 0; i < 3; ++i) array.set_bits(std::ssize(values) + i, top - i);
  }
  return array;
}

Call random_map(Inputs& in, const Shape& shape) { return RandomProgram(in, shape).call(); }

}  // namespace tenon::conform
