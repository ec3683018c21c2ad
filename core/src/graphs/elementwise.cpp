#include "graphs/elementwise.hpp"

#include <algorithm>

#include "operators/ops/lowered.hpp"
#include "tenon/hal/dtype.hpp"
#include "tenon/hal/operators/data.hpp"

namespace tenon::detail {
namespace {

namespace map = hal::operators::map;

// `bases` are the operands of the step's recipe, which has no temporaries.
Elementwise call_of(const lowering::Step& step, std::span<const Tensor> bases,
                    std::span<const tenon_scalar> scalars) {
  Elementwise call{map::Program(step.attributes)};
  for (const lowering::View& view : step.operands) {
    if (!call.operands.emplace_back(view ? bases[view.base] : Tensor{})) continue;
    const TensorState& base = state_of(bases[view.base]);
    call.operands.back() = make_view(base, static_cast<DType>(view.dtype),
                                     Shape(std::span(view.shape)), Shape(std::span(view.strides)),
                                     base.offset + view.offset * hal::element_size(view.dtype));
  }
  for (const lowering::ScalarRule& rule : step.scalars) call.scalars.push_back(rule(scalars));
  return call;
}

std::vector<lowering::View> views_for(std::span<const Tensor> tensors) {
  std::vector<lowering::View> views;
  for (const Tensor& each : tensors) views.push_back(view_for(views.size(), Access::pointer(each)));
  return views;
}

std::optional<Elementwise> as_assignment(const Tensor& source, const Tensor& target) {
  const std::array operands{source, target};
  const std::vector<lowering::View> views = views_for(operands);
  for (const lowering::View& view : views) {
    if (!hal::contains(hal::dtypes::reals, view.dtype)) return std::nullopt;
  }
  lowering::Recipe recipe(views, {});
  recipe.assign(views[1], views[0]);
  return call_of(recipe.steps[0], operands, {});
}

class Merger {
 public:
  explicit Merger(const Shape& shape) : shape_(shape) {}

  // Whether the call could join.
  bool add(const Elementwise& call) {
    if (call.shape() != shape_ && !can_reshape(call)) return false;
    std::vector<lowering::Expr> inputs(map::max_inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!call.operands[i]) continue;
      const std::size_t place = place_of(call.operands[i]);
      inputs[i] = written_[place] ? written_[place] : view_for(place, &state_of(tensors_[place]));
    }
    const auto results = lowering::results_of(call.program, inputs, [&](std::size_t scalar) {
      return lowering::fixed(call.scalars[scalar]);
    });
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (!results[i]) continue;
      // Later calls see the value as memory would have held it.
      const Tensor& out = call.operands[map::max_inputs + i];
      const auto dtype = static_cast<tenon_dtype>(out.dtype());
      const std::size_t place = place_of(out);
      written_[place] = results[i].dtype() == dtype ? results[i] : cast(results[i], dtype);
    }
    return true;
  }

  std::optional<Elementwise> result(const std::function<bool(const Storage&)>& is_needed) const {
    if (writes_across_views()) return std::nullopt;
    lowering::Recipe recipe(views_for(tensors_), {});
    std::vector<lowering::Assignment> assignments;
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      if (written_[i] && is_needed(*state_of(tensors_[i]).storage)) {
        assignments.push_back({recipe.operands[i], written_[i]});
      }
    }
    if (assignments.empty() || assignments.size() > map::max_outputs) return std::nullopt;
    recipe.assign(assignments);
    if (recipe.steps.size() != 1) return std::nullopt;
    return call_of(recipe.steps[0], tensors_, {});
  }

 private:
  bool can_reshape(const Elementwise& call) const {
    const auto nodes = std::span(call.program.nodes).first(call.program.size);
    return product(call.shape()) == product(shape_) &&
           std::ranges::count(nodes, map::Op::index, &map::Node::op) == 0 &&
           std::ranges::all_of(call.operands,
                               [&](const Tensor& each) { return !each || try_view(each, shape_); });
  }

  std::size_t place_of(const Tensor& operand) {
    const Tensor tensor = try_view(operand, shape_);
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      if (is_same_view(state_of(tensors_[i]), state_of(tensor))) return i;
    }
    tensors_.push_back(tensor);
    written_.emplace_back();
    return tensors_.size() - 1;
  }

  bool writes_across_views() const {
    for (std::size_t w = 0; w < tensors_.size(); ++w) {
      for (std::size_t i = 0; written_[w] && i < tensors_.size(); ++i) {
        if (i != w && spans_meet(state_of(tensors_[w]), state_of(tensors_[i]))) return true;
      }
    }
    return false;
  }

  Shape shape_;
  std::vector<Tensor> tensors_;          // each a different view
  std::vector<lowering::Expr> written_;  // for each, its new value, if it has one
};

}  // namespace

std::optional<Elementwise> as_map(const Recorded& command) {
  if (command.kind == Recorded::Kind::host_step || command.check) return std::nullopt;
  std::vector<Tensor> operands;
  for (const Recorded::Operand& operand : command.operands) {
    // Adopted memory may lie under two storages.
    const TensorState* const tensor = Access::pointer(operand.tensor);
    if (tensor != nullptr &&
        (tensor->storage->pinned || tensor->storage->adopted || tensor->count == 0)) {
      return std::nullopt;
    }
    operands.push_back(operand.tensor);
  }
  if (command.kind == Recorded::Kind::copy) {
    if (operands[0].dtype() != operands[1].dtype()) return std::nullopt;
    return as_assignment(operands[0].view(operands[1].shape()), operands[1]);
  }
  if (command.kernel->copies) return as_assignment(operands[0], operands[1]);
  const hal::Schema& schema = *command.kernel->schema;
  operands.resize(schema.operands.size());
  if (&schema == &map::schema) {
    return Elementwise{map::Program(command.kernel->attributes), operands, command.scalars};
  }
  const auto recipe = lowering::lower(schema, views_for(operands), command.kernel->attributes);
  if (!recipe || recipe->steps.size() != 1 || recipe->steps[0].schema != &map::schema) {
    return std::nullopt;
  }
  return call_of(recipe->steps[0], operands, command.scalars);
}

std::optional<Elementwise> merged(std::span<const Elementwise* const> calls, const Shape& shape,
                                  const std::function<bool(const Storage&)>& is_needed) {
  Merger merger(shape);
  for (const Elementwise* call : calls) {
    if (!merger.add(*call)) return std::nullopt;
  }
  return merger.result(is_needed);
}

}  // namespace tenon::detail
