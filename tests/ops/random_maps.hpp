// Seeded random programs of `map`, with their operands on a device in random layouts, and the plain
// reference's verdict on the results. Link tenon_conform_library.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>

#include "reference/map.hpp"
#include "reference/reference.hpp"
#include "tenon/call.hpp"
#include "tenon/map.hpp"
#include "tenon/transfer.hpp"

namespace tenon::testing {

class RandomMap {
 public:
  RandomMap(const Stream& stream, std::uint64_t seed)
      : stream_(stream),
        in_(seed, conform::Precision::mixed, /*repetitive=*/seed % 2 == 0),
        call_(conform::random_map(in_, random_shape())) {
    for (const conform::Array& array : call_.operands) {
      operands_.push_back(array.present() ? on_device(array, operands_.size() < inputs) : Tensor{});
    }
  }

  // As one call of the operator.
  void run_whole() const {
    Attributes attributes;
    for (const std::int64_t value : call_.attributes) {
      attributes.emplace_back(call_.schema->attributes[attributes.size()].name, value);
    }
    std::vector<Scalar> scalars;
    for (const tenon_scalar scalar : call_.scalars) scalars.emplace_back(scalar.integer);
    call(stream_, "map", operands_, attributes, scalars);
  }

  // The same as expressions, for `ops::map`. Each conversion is a node of its own, so a long
  // program is too large for one kernel. With `stored`, each node is first queued on its own, into
  // a temporary.
  std::vector<ops::Assignment> assignments(bool stored = false) const {
    const hal::operators::map::Program program(call_.attributes);
    std::map<conform::Source, Expr> values;
    for (std::size_t i = 0; i < inputs; ++i) {
      if (operands_[i]) values[hal::operators::map::first_input + i] = operands_[i];
    }
    for (std::size_t i = 0; i < program.size; ++i) {
      const Expr value = expression(program.nodes[i], values);
      values[hal::operators::map::first_node + i] =
          stored
              ? ops::map(stream_, value, empty(stream_, operands_[inputs].shape(), value.dtype()))
              : value;
    }
    std::vector<ops::Assignment> all;
    for (std::size_t i = 0; i < program.results.size(); ++i) {
      const Tensor& out = operands_[inputs + i];
      if (out) all.push_back({out, expr::cast(values.at(program.results[i]), out.dtype())});
    }
    return all;
  }

  // Empty if the outputs are what the reference gives.
  std::string mismatch() const {
    const conform::Expected expected = conform::reference(call_);
    for (std::size_t i = inputs; i < operands_.size(); ++i) {
      if (!operands_[i]) continue;
      const std::string found = conform::mismatch(call_, i, on_host(i), expected.outputs[i]);
      if (!found.empty()) return found + " in " + conform::describe(call_);
    }
    return {};
  }

 private:
  using Op = conform::Op;
  static constexpr std::size_t inputs = hal::operators::map::max_inputs;

  conform::Shape random_shape() {
    conform::Shape shape(in_.below(5));
    for (conform::Index& extent : shape) extent = 1 + in_.below(shape.size() < 3 ? 40 : 5);
    return shape;
  }

  static bool repeats_along(const conform::Array& array, std::size_t axis) {
    const conform::Index step = conform::row_major_strides(array.shape())[axis];
    for (conform::Index i = 0; i < array.size(); ++i) {
      if (i / step % array.extent(axis) != 0 && array.bits(i) != array.bits(i - step)) return false;
    }
    return true;
  }

  // Half are contiguous. The others have their axes in any order, with gaps and an offset.
  Tensor on_device(const conform::Array& array, bool is_input) {
    const Shape shape{std::span(array.shape())};
    std::vector<std::size_t> order;
    const bool is_plain = in_.below(2) == 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      order.insert(order.begin() + (is_plain ? 0 : in_.below(std::ssize(order) + 1)), axis);
    }
    Shape strides = shape;
    std::int64_t span = 1;
    for (const std::size_t axis : order) {
      strides[axis] = span + (is_plain ? 0 : in_.below(2));
      span = strides[axis] * shape[axis];
    }
    const std::int64_t offset = is_plain ? 0 : in_.below(4);
    const auto dtype = static_cast<DType>(array.dtype());
    Tensor tensor = empty(stream_, {offset + span}, dtype).as_strided(shape, strides, offset);
    std::vector<std::byte> bytes(tensor.byte_count());
    const std::size_t size = dtype_bits(dtype) / 8;
    for (conform::Index i = 0; i < array.size(); ++i) {
      std::memcpy(&bytes[i * size], &array.all_bits()[i], size);
    }
    upload_bytes(stream_, bytes, tensor);
    for (std::size_t axis = 0; is_input && axis < shape.size(); ++axis) {
      if (repeats_along(array, axis)) tensor = tensor.slice(static_cast<int>(axis), 0, 1);
    }
    return tensor.expand(shape);
  }

  conform::Array on_host(std::size_t operand) const {
    conform::Array array = call_.operands[operand];
    std::vector<std::byte> bytes(operands_[operand].byte_count());
    download_bytes(stream_, operands_[operand], bytes);
    const std::size_t size = bytes.size() / array.size();
    for (conform::Index i = 0; i < array.size(); ++i) {
      std::uint64_t bits = 0;
      std::memcpy(&bits, &bytes[i * size], size);
      array.set_bits(i, bits);
    }
    return array;
  }

  Expr number(const hal::operators::map::Node& node) const {
    const bool is_constant = node.op == Op::constant;
    const std::int64_t bits =
        is_constant ? static_cast<std::int32_t>(node.payload) : call_.scalars[node.payload].integer;
    if (conform::is_float(node.type)) {
      return is_constant || node.type == TENON_F32
                 ? std::bit_cast<float>(static_cast<std::uint32_t>(bits))
                 : std::bit_cast<double>(bits);
    }
    return node.type == TENON_BOOL ? bits & 0xff : bits;
  }

  Expr expression(const hal::operators::map::Node& node,
                  const std::map<conform::Source, Expr>& values) const {
    const auto dtype = static_cast<DType>(node.type);
    if (node.op == Op::index) return expr::cast(expr::index(static_cast<int>(node.payload)), dtype);
    if (hal::operators::map::is_uniform(node.op)) return expr::cast(number(node), dtype);
    const auto source = [&](int i) { return expr::cast(values.at(node.source(i)), dtype); };
    if (node.op == Op::cast) return source(0);
    if (node.op == Op::select) return expr::select(values.at(node.source(0)), source(1), source(2));
    if (node.op == Op::philox) return expr::philox(source(0), source(1), source(2));
    if (hal::operators::map::facts_of(node.op).sources == 1) return unary(node.op, source(0));
    const Expr a = source(0), b = source(1);
    if (conform::is_float(node.type) || node.op < Op::divide || node.op > Op::fmod) {
      return binary(node.op, a, b);
    }
    // The operator gives 0 where an expression has bad data.
    const Expr divisor = expr::select(b == 0, 1, b);
    return expr::select(
        b == 0, 0,
        node.op == Op::divide ? expr::trunc_divide(a, divisor) : binary(node.op, a, divisor));
  }

  static Expr unary(Op op, const Expr& a) {
    using namespace expr;
    if (op == Op::bit_not) return ~a;
    if (op == Op::negate) return -a;
    if (op < Op::floor) return op == Op::abs ? abs(a) : sign(a);
    // In the order of their opcodes.
    Expr (*const functions[])(const Expr&){
        floor, ceil,  trunc, round, sqrt, rsqrt,  exp,    exp2,    expm1, log,  log2,
        log10, log1p, sin,   cos,   tan,  asin,   acos,   atan,    sinh,  cosh, tanh,
        asinh, acosh, atanh, erf,   erfc, erfinv, lgamma, sigmoid, silu,  gelu, gelu_tanh};
    return functions[static_cast<int>(op) - static_cast<int>(Op::floor)](a);
  }

  static Expr binary(Op op, const Expr& a, const Expr& b) {
    static const std::map<Op, Expr (*)(const Expr&, const Expr&)> functions{
        {Op::equal, tenon::operator== },
         {Op::not_equal, tenon::operator!= }, {Op::less, (tenon::operator<)},
          {Op::less_equal, tenon::operator<= },
           {Op::bit_and, tenon::operator& },
            {Op::bit_or, tenon::operator| },
             {Op::bit_xor, tenon::operator^ }, {Op::shift_left, expr::shift_left},
              {Op::shift_right, expr::shift_right},
              {Op::add, tenon::operator+ },
               {Op::subtract, tenon::operator- },
                {Op::multiply, tenon::operator* },
                 {Op::divide, tenon::operator/ }, {Op::floor_divide, expr::floor_divide},
                  {Op::remainder, tenon::operator% },
                   {Op::fmod, expr::fmod},
                   {Op::minimum, expr::minimum},
                   {Op::maximum, expr::maximum},
                   {Op::power, expr::power},
                   {Op::atan2, expr::atan2},
                   {Op::hypot, expr::hypot},
                   {Op::copysign, expr::copysign}};
    return functions.at(op)(a, b);
  }

  Stream stream_;
  conform::Inputs in_;
  conform::Call call_;
  std::vector<Tensor> operands_;
};

}  // namespace tenon::testing
