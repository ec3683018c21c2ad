#include <array>

#include "operators/ops/planning.hpp"

namespace tenon::detail {
namespace {

template <typename... Parts>
[[noreturn]] void refuse_call(const Call& call, const Parts&... parts) {
  std::string given;
  for (std::size_t i = 0; i < call.operands.size() && i < call.schema.operands.size(); ++i) {
    if (call.operands[i] == nullptr) continue;
    given += concat(given.empty() ? "" : ", ", call.schema.operands[i].name, " ",
                    describe(*call.operands[i]));
  }
  refuse(call.schema.name, ": ", parts..., " (given ", given, ")");
}

std::string names_of(hal::DTypeSet set) {
  std::string names;
  for (tenon_dtype dtype = 1; dtype < 64; ++dtype) {
    if (hal::contains(set, dtype)) {
      names += concat(names.empty() ? "" : " or ", static_cast<DType>(dtype));
    }
  }
  return names;
}

// The extents that the schema's letters, and "*", have taken so far.
class Bindings {
 public:
  explicit Bindings(const Call& call) : call_(call) {}

  void bind(std::size_t operand) {
    const hal::OperandSchema& schema = call_.schema.operands[operand];
    const Shape& shape = call_.operands[operand]->shape;
    if (schema.dimensions == unchecked_dimensions) return;
    if (schema.dimensions == "*") {
      if (!any_) any_ = operand;
      if (shape != call_.operands[*any_]->shape) {
        refuse_call(call_, schema.name, " must have the shape of ", name_of(*any_));
      }
      return;
    }
    if (shape.size() != schema.dimensions.size()) {
      refuse_call(call_, schema.name, " must have ", schema.dimensions.size(), " dimensions");
    }
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const char symbol = schema.dimensions[axis];
      if (symbol >= '0' && symbol <= '9' && shape[axis] != symbol - '0') {
        refuse_call(call_, "dimension ", axis, " of ", schema.name, " must be ", symbol - '0');
      }
      if (symbol < 'A' || symbol > 'Z') continue;
      auto& first = letters_[static_cast<std::size_t>(symbol - 'A')];
      if (!first) first = {operand, axis};
      if (shape[axis] != call_.operands[first->first]->shape[first->second]) {
        refuse_call(call_, "dimension ", axis, " of ", schema.name, " must equal dimension ",
                    first->second, " of ", name_of(first->first));
      }
    }
  }

 private:
  std::string_view name_of(std::size_t operand) const {
    return call_.schema.operands[operand].name;
  }

  const Call& call_;
  std::optional<std::size_t> any_;
  std::array<std::optional<std::pair<std::size_t, std::size_t>>, 26> letters_;
};

void validate_operand(const Call& call, const hal::OperandSchema& schema,
                      const TensorState& tensor) {
  if (tensor.storage->pinned) {
    refuse_call(call, schema.name, " is pinned host memory; tenon::clone copies it to the device");
  }
  if (!hal::contains(schema.dtypes, static_cast<tenon_dtype>(tensor.dtype))) {
    refuse_call(call, schema.name,
                schema.dtypes == hal::dtypes::any ? " cannot have a packed dtype"
                                                  : " must be " + names_of(schema.dtypes));
  }
  if (schema.access != hal::Access::read && tensor.repeats()) {
    refuse_call(call, schema.name, " is written, so it cannot be a broadcast view");
  }
}

}  // namespace

void validate(const Call& call) {
  const hal::Schema& schema = call.schema;
  if (call.operands.size() != schema.operands.size() ||
      call.attributes.size() != schema.attributes.size() ||
      call.scalars.size() != schema.scalars.size()) {
    refuse_call(call, "takes ", schema.operands.size(), " operands, ", schema.attributes.size(),
                " attributes and ", schema.scalars.size(), " scalars");
  }
  for (std::size_t i = 0; i < call.attributes.size(); ++i) {
    const hal::AttributeSchema& attribute = schema.attributes[i];
    if (call.attributes[i] < attribute.least || call.attributes[i] > attribute.most) {
      refuse_call(call, attribute.name, " is ", call.attributes[i], ", and must be from ",
                  attribute.least, " to ", attribute.most);
    }
  }
  Bindings bindings(call);
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    if (call.operands[i] != nullptr) {
      validate_operand(call, schema.operands[i], *call.operands[i]);
      bindings.bind(i);
    } else if (!schema.operands[i].optional) {
      refuse_call(call, schema.operands[i].name, " is missing");
    }
  }
  if (schema.rule == nullptr) return;
  const LaunchFrame frame(call.operands, call.scalars, nullptr);
  const char* const broken =
      schema.rule({{frame.launch.operands, call.operands.size()}, call.attributes});
  if (broken != nullptr) refuse_call(call, broken);
}

}  // namespace tenon::detail
