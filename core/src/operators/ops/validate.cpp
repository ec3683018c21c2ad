#include <array>

#include "operators/ops/call.hpp"
#include "operators/ops/kind_names.hpp"
#include "support/fail.hpp"

namespace tenon::detail {
namespace {

Storage& no_storage() {
  static Storage& none = *new Storage{};
  return none;
}

// Whether the operands have other shapes than the program gave them.
bool is_fitted(const Call& call) {
  return call.wording != nullptr && !call.wording->layout.empty();
}

template <typename... Parts>
[[noreturn]] void refuse_call(const Call& call, const Parts&... parts) {
  call.refuse(concat(parts...));
}

// "x [B, T, C], weight [C] and out [B, T, C]"
std::string layout_of(const Call& call) {
  if (is_fitted(call)) return std::string(call.wording->layout);
  std::vector<std::string> operands;
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    const std::string_view dimensions = call.schema.operands[i].dimensions;
    const bool any = dimensions == "*" || dimensions == hal::any_dimensions;
    std::string axes = any ? "..." : "";
    for (const char symbol : any ? "" : dimensions) {
      axes.append(axes.empty() ? "" : ", ").push_back(symbol);
    }
    if (call.operands[i] != nullptr) operands.push_back(concat(call.name_of(i), " [", axes, "]"));
  }
  return listed(operands);
}

// `parts` say what is wrong with the operand as it reached the schema, which is of no use to a
// program that gave another shape.
template <typename... Parts>
[[noreturn]] void refuse_shape(const Call& call, std::size_t operand, const Parts&... parts) {
  refuse_call(call,
              is_fitted(call) ? concat("the shape of ", call.name_of(operand), " does not fit")
                              : concat(parts...),
              "; it takes ", layout_of(call));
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
    if (schema.dimensions == hal::any_dimensions) return;
    if (schema.dimensions == "*") {
      if (!any_) any_ = operand;
      if (shape != call_.operands[*any_]->shape) {
        refuse_shape(call_, operand, call_.name_of(operand), " must have the shape of ",
                     call_.name_of(*any_));
      }
      return;
    }
    if (shape.size() != schema.dimensions.size()) {
      refuse_shape(call_, operand, call_.name_of(operand), " must have ", schema.dimensions.size(),
                   " dimensions");
    }
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const char symbol = schema.dimensions[axis];
      if (symbol >= '0' && symbol <= '9' && shape[axis] != symbol - '0') {
        refuse_shape(call_, operand, "dimension ", axis, " of ", call_.name_of(operand),
                     " must be ", symbol - '0');
      }
      if (symbol < 'A' || symbol > 'Z') continue;
      auto& first = letters_[static_cast<std::size_t>(symbol - 'A')];
      if (!first) first = {operand, axis};
      if (shape[axis] != call_.operands[first->first]->shape[first->second]) {
        refuse_shape(call_, blamed(operand, first->first), "dimension ", axis, " of ",
                     call_.name_of(operand), " must equal dimension ", first->second, " of ",
                     call_.name_of(first->first));
      }
    }
  }

 private:
  // Of two operands that disagree, the later, unless it is a result that Tenon has made.
  std::size_t blamed(std::size_t later, std::size_t earlier) const {
    if (!is_fitted(call_) || later >= call_.wording->operands.size()) return later;
    return call_.wording->operands.begin()[later].tensor ? later : earlier;
  }

  const Call& call_;
  std::optional<std::size_t> any_;
  std::array<std::optional<std::pair<std::size_t, std::size_t>>, 26> letters_;
};

void validate_operand(const Call& call, std::size_t operand) {
  const hal::OperandSchema& schema = call.schema.operands[operand];
  const TensorState& tensor = *call.operands[operand];
  const std::string_view name = call.name_of(operand);
  if (tensor.storage->pinned) {
    refuse_call(call, name, " is pinned host memory; tenon::clone copies it to the device");
  }
  if (!hal::contains(schema.dtypes, static_cast<tenon_dtype>(tensor.dtype))) {
    refuse_call(call, name,
                schema.dtypes == hal::dtypes::any ? " cannot have a packed dtype"
                                                  : " must be " + names_of(schema.dtypes));
  }
  if (schema.access != hal::Access::read && tensor.repeats()) {
    refuse_call(call, name, " is written, so it cannot be a broadcast view, whose elements repeat");
  }
}

}  // namespace

StandIn::StandIn(DType dtype, const Shape& shape, const Shape& strides, std::uint64_t offset)
    : state{{1}, dtype, &no_storage(), offset, product(shape), {0}, shape, strides} {}

std::string_view Call::name() const {
  return wording != nullptr ? wording->call : shown_name(schema, attributes);
}

std::string_view Call::name_of(std::size_t operand) const {
  return is_fitted(*this) && operand < wording->operands.size()
             ? wording->operands.begin()[operand].name
             : schema.operands[operand].name;
}

void Call::refuse(std::string_view problem) const {
  std::string given;
  for (std::size_t i = 0; i < (is_fitted(*this) ? wording->operands.size() : operands.size());
       ++i) {
    const TensorState* const tensor =
        is_fitted(*this) ? Access::pointer(wording->operands.begin()[i].tensor) : operands[i];
    if (tensor == nullptr) continue;
    if (tensor->dtype == DType{}) refuse_missing(*tensor);
    given += concat(given.empty() ? "" : ", ",
                    is_fitted(*this) ? wording->operands.begin()[i].name : name_of(i), " ",
                    describe(*tensor));
  }
  detail::refuse(name(), ": ", problem, " (given ", given, ")");
}

CheckSite check_site(const Call& call) {
  if (call.wording != nullptr && call.wording->check != nullptr) return *call.wording->check;
  const LaunchFrame frame(call.operands, call.scalars, nullptr);
  const hal::ValidData valid = call.schema.valid_data(
      {{frame.launch.operands, call.operands.size()}, call.attributes}, call.scalars);
  CheckSite site{.call = call.name(),
                 .valid_data = valid.text,
                 .limits = valid.limits,
                 .first_row = call.wording != nullptr ? call.wording->first_row : 0};
  site.note_span();
  return site;
}

void validate(const Call& call) {
  const hal::Schema& schema = call.schema;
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
      validate_operand(call, i);
      bindings.bind(i);
    } else if (!schema.operands[i].optional) {
      refuse_call(call, call.name_of(i), " is missing");
    }
  }
  if (schema.rule == nullptr) return;
  const LaunchFrame frame(call.operands, call.scalars, nullptr);
  const char* const broken =
      schema.rule({{frame.launch.operands, call.operands.size()}, call.attributes});
  if (broken != nullptr) refuse_call(call, broken, "; it takes ", layout_of(call));
}

}  // namespace tenon::detail
