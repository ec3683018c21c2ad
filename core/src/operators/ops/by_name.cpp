// Operators by name: calling them, listing them, and asking which are native.
#include <algorithm>
#include <deque>

#include "operators/ops/dispatch.hpp"
#include "operators/ops/planning.hpp"
#include "tenon/call.hpp"
#include "tenon/hal/operators.hpp"

namespace tenon {
namespace detail {
namespace {

using Attributes = std::vector<std::pair<std::string, std::int64_t>>;

std::vector<tenon_operator> own_operators(const Driver& driver) {
  driver.require_usable();
  std::vector<tenon_operator> operators;
  if (!driver.kernels || driver.kernels->own_operator == nullptr) return operators;
  for (std::uint32_t i = 0; const auto* own = driver.kernels->own_operator(driver.device, i); ++i) {
    operators.push_back(read_struct(own));
  }
  return operators;
}

tenon_operator own_operator(const Driver& driver, std::string_view name) {
  for (const tenon_operator& own : own_operators(driver)) {
    if (own.name != name) continue;
    if (own.operand_count > hal::max_operands || own.scalar_count > hal::max_scalars) {
      fail(ErrorCode::plugin_failure, name, " has more operands or scalars than the ABI allows");
    }
    return own;
  }
  fail(ErrorCode::not_found, driver.name, " has no operator '", name, "'; `tenon ops ", driver.name,
       "` lists those that it has");
}

const hal::Schema& own_schema(DeviceState& device, std::string_view name,
                              const Attributes& attributes) {
  const tenon_operator own = own_operator(device.driver, name);
  std::vector<std::string> key{own.name};
  for (const auto& [attribute, value] : attributes) key.push_back(attribute);
  const Lock lock = device.lock();
  const auto [entry, is_new] = device.kernels.own_schemas.try_emplace(key);
  OwnSchema& made = entry->second;
  if (!is_new) return made.schema;
  for (std::uint32_t i = 0; i < own.operand_count; ++i) made.names.push_back(concat("operand ", i));
  for (std::uint32_t i = 0; i < own.scalar_count; ++i) made.names.push_back(concat("scalar ", i));
  for (std::uint32_t i = 0; i < own.operand_count; ++i) {
    const hal::Access access =
        ((own.written >> i) & 1U) != 0 ? hal::Access::update : hal::Access::read;
    made.operands.push_back({made.names[i], access, hal::dtypes::any, unchecked_dimensions, true});
  }
  for (const std::string& attribute : std::span(entry->first).subspan(1)) {
    made.attributes.push_back({attribute, INT64_MIN, INT64_MAX});
  }
  for (std::uint32_t i = 0; i < own.scalar_count; ++i) {
    made.scalars.push_back(
        {made.names[own.operand_count + i], ((own.integer_scalars >> i) & 1U) != 0});
  }
  made.schema = {.name = entry->first[0],
                 .operands = made.operands,
                 .attributes = made.attributes,
                 .scalars = made.scalars,
                 .version = own.version};
  return made.schema;
}

std::vector<std::int64_t> attribute_values(const hal::Schema& schema, const Attributes& given) {
  std::vector<std::int64_t> values;
  for (const hal::AttributeSchema& attribute : schema.attributes) values.push_back(attribute.least);
  for (const auto& [name, value] : given) {
    const auto found = std::ranges::find(schema.attributes, name, &hal::AttributeSchema::name);
    if (found == schema.attributes.end()) refuse(schema.name, " has no attribute '", name, "'");
    values[static_cast<std::size_t>(found - schema.attributes.begin())] = value;
  }
  return values;
}

// An operand of the schema's example call.
Shape example_shape(const hal::Schema& schema, std::string_view dimensions) {
  Shape shape;
  for (const char symbol : dimensions == unchecked_dimensions ? "*" : dimensions) {
    const std::size_t given = schema.example.find(symbol);
    const bool is_digit = symbol >= '0' && symbol <= '9';
    shape.push_back(is_digit                          ? symbol - '0'
                    : given != std::string_view::npos ? schema.example[given + 1] - '0'
                                                      : 8);
  }
  return shape;
}

}  // namespace
}  // namespace detail

void call(const Stream& stream, std::string_view name, const std::vector<Tensor>& operands,
          const detail::Attributes& attributes,
          const std::vector<std::variant<std::int64_t, double>>& scalars) {
  const hal::Schema* const standard = hal::find_schema(name);
  const hal::Schema& schema =
      standard != nullptr ? *standard
                          : detail::own_schema(*detail::owner_of(stream).device, name, attributes);
  std::vector<const Tensor*> pointers;
  for (const Tensor& operand : operands) pointers.push_back(&operand);
  std::vector<tenon_scalar> values;
  for (const auto& scalar : scalars) {
    const std::size_t i = values.size();
    const std::int64_t* const whole = std::get_if<std::int64_t>(&scalar);
    const bool integer = i < schema.scalars.size() && schema.scalars[i].integer;
    if (integer && whole == nullptr) {
      detail::refuse(name, ": ", schema.scalars[i].name, " must be an integer");
    }
    values.push_back(integer ? tenon_scalar{.integer = *whole}
                             : tenon_scalar{.real = whole != nullptr ? static_cast<double>(*whole)
                                                                     : std::get<double>(scalar)});
  }
  detail::dispatch(stream, schema, pointers, detail::attribute_values(schema, attributes), values);
}

std::vector<std::string> Device::operators() const {
  std::vector<std::string> names;
  for (const hal::Schema* schema : hal::standard_operators) names.emplace_back(schema->name);
  for (const tenon_operator& own : detail::own_operators(detail::state_of(*this).driver)) {
    names.emplace_back(own.name);
  }
  return names;
}

std::string Device::fallback_reason(std::string_view operator_name) const {
  using namespace detail;
  DeviceState& device = state_of(*this);
  const hal::Schema* const standard = hal::find_schema(operator_name);
  const Attributes none;
  const hal::Schema& schema =
      standard != nullptr ? *standard : own_schema(device, operator_name, none);
  std::deque<TensorState> tensors;
  std::vector<const TensorState*> operands;
  for (const hal::OperandSchema& operand : schema.operands) {
    TensorState& tensor = tensors.emplace_back();
    tensor.dtype = hal::contains(operand.dtypes, TENON_F32)
                       ? DType::f32
                       : static_cast<DType>(std::countr_zero(operand.dtypes));
    tensor.shape = example_shape(schema, operand.dimensions);
    operands.push_back(&tensor);
  }
  return probe(device, {schema, operands, attribute_values(schema, none), {}});
}

}  // namespace tenon
