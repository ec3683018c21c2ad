#include "tool/forms.hpp"

#include <algorithm>
#include <map>

namespace tenon::conform {
namespace {

// The extents that the schema's letters, and "*", have taken so far.
class Extents {
 public:
  bool fit(std::string_view dimensions, const Shape& shape) {
    if (dimensions == hal::any_dimensions) return true;
    if (dimensions == "*") return bind('*', shape);
    if (dimensions.size() != shape.size()) return false;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const char symbol = dimensions[axis];
      if (symbol >= '0' && symbol <= '9' && shape[axis] != symbol - '0') return false;
      if (symbol >= 'A' && !bind(symbol, {shape[axis]})) return false;
    }
    return true;
  }

 private:
  bool bind(char symbol, const Shape& shape) {
    return taken_.try_emplace(symbol, shape).first->second == shape;
  }

  std::map<char, Shape> taken_;
};

// Looks only at the operands and attributes that `schema` has.
std::string fault_under(const hal::Schema& schema, const Call& call) {
  for (std::size_t i = 0; i < schema.attributes.size(); ++i) {
    const hal::AttributeSchema& attribute = schema.attributes[i];
    if (call.attributes[i] < attribute.least || call.attributes[i] > attribute.most) {
      return std::string(attribute.name) + " is out of range";
    }
  }
  Extents extents;
  std::vector<tenon_tensor> tensors(schema.operands.size());
  std::vector<const tenon_tensor*> present(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Array& array = call.operands[i];
    const hal::OperandSchema& operand = schema.operands[i];
    const std::string name(operand.name);
    if (!array.present() && operand.optional) continue;
    if (!array.present()) return name + " is missing";
    if (!hal::contains(operand.dtypes, array.dtype())) return name + " cannot have that dtype";
    if (array.shape().size() > hal::max_rank) return name + " has too high a rank";
    if (!extents.fit(operand.dimensions, array.shape())) return name + " has the wrong shape";
    tensors[i] = {.size = sizeof(tenon_tensor),
                  .dtype = array.dtype(),
                  .rank = static_cast<std::uint32_t>(array.shape().size()),
                  .shape = array.shape().data()};
    present[i] = &tensors[i];
  }
  const char* broken = schema.rule != nullptr ? schema.rule({present, call.attributes}) : nullptr;
  return broken != nullptr ? broken : "";
}

bool earlier_expresses(const Call& call) {
  const hal::Schema* earlier = call.schema->earlier;
  if (earlier == nullptr) return false;
  for (std::size_t i = earlier->operands.size(); i < call.operands.size(); ++i) {
    if (call.operands[i].present()) return false;
  }
  for (std::size_t i = earlier->attributes.size(); i < call.attributes.size(); ++i) {
    if (call.attributes[i] != call.schema->attributes[i].least) return false;
  }
  return fault_under(*earlier, call).empty();
}

// These two return whether they changed anything.

bool make_contiguous(Call& call, Arrangement& arrangement) {
  bool changed = std::exchange(arrangement, {}).placement != Placement::contiguous;
  for (Array& operand : call.operands) changed |= std::exchange(operand.layout, {}).has_value();
  return changed;
}

bool widen(Call& call) {
  bool changed = false;
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    Array& operand = call.operands[i];
    if (storage_error(operand.dtype()) == 0) continue;
    if (call.schema->operands[i].dtypes == hal::dtypes::any) continue;
    operand = Array(TENON_F32, operand.shape(), operand.values());
    changed = true;
  }
  return changed;
}

}  // namespace

std::string fault_in(const Call& call) { return fault_under(*call.schema, call); }

bool writes_anything(const Call& call) {
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    if (call.writes(i) && call.operands[i].size() > 0) return true;
  }
  return false;
}

Call lowest_version(Call call) {
  while (earlier_expresses(call)) {
    call.schema = call.schema->earlier;
    call.operands.resize(call.schema->operands.size());
    call.attributes.resize(call.schema->attributes.size());
    call.scalars.resize(call.schema->scalars.size());
  }
  return call;
}

bool Offer::make(Device& device) {
  do {
    launch = std::make_unique<Launch>(device, call, arrangement);
    if (launch->declined().empty()) return true;
    // Shapes that `workspace_size` declines are not offered again.
  } while (launch->kernel().handle == nullptr &&
           (make_contiguous(call, arrangement) || widen(call)));
  return false;
}

}  // namespace tenon::conform
