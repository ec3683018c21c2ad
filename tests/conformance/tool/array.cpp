#include "tool/array.hpp"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <stdexcept>
#include <utility>

#include "tenon/hal/dtype.hpp"
#include "tenon/hal/operators.hpp"

namespace tenon::conform {
namespace {

std::int64_t to_integer(tenon_dtype dtype, std::uint64_t bits) {
  switch (dtype) {
    case TENON_I8:
      return static_cast<std::int8_t>(bits);
    case TENON_I16:
      return static_cast<std::int16_t>(bits);
    case TENON_I32:
      return static_cast<std::int32_t>(bits);
    default:
      return static_cast<std::int64_t>(bits);
  }
}

std::uint64_t encode(tenon_dtype dtype, double value) {
  switch (dtype) {
    case TENON_F16:
      return hal::float_to_f16(static_cast<float>(value));
    case TENON_BF16:
      return hal::float_to_bf16(static_cast<float>(value));
    case TENON_F32:
      return std::bit_cast<std::uint32_t>(static_cast<float>(value));
    case TENON_F64:
      return std::bit_cast<std::uint64_t>(value);
    default:
      return static_cast<std::uint64_t>(static_cast<std::int64_t>(value));
  }
}

std::string shape_text(const Shape& shape) {
  std::string text;
  for (const Index extent : shape) text += (text.empty() ? "" : ",") + std::to_string(extent);
  return "[" + text + "]";
}

// Such as ", n0 = add f32(in0, in1), out0 = n0".
std::string program_text(const Call& call) {
  namespace map = hal::operators::map;
  const map::Program program(call.attributes);
  const auto name = [](map::Source source) {
    return source < map::first_node ? "in" + std::to_string(source - map::first_input)
                                    : "n" + std::to_string(source - map::first_node);
  };
  std::string text;
  for (std::size_t n = 0; n < program.size; ++n) {
    const map::Node& node = program.nodes[n];
    const map::OpFacts& facts = map::facts_of(std::min(node.op, map::Op::gelu_tanh));
    text.append(", n" + std::to_string(n) + " = ").append(facts.name).append(" ");
    text.append(hal::facts_of(node.type).name).append("(");
    for (int i = 0; i < facts.sources; ++i) text += (i > 0 ? ", " : "") + name(node.source(i));
    if (node.op == map::Op::scalar) {
      text +=
          number_text(decoded(node.type, call.scalars[node.payload % hal::max_scalars].integer));
    } else if (facts.sources == 0) {
      text += number_text(decoded(is_float(node.type) ? TENON_F32 : TENON_I32, node.payload));
    }
    text += ")";
  }
  for (std::size_t i = 0; i < map::max_outputs; ++i) {
    if (program.results[i] != 0)
      text += ", out" + std::to_string(i) + " = " + name(program.results[i]);
  }
  return text;
}

const hal::Schema& schema_for(std::string_view name, std::size_t operands, std::size_t attributes) {
  for (const hal::Schema* schema : hal::standard_operators) {
    if (schema->name == name && schema->operands.size() == operands &&
        schema->attributes.size() == attributes) {
      return *schema;
    }
  }
  throw std::logic_error("the check's call does not fit a schema of " + std::string(name));
}

}  // namespace

Array::Array(tenon_dtype dtype, Shape shape, const std::vector<double>& values)
    : dtype_(dtype), shape_(std::move(shape)), bits_(element_count(shape_)), values_(bits_.size()) {
  for (Index i = 0; !values.empty() && i < size(); ++i) set(i, values[i % values.size()]);
}

std::int64_t Array::integer(Index i) const { return to_integer(dtype_, bits_[i]); }

void Array::set(Index i, double value) { set_bits(i, encode(dtype_, value)); }

void Array::set_range(Index first, Index count, double value) {
  for (Index i = first; i < first + count; ++i) set(i, value);
}

void Array::set_bits(Index i, std::uint64_t bits) {
  bits_.at(i) = bits & (~std::uint64_t{0} >> (64 - hal::facts_of(dtype_).bits));
  values_[i] = decoded(dtype_, bits_[i]);
}

Index element_count(const Shape& shape) {
  Index count = 1;
  for (const Index extent : shape) count *= extent;
  return count;
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Array viewed(const Array& memory, const Shape& shape, const Shape& strides) {
  Array view(memory.dtype(), shape);
  for_each_offset(shape, strides,
                  [&](Index i, Index at) { view.set_bits(i, memory.all_bits().at(at)); });
  view.layout = {strides};
  return view;
}

std::vector<tenon_dtype> dtypes_in(hal::DTypeSet set) {
  std::vector<tenon_dtype> dtypes;
  for (tenon_dtype dtype = 1; dtype < 64; ++dtype) {
    if (hal::contains(set, dtype)) dtypes.push_back(dtype);
  }
  return dtypes;
}

double decoded(tenon_dtype dtype, std::uint64_t bits) {
  switch (dtype) {
    case TENON_F16:
      return hal::f16_to_float(static_cast<std::uint16_t>(bits));
    case TENON_BF16:
      return hal::bf16_to_float(static_cast<std::uint16_t>(bits));
    case TENON_F32:
      return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    case TENON_F64:
      return std::bit_cast<double>(bits);
    case TENON_U64:
      return static_cast<double>(bits);
    default:
      return static_cast<double>(to_integer(dtype, bits));
  }
}

double rounded(tenon_dtype dtype, double value) { return decoded(dtype, encode(dtype, value)); }

double storage_error(tenon_dtype dtype) {
  if (dtype == TENON_F16) return 0x1p-11;
  return dtype == TENON_BF16 ? 0x1p-8 : 0;
}

Array ints(const std::vector<double>& values) {
  return {TENON_I32, {static_cast<Index>(values.size())}, values};
}

Call::Call(std::string_view name, std::vector<Array> operand_list,
           std::vector<std::int64_t> attribute_list, const std::vector<double>& scalar_list)
    : schema(&schema_for(name, operand_list.size(), attribute_list.size())),
      operands(std::move(operand_list)),
      attributes(std::move(attribute_list)) {
  for (const hal::ScalarSchema& scalar : schema->scalars) {
    const double value = scalar_list.at(scalars.size());
    scalars.push_back(scalar.integer ? tenon_scalar{.integer = static_cast<std::int64_t>(value)}
                                     : tenon_scalar{.real = value});
  }
}

Call::Call(const hal::Schema& of, std::vector<Array> operand_list,
           std::vector<std::int64_t> attribute_list, std::vector<tenon_scalar> scalar_list)
    : schema(&of),
      operands(std::move(operand_list)),
      attributes(std::move(attribute_list)),
      scalars(std::move(scalar_list)) {
  if (operands.size() != of.operands.size() || attributes.size() != of.attributes.size() ||
      scalars.size() != of.scalars.size()) {
    throw std::runtime_error("the call does not fit the schema of " + std::string(of.name));
  }
}

std::string describe(const Call& call) {
  const hal::Schema& schema = *call.schema;
  std::string text;
  const auto add = [&](std::string_view name, const std::string& rest) {
    text.append(text.empty() ? "" : ", ").append(name).append(rest);
  };
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    const Array& operand = call.operands[i];
    if (!operand.present()) continue;
    add(schema.operands[i].name,
        " " + std::string(hal::facts_of(operand.dtype()).name) + shape_text(operand.shape()));
  }
  if (&schema == &hal::operators::map::schema) return "map(" + text + program_text(call) + ")";
  for (std::size_t i = 0; i < call.attributes.size(); ++i) {
    add(schema.attributes[i].name, "=" + std::to_string(call.attributes[i]));
  }
  for (std::size_t i = 0; i < call.scalars.size(); ++i) {
    add(schema.scalars[i].name,
        "=" + (schema.scalars[i].integer ? std::to_string(call.scalars[i].integer)
                                         : number_text(call.scalars[i].real)));
  }
  return std::string(schema.name) + "(" + text + ")";
}

std::string position(const Shape& shape, Index i) {
  Shape index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; i /= shape[axis]) index[axis] = i % shape[axis];
  return shape_text(index);
}

std::string number_text(double value) {
  char text[32];
  std::snprintf(text, sizeof text, "%.9g", value);
  return text;
}

}  // namespace tenon::conform
