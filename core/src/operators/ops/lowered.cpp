#include "operators/ops/lowered.hpp"

#include <algorithm>
#include <deque>
#include <set>
#include <utility>

#include "operators/commands/description.hpp"
#include "runtime/submit/capture.hpp"
#include "tenon/hal/dtype.hpp"
#include "tenon/hal/operators/data.hpp"

namespace tenon::detail {
namespace {

// Only a write of a whole allocation takes its taint away. So a result that the recipe writes in
// parts is first filled. Gives the number of those steps.
std::size_t renew_results(const hal::Schema& schema, lowering::Recipe& recipe) {
  const std::size_t before = recipe.steps.size();
  for (const lowering::View& result : recipe.operands) {
    if (!result || schema.operands[result.base].access != hal::Access::write) continue;
    const auto writes_whole = [&](const lowering::Step& step) {
      for (std::size_t i = 0; i < step.operands.size(); ++i) {
        if (step.operands[i].base == result.base && step.operands[i].count() == result.count() &&
            step.schema->operands[i].access == hal::Access::write) {
          return true;
        }
      }
      return false;
    };
    if (std::ranges::none_of(recipe.steps, writes_whole)) {
      recipe.call(hal::operators::fill::schema, {result});
    }
  }
  std::ranges::rotate(recipe.steps, recipe.steps.begin() + static_cast<std::ptrdiff_t>(before));
  return recipe.steps.size() - before;
}

bool has_storage_to_itself(Operands operands, std::size_t operand) {
  const TensorState& tensor = *operands[operand];
  return use_of(tensor, false, true).whole &&
         std::ranges::count_if(operands, [&](const TensorState* other) {
           return other != nullptr && other->storage == tensor.storage;
         }) == 1;
}

}  // namespace

lowering::View view_for(std::size_t operand, const TensorState* tensor) {
  if (tensor == nullptr) return {};
  return {static_cast<int>(operand),
          static_cast<tenon_dtype>(tensor->dtype),
          {tensor->shape.begin(), tensor->shape.end()},
          {tensor->strides.begin(), tensor->strides.end()}};
}

Lowered::Lowered(const Planner& planner, std::string_view name, const lowering::Recipe& recipe,
                 Operands operands, bool stop_at_fallback, std::size_t renewals) {
  for (const lowering::View& each : recipe.temporaries) {
    temporaries_.emplace_back(static_cast<DType>(each.dtype), Shape(std::span(each.shape)));
  }
  const Wording wording{.call = name};
  for (const lowering::Step& given : recipe.steps) {
    Step step{given.schema,     {},
              given.attributes, given.scalars,
              given.bad_data,   std::cmp_less(&given - recipe.steps.data(), renewals)};
    std::deque<StandIn> stand_ins;
    std::vector<const TensorState*> states(given.operands.size());
    for (std::size_t i = 0; i < states.size(); ++i) {
      const lowering::View& view = given.operands[i];
      if (!view) continue;
      const auto base = static_cast<std::size_t>(view.base);
      const bool is_given = base < operands.size();
      const Operand& operand = step.operands.emplace_back(Operand{
          i, base,
          view == (is_given ? recipe.operands[base] : recipe.temporaries[base - operands.size()]),
          static_cast<DType>(view.dtype), Shape(std::span(view.shape)),
          Shape(std::span(view.strides)),
          static_cast<std::uint64_t>(view.offset * hal::element_size(view.dtype))});
      const std::uint64_t offset = operand.offset + (is_given ? operands[base]->offset : 0);
      states[i] =
          &stand_ins.emplace_back(operand.dtype, operand.shape, operand.strides, offset).state;
    }
    const Call call{*step.schema, states, step.attributes, {}, &wording};
    validate(call);
    step.plan = planner.plan(call);
    if (step.plan.route != Plan::Route::nothing) steps_.push_back(std::move(step));
    if (stop_at_fallback && fallback() != nullptr) return;
  }
  std::set<std::size_t> seen;
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
    for (Operand& operand : step->operands) {
      operand.last_use = operand.base >= operands.size() && seen.insert(operand.base).second;
    }
  }
}

const Plan* Lowered::fallback() const {
  return !steps_.empty() && steps_.back().plan.route == Plan::Route::fallback ? &steps_.back().plan
                                                                              : nullptr;
}

std::size_t Lowered::step_count() const {
  std::size_t count = steps_.size();
  for (const Step& step : steps_) count += step.plan.steps;
  return count;
}

void Lowered::run(const Stream& stream, std::string_view name, Operands operands,
                  std::span<const tenon_scalar> scalars, const CheckSite* check,
                  std::span<const std::string_view> requirements) const {
  std::vector<Tensor> temporaries(temporaries_.size());
  const auto base_of = [&](const Operand& operand) -> const TensorState& {
    if (operand.base < operands.size()) return *operands[operand.base];
    const std::size_t i = operand.base - operands.size();
    if (!temporaries[i])
      temporaries[i] = empty(stream, temporaries_[i].second, temporaries_[i].first);
    return state_of(temporaries[i]);
  };
  for (const Step& step : steps_) {
    if (step.renews && !has_storage_to_itself(operands, step.operands[0].base)) continue;
    Tensor views[hal::max_operands];
    const TensorState* states[hal::max_operands]{};
    for (const Operand& operand : step.operands) {
      const TensorState& base = base_of(operand);
      if (!operand.whole) {
        views[operand.place] = make_view(base, operand.dtype, operand.shape, operand.strides,
                                         base.offset + operand.offset);
      }
      states[operand.place] = operand.whole ? &base : Access::pointer(views[operand.place]);
    }
    tenon_scalar values[hal::max_scalars];
    for (std::size_t i = 0; i < step.scalars.size(); ++i) values[i] = step.scalars[i](scalars);
    std::optional<CheckSite> site;
    if (step.bad_data != 0 && check != nullptr) {
      site = *check;
      if (site->code == 0) site->code = step.bad_data;
      if (!requirements.empty()) {
        site->valid_data = requirements.front();
        requirements = requirements.subspan(1);
      }
    }
    const Wording wording{.call = name, .check = site ? &*site : nullptr};
    detail::run(stream,
                {*step.schema,
                 {states, step.schema->operands.size()},
                 step.attributes,
                 {values, step.scalars.size()},
                 &wording},
                step.plan);
    for (const Operand& operand : step.operands) {
      if (operand.last_use) temporaries[operand.base - operands.size()] = {};
    }
  }
}

const char* Lowered::origin_of(const Call& call) const {
  std::call_once(described_, [&] {
    origin_ = concat(rings::lowering_prefix, call.schema.name, ": ",
                     shapes_text(call.schema, call.operands));
  });
  return origin_.c_str();
}

void Lowered::run(const Stream& stream, const Call& call) const {
  const trace::Origin origin(hooks::recording() || any_capture() ? origin_of(call) : nullptr);
  if (!call.schema.checks_data) return run(stream, call.name(), call.operands, call.scalars);
  const CheckSite check = check_site(call);
  run(stream, call.name(), call.operands, call.scalars, &check);
}

Plan plan_lowering(const Planner& planner, const Call& call, const std::string& refusal) {
  std::vector<lowering::View> views;
  for (const TensorState* tensor : call.operands) views.push_back(view_for(views.size(), tensor));
  auto recipe = lowering::lower(call.schema, std::move(views),
                                {call.attributes.begin(), call.attributes.end()});
  if (!recipe) return {.route = Plan::Route::fallback, .kernel = declined(call, refusal)};
  const std::size_t renewals = renew_results(call.schema, *recipe);
  const auto lowered = std::make_shared<Lowered>(planner, call.name(), *recipe, call.operands,
                                                 /*stop_at_fallback=*/true, renewals);
  if (const Plan* const missing = lowered->fallback()) {
    const std::string& reason = missing->kernel->refusal;
    return {.route = Plan::Route::fallback,
            .kernel = declined(call, concat(refusal, "; its lowering needs ", missing->schema->name,
                                            reason == refusal ? "" : ": " + reason))};
  }
  return {.route = Plan::Route::lowered,
          .kernel = declined(call, refusal),
          .lowered = lowered,
          .steps = lowered->step_count()};
}

}  // namespace tenon::detail
