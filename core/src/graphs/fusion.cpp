#include "graphs/fusion.hpp"

#include <algorithm>
#include <unordered_map>

#include "operators/ops/lowered.hpp"
#include "operators/tensor/lifetime.hpp"
#include "tenon/hal/dtype.hpp"
#include "tenon/hal/operators/data.hpp"

namespace tenon::detail {
namespace {

namespace map = hal::operators::map;

// A call of `map`.
struct Elementwise {
  map::Program program;
  std::vector<Tensor> operands;
  std::vector<tenon_scalar> scalars;

  // `bases` are the operands of the step's recipe, which has no temporaries.
  static Elementwise of(const lowering::Step& step, std::span<const Tensor> bases,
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
};

std::vector<lowering::View> views_for(std::span<const Tensor> tensors) {
  std::vector<lowering::View> views;
  for (const Tensor& each : tensors) views.push_back(view_for(views.size(), Access::pointer(each)));
  return views;
}

// The command as one map, if it is one, or a cast, or is lowered to one.
std::optional<Elementwise> as_map(const Recorded& command) {
  if (command.kind != Recorded::Kind::launch || command.check) return std::nullopt;
  const hal::Schema& schema = *command.kernel->schema;
  std::vector<Tensor> operands;
  for (const auto& operand : std::span(command.operands).first(schema.operands.size())) {
    operands.push_back(operand.tensor);
  }
  if (&schema == &map::schema) {
    return Elementwise{map::Program(command.kernel->attributes), operands, command.scalars};
  }
  std::vector<lowering::View> views = views_for(operands);
  auto recipe = lowering::lower(schema, views, command.kernel->attributes);
  if (command.kernel->copies && std::ranges::all_of(views, [](const lowering::View& view) {
        return hal::contains(hal::dtypes::reals, view.dtype);
      })) {
    recipe.emplace(views, lowering::Extents{}).assign(views[1], views[0]);
  }
  if (!recipe || recipe->steps.size() != 1 || recipe->steps[0].schema != &map::schema) {
    return std::nullopt;
  }
  return Elementwise::of(recipe->steps[0], operands, command.scalars);
}

// Calls of one shape, in which no element depends on another's place.
class Group {
 public:
  // Whether the call could join. If not, the group is of no more use.
  bool add(const Elementwise& call) {
    const Shape& shape = call.operands[map::max_inputs].shape();
    if (!tensors_.empty() && shape != tensors_.front().shape()) return false;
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
    return !writes_across_views();
  }

  // One map that writes what `is_needed`; nothing if one cannot hold it all.
  template <typename Needed>
  std::optional<Elementwise> merged(const Needed& is_needed) const {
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
    return Elementwise::of(recipe.steps[0], tensors_, {});
  }

 private:
  std::size_t place_of(const Tensor& tensor) {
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

  std::vector<Tensor> tensors_;          // each a different view
  std::vector<lowering::Expr> written_;  // for each, its new value, if it has one
};

class Fuser {
 public:
  Fuser(DeviceState& device, std::uint32_t capture, std::vector<Recorded>& commands)
      : device_(device), commands_(commands) {
    std::unordered_map<const Storage*, std::uint32_t> views;
    for (std::size_t index = 0; index < commands.size(); ++index) {
      for (const Recorded::Operand& operand : commands[index].operands) {
        if (!operand.tensor) continue;
        const Storage* const storage = state_of(operand.tensor).storage;
        ++views[storage];
        last_use_[storage] = index;
      }
    }
    // NOLINTNEXTLINE(*-pointer-iteration-order): each entry is settled on its own
    for (const auto& [storage, count] : views) {
      if (storage->capture != capture || !is_unbound(*storage) || storage->references > count) {
        last_use_[storage] = commands.size();
      }
    }
    for (const Recorded& command : commands) maps_.push_back(as_map(command));
  }

  // The longest run from `next` on as one command, or else that command. Moves `next` past it.
  Recorded take(std::size_t& next) {
    const std::vector<Group> groups = groups_from(next);
    for (std::size_t count = groups.size(); count > 1; --count) {
      const auto call = groups[count - 1].merged(
          [&](const Storage& storage) { return last_use_.at(&storage) >= next + count; });
      if (auto command =
              call ? launch_of(*call, std::span(commands_).subspan(next, count)) : std::nullopt) {
        next += count;
        return std::move(*command);
      }
    }
    return std::move(commands_[next++]);
  }

 private:
  // Of the first command, the first two, and so on.
  std::vector<Group> groups_from(std::size_t first) const {
    // Constants that are alike merge, so somewhat more than a program holds may still fit.
    constexpr std::size_t most_nodes = 2 * map::max_nodes;
    std::vector<Group> groups;
    Group group;
    std::size_t nodes = 0;
    for (const auto& call : std::span(maps_).subspan(first)) {
      if (!call) break;
      nodes += std::max<std::size_t>(call->program.size, 1);
      if (nodes > most_nodes || !group.add(*call)) break;
      groups.push_back(group);
    }
    return groups;
  }

  std::optional<Recorded> launch_of(const Elementwise& call,
                                    std::span<const Recorded> parts) const {
    Recorded command{.kind = Recorded::Kind::launch, .scalars = call.scalars};
    for (const Recorded& part : parts)
      command.name += (command.name.empty() ? "" : "+") + part.name;
    std::vector<const TensorState*> states;
    for (const Tensor& operand : call.operands) {
      const bool is_input = states.size() < map::max_inputs;
      command.operands.emplace_back(states.emplace_back(Access::pointer(operand)), is_input,
                                    !is_input);
    }
    const auto attributes = call.program.attributes();
    const Wording wording{.call = command.name};
    const Plan plan =
        Planner{device_}.plan({map::schema, states, attributes, call.scalars, &wording});
    if (plan.route != Plan::Route::native || plan.workspace_bytes != 0) return std::nullopt;
    command.kernel = plan.kernel;
    return command;
  }

  DeviceState& device_;
  std::vector<Recorded>& commands_;
  std::vector<std::optional<Elementwise>> maps_;
  // The last command that uses it, or past all of them unless it is a temporary.
  std::unordered_map<const Storage*, std::size_t> last_use_;
};

}  // namespace

std::vector<Recorded> fuse(DeviceState& device, std::uint32_t capture,
                           std::vector<Recorded> commands) {
  Fuser fuser(device, capture, commands);
  std::vector<Recorded> fused;
  for (std::size_t next = 0; next < commands.size();) fused.push_back(fuser.take(next));
  return fused;
}

}  // namespace tenon::detail
