#include "operators/ops/support.hpp"

#include <deque>

#include "lowering/expression.hpp"
#include "operators/ops/planning.hpp"

namespace tenon::detail {
namespace {

namespace map = hal::operators::map;

// An operand of the schema's example call.
Shape example_shape(const hal::Schema& schema, std::string_view dimensions) {
  if (dimensions == "*" || dimensions == hal::any_dimensions) return {8, 8, 1};
  Shape shape;
  for (const char symbol : dimensions) {
    const std::size_t given = schema.example.find(symbol);
    const bool is_digit = symbol >= '0' && symbol <= '9';
    shape.push_back(is_digit                          ? symbol - '0'
                    : given != std::string_view::npos ? schema.example[given + 1] - '0'
                                                      : 8);
  }
  return shape;
}

std::vector<std::int64_t> example_attributes(const hal::Schema& schema, tenon_dtype dtype) {
  if (&schema == &map::schema) {
    map::Program twice;
    twice.results = {map::first_node};
    twice.nodes[twice.size++] = {dtype == TENON_BOOL ? map::Op::bit_or : map::Op::add,
                                 lowering::work_type(dtype),
                                 map::first_input | map::first_input << 8};
    const auto attributes = twice.attributes();
    return {attributes.begin(), attributes.end()};
  }
  std::vector<std::int64_t> values;
  for (const hal::AttributeSchema& attribute : schema.attributes) values.push_back(attribute.least);
  return values;
}

// The operands that can be f32 hold the data; the others are ids, lengths and masks.
bool takes(const hal::Schema& schema, tenon_dtype dtype) {
  return std::ranges::any_of(schema.operands, [&](const hal::OperandSchema& operand) {
    return hal::contains(operand.dtypes, TENON_F32) && hal::contains(operand.dtypes, dtype) &&
           (!operand.optional || &operand == schema.operands.data());
  });
}

}  // namespace

OperatorSupport support_for(DeviceState& device, const hal::Schema& schema, DType dtype) {
  device.driver.require_usable();
  const auto wanted = static_cast<tenon_dtype>(dtype);
  if (!takes(schema, wanted)) return {OperatorRoute::none, concat("it does not take ", dtype)};
  const bool own = schema.name.find('.') != std::string_view::npos;
  std::deque<StandIn> stand_ins;
  std::vector<const TensorState*> operands;
  for (const hal::OperandSchema& operand : schema.operands) {
    const Shape shape = example_shape(schema, operand.dimensions);
    const DType its_dtype = hal::contains(operand.dtypes, wanted) ? dtype
                            : hal::contains(operand.dtypes, TENON_F32)
                                ? DType::f32
                                : static_cast<DType>(std::countr_zero(operand.dtypes));
    const bool present = own || !operand.optional || operands.empty();
    operands.push_back(
        present ? &stand_ins.emplace_back(its_dtype, shape, contiguous_strides(shape)).state
                : nullptr);
  }
  const std::vector<std::int64_t> attributes = example_attributes(schema, wanted);
  const Plan plan =
      Planner{device, /*only_asks=*/true}.plan_as_given({schema, operands, attributes, {}});
  switch (plan.route) {
    case Plan::Route::lowered:
      return {OperatorRoute::lowered, plan.kernel->refusal};
    case Plan::Route::sent_to_host:
    case Plan::Route::fallback:
      // The CPU knows nothing of a plugin's own operators.
      return {own ? OperatorRoute::none : OperatorRoute::host, plan.kernel->refusal};
    default:
      return {OperatorRoute::native, ""};
  }
}

}  // namespace tenon::detail
