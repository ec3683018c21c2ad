// Running expressions. The device keeps the plan for each form of expression that it has met.
#include <boost/container/flat_map.hpp>
#include <boost/container/small_vector.hpp>

#include "operators/expressions/expression.hpp"
#include "operators/ops/lowered.hpp"
#include "operators/ops/operands.hpp"

namespace tenon {
namespace detail {
namespace {

using lowering::View;
template <typename T>
using Few = boost::container::small_vector<T, 16>;

// As a TENON_BAD_* code: bad data that is no index, label or length.
constexpr std::int32_t other_bad_data = -1;

void require_usable(std::string_view call, const DeviceState& device, std::string_view name,
                    const TensorState& tensor) {
  const bool is_here = tensor.storage->device == &device;
  if (is_here && !tensor.storage->pinned && is_among(hal::dtypes::reals, tensor.dtype)) return;
  const std::string start = concat(call, ": ", name, ", ", describe(tensor), ", ");
  if (!is_here) {
    const Driver& other = tensor.storage->device->driver;
    other.require_usable();
    refuse(start, "is on ", other.name, ", and the stream on ", device.driver.name,
           "; tenon::clone copies it over");
  }
  refuse(start, tensor.storage->pinned
                    ? "is pinned host memory; tenon::clone copies it to the device"
                    : "must be bool, a float from f16 to f64, or an integer other than u64");
}

// The assignments' nodes, each after its sources, with their tensors and numbers.
struct Form {
  struct Node {
    const ExprState* state;
    std::array<std::size_t, 3> sources{};  // or the place of its tensor or its number
  };

  Form(std::string_view name, const DeviceState& on, std::span<const ops::Assignment> assignments)
      : call(name), device(on) {
    for (const ops::Assignment& each : assignments) {
      results.push_back(add(each.value));
      key = mix(key, results.back());
    }
    for (const ops::Assignment& each : assignments) add_operand("out", state_of(each.out));
  }

  std::size_t add(const Expr& value) {
    const ExprState& state = state_of(value);
    const bool is_shared = Access::pointer(value).use_count() > 1 && state.depth > 0;
    if (is_shared) {
      if (const auto known = shared.find(&state); known != shared.end()) return known->second;
    }
    Node node{&state};
    if (state.op == Op::end) {
      const TensorState& tensor = state_of(state.tensor);
      node.sources[0] =
          static_cast<std::size_t>(std::ranges::find(operands, &tensor) - operands.begin());
      if (node.sources[0] == operands.size()) add_operand("an operand", tensor);
    } else if (state.op == Op::scalar) {
      node.sources[0] = numbers.size();
      numbers.push_back(state.value);
    } else if (state.op == Op::index) {
      key = mix(key, static_cast<std::uint64_t>(state.value.integer));
    }
    for (std::size_t i = 0; i < state.sources.size() && Access::pointer(state.sources[i]); ++i) {
      node.sources[i] = add(state.sources[i]);
    }
    if (!state.requirement.empty()) requirements.push_back(state.requirement);
    key = mix(key, static_cast<std::uint64_t>(hal::operators::map::Node{
                       state.op, state.type, static_cast<std::uint32_t>(state.result.dtype)}
                                                  .encoded()));
    for (const std::size_t source : node.sources) key = mix(key, source);
    if (is_shared) shared.emplace(&state, nodes.size());
    nodes.push_back(node);
    return nodes.size() - 1;
  }

  void add_operand(std::string_view name, const TensorState& tensor) {
    require_usable(call, device, name, tensor);
    key = mix(key, tensor.hash());
    operands.push_back(&tensor);
  }

  Operands tensors() const { return {operands.data(), operands.size()}; }

  std::string_view call;
  const DeviceState& device;
  Few<Node> nodes;
  Few<std::size_t> results;
  Few<const TensorState*> operands;  // the outputs come last
  Few<tenon_scalar> numbers;
  Few<std::string_view> requirements;
  std::uint64_t key = 0;  // of all that the plan depends on, which is not the numbers' values
  boost::container::small_flat_map<const ExprState*, std::size_t, 16> shared;
};

// The calls that compute a form.
class Translation {
 public:
  explicit Translation(const Form& form)
      : form_(form), recipe_(views_of(form), {}), shape_(recipe_.operands.back().shape) {
    for (const Form::Node& node : form.nodes) terms_.push_back(term_of(node));
    std::vector<lowering::Assignment> assignments;
    std::size_t place = form.operands.size() - form.results.size();
    for (const std::size_t result : form.results) {
      const View& out = recipe_.operands[place++];
      assignments.push_back({out, read(result, out.dtype)});
    }
    recipe_.assign(assignments);
  }

  const lowering::Recipe& recipe() const { return recipe_; }

 private:
  static std::vector<View> views_of(const Form& form) {
    std::vector<View> views;
    for (const TensorState* tensor : form.operands) views.push_back(view_for(views.size(), tensor));
    return views;
  }

  // A number becomes a scalar of the type that reads it.
  lowering::Expr read(std::size_t place, tenon_dtype reader) const {
    const auto& [state, sources] = form_.nodes[place];
    if (state->op != Op::scalar) return terms_[place];
    const tenon_dtype type = lowering::work_type(reader);
    const bool wants_real = is_floating(static_cast<DType>(type));
    const std::size_t number = sources[0];
    if (is_floating(state->result.dtype)) {
      return lowering::scalar(wants_real ? type : TENON_F64, lowering::passed(number));
    }
    if (!wants_real) return lowering::scalar(type, lowering::passed(number));
    return lowering::scalar(type, [number](lowering::Scalars all) {
      return real(static_cast<double>(all[number].integer));
    });
  }

  lowering::Expr term_of(const Form::Node& node) {
    const ExprState& state = *node.state;
    if (state.op == Op::end) return recipe_.operands[node.sources[0]];
    if (state.op == Op::scalar) return {};
    if (state.op == Op::index) {
      const std::int64_t axis = state.value.integer;
      const std::int64_t rank = std::ssize(shape_);
      if (axis < -rank || axis >= rank) {
        refuse(form_.call, ": expr::index names axis ", axis, ", and the result has shape ",
               Shape(std::span(shape_)), "; an `out` can give it more axes");
      }
      return lowering::index(static_cast<int>(axis < 0 ? axis + rank : axis));
    }
    if (!state.requirement.empty()) return checked_term(node);
    std::array<lowering::Expr, 3> sources;
    for (int i = 0; i < hal::operators::map::facts_of(state.op).sources; ++i) {
      const bool is_condition = state.op == Op::select && i == 0;
      sources[i] = read(node.sources[i], is_condition ? TENON_BOOL : state.type);
    }
    return lowering::apply(state.op, sources[0], sources[1], sources[2], state.type);
  }

  // Each value is taken from a table that holds only itself, by an index that is 1 where it is bad.
  lowering::Expr checked_term(const Form::Node& node) {
    const auto dtype = static_cast<tenon_dtype>(node.state->result.dtype);
    const View values = recipe_.temporary(dtype, shape_);
    const View places = recipe_.temporary(TENON_I32, shape_);
    const View taken = recipe_.temporary(dtype, shape_);
    recipe_.assign({{values, terms_[node.sources[0]]}, {places, ~terms_[node.sources[1]]}});
    const std::int64_t rows = shape_.empty() || shape_[0] == 0 ? 1 : shape_[0];
    const lowering::Extents apart{rows, values.count() / rows, 1};
    recipe_.call(schemas::take::schema, {values.view(apart), places.view(apart), taken.view(apart)},
                 {2}, {}, other_bad_data);
    return taken;
  }

  const Form& form_;
  lowering::Recipe recipe_;
  lowering::Extents shape_;
  std::vector<lowering::Expr> terms_;
};

void check_outputs(std::string_view call, std::span<const ops::Assignment> assignments) {
  for (std::size_t i = 0; i < assignments.size(); ++i) {
    const auto& [out, value] = assignments[i];
    require(call, {{"out", out}});
    const TensorState& written = state_of(out);
    const auto expect = [&, &tensor = out](bool holds, const auto&... problem) {
      if (!holds) refuse_operands(call, concat(problem...), {{"out", tensor}});
    };
    Shape common = written.shape;
    expect(broadcast(common, value.shape()) && common == written.shape, "the result has shape ",
           value.shape(), ", which does not broadcast to out");
    require_storable(call, value.dtype(), out);
    expect(!written.repeats(),
           "out is written, so it cannot be a broadcast view, whose elements repeat");
    for (const ops::Assignment& earlier : assignments.first(i)) {
      const TensorState& other = state_of(earlier.out);
      expect(other.shape == written.shape, "each out must have the first one's shape, ",
             other.shape);
      const bool are_dense = out.is_contiguous() && earlier.out.is_contiguous();
      expect(!spans_meet(written, other) ||
                 (span_of(written).place != span_of(other).place && !are_dense),
             "two outputs cannot overlap");
    }
  }
}

void run_assignments(std::string_view call, const Stream& stream,
                     std::span<const ops::Assignment> assignments) {
  DeviceState& device = *owner_of(stream).device;
  device.driver.require_usable();
  const Form form(call, device, assignments);
  KernelCache& cache = device.attached<KernelCache>();
  Plan plan = cache.find_plan(form.key);
  if (!plan.lowered) {
    const auto lowered = std::make_shared<Lowered>(Planner{device}, call,
                                                   Translation(form).recipe(), form.tensors());
    plan = {.route = Plan::Route::lowered, .lowered = lowered, .steps = lowered->step_count()};
    cache.add_plan(form.key, plan);
  }
  std::optional<CheckSite> site;
  if (!form.requirements.empty()) {
    site = CheckSite{.call = call};
    site->note_span();
  }
  plan.lowered->run(stream, call, form.tensors(), {form.numbers.data(), form.numbers.size()},
                    site ? &*site : nullptr, {form.requirements.data(), form.requirements.size()});
}

}  // namespace

void require_reals(std::string_view call, const Stream& stream,
                   std::initializer_list<NamedOperand> operands) {
  for (const auto& [name, tensor] : operands) {
    if (tensor) require_usable(call, *owner_of(stream).device, name, state_of(tensor));
  }
}

void require_storable(std::string_view call, DType result, const Tensor& out) {
  if (out && category_of(out.dtype()) < category_of(result)) {
    refuse_operands(call,
                    concat("the result is ", result, ", which out cannot hold without a cast"),
                    {{"out", out}});
  }
}

Tensor evaluate(std::string_view call, const Stream& stream, const Expr& value, const Tensor& out) {
  ops::Assignment assignment{out ? out : empty(stream, value.shape(), value.dtype()), value};
  if (out) check_outputs(call, {&assignment, 1});
  run_assignments(call, stream, {&assignment, 1});
  return std::move(assignment.out);
}

void evaluate(std::string_view call, const Stream& stream,
              std::span<const ops::Assignment> assignments) {
  check_outputs(call, assignments);
  if (!assignments.empty()) run_assignments(call, stream, assignments);
}

}  // namespace detail

Tensor ops::map(const Stream& stream, const Expr& value, const Tensor& out) {
  return detail::evaluate("map", stream, value, out);
}

void ops::map(const Stream& stream, const std::vector<Assignment>& assignments) {
  detail::evaluate("map", stream, assignments);
}

}  // namespace tenon
