// Operators by name: calling them, listing them, and asking which are native.
#include <algorithm>
#include <utility>

#include "operators/ops/dispatch.hpp"
#include "operators/ops/kernel_cache.hpp"
#include "operators/ops/support.hpp"
#include "tenon/call.hpp"
#include "tenon/hal/operators.hpp"

namespace tenon {
namespace detail {

struct PreparedCallState {
  Device device;  // which owns the schema of its own operator
  const hal::Schema& schema;
  std::vector<std::int64_t> attributes;
};

namespace {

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
  return device.attached<KernelCache>().own_schema(key, [&](OwnSchema& made) {
    made.names = key;
    for (std::uint32_t i = 0; i < own.operand_count; ++i)
      made.names.push_back(concat("operand ", i));
    for (std::uint32_t i = 0; i < own.scalar_count; ++i) made.names.push_back(concat("scalar ", i));
    auto next = made.names.begin() + 1;
    for (std::size_t i = 0; i < attributes.size(); ++i) {
      made.attributes.push_back({*next++, INT64_MIN, INT64_MAX});
    }
    for (std::uint32_t i = 0; i < own.operand_count; ++i) {
      const hal::Access access =
          ((own.written >> i) & 1U) != 0 ? hal::Access::update : hal::Access::read;
      made.operands.push_back({*next++, access, hal::dtypes::any, hal::any_dimensions, true});
    }
    for (std::uint32_t i = 0; i < own.scalar_count; ++i) {
      made.scalars.push_back({*next++, ((own.integer_scalars >> i) & 1U) != 0});
    }
    made.schema = {.name = made.names[0],
                   .operands = made.operands,
                   .attributes = made.attributes,
                   .scalars = made.scalars,
                   .version = own.version};
  });
}

const hal::Schema& schema_for(DeviceState& device, std::string_view name,
                              const Attributes& attributes) {
  const hal::Schema* latest = nullptr;
  for (const hal::Schema* each : hal::standard_operators)
    latest = each->name == name ? each : latest;
  return latest != nullptr ? *latest : own_schema(device, name, attributes);
}

// The newest version that takes so many operands and scalars, or null.
const hal::Schema* version_taking(const hal::Schema* schema, std::size_t operands,
                                  std::size_t scalars) {
  while (schema != nullptr &&
         (schema->operands.size() != operands || schema->scalars.size() != scalars)) {
    schema = schema->earlier;
  }
  return schema;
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

}  // namespace
}  // namespace detail

PreparedCall::PreparedCall(const Device& device, std::string_view name,
                           const Attributes& attributes) {
  using namespace detail;
  const hal::Schema& schema = schema_for(state_of(device), name, attributes);
  state_ = std::make_shared<PreparedCallState>(
      PreparedCallState{device, schema, attribute_values(schema, attributes)});
}

void PreparedCall::operator()(const Stream& stream, std::span<const Tensor> operands,
                              std::span<const Scalar> scalars) const {
  using namespace detail;
  const auto& [device, latest, attributes] = Access::state(*this, "PreparedCall");
  const hal::Schema* const version = version_taking(&latest, operands.size(), scalars.size());
  const hal::Schema& schema = version != nullptr ? *version : latest;
  if (owner_of(stream).device != Access::pointer(device)) {
    refuse(schema.name, " was prepared for ", device.name(), ", and is given a stream of ",
           stream.device().name());
  }
  if (version == nullptr) {
    refuse(schema.name, " takes ", schema.operands.size(), " operands and ", schema.scalars.size(),
           " scalars, not ", operands.size(), " and ", scalars.size());
  }
  const Tensor* pointers[hal::max_operands];
  for (std::size_t i = 0; i < operands.size(); ++i) pointers[i] = &operands[i];
  tenon_scalar values[hal::max_scalars];
  for (std::size_t i = 0; i < scalars.size(); ++i) {
    const std::int64_t* const whole = std::get_if<std::int64_t>(&scalars[i]);
    if (!schema.scalars[i].integer) {
      values[i].real =
          whole != nullptr ? static_cast<double>(*whole) : std::get<double>(scalars[i]);
    } else if (whole != nullptr) {
      values[i].integer = *whole;
    } else {
      refuse(schema.name, ": ", schema.scalars[i].name, " must be an integer");
    }
  }
  dispatch(stream, nullptr, schema, {pointers, operands.size()},
           std::span(attributes).first(schema.attributes.size()), {values, scalars.size()});
}

void call(const Stream& stream, std::string_view name, const std::vector<Tensor>& operands,
          const Attributes& attributes, const std::vector<Scalar>& scalars) {
  PreparedCall(stream.device(), name, attributes)(stream, operands, scalars);
}

std::vector<std::string> Device::operators() const {
  std::vector<std::string> names;
  for (const hal::Schema* schema : hal::standard_operators) {
    if (schema->version == 1) names.emplace_back(schema->name);
  }
  for (const tenon_operator& own : detail::own_operators(detail::state_of(*this).driver)) {
    names.emplace_back(own.name);
  }
  return names;
}

OperatorSupport Device::support(std::string_view operator_name, DType dtype, int version) const {
  using namespace detail;
  DeviceState& device = state_of(*this);
  const Attributes none;
  const hal::Schema* schema = &schema_for(device, operator_name, none);
  while (schema->earlier != nullptr && std::cmp_greater(schema->version, version)) {
    schema = schema->earlier;
  }
  return support_for(device, *schema, dtype);
}

}  // namespace tenon
