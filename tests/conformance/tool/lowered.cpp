#include "tool/lowered.hpp"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "reference/reference.hpp"
#include "tenon/hal/dtype.hpp"
#include "tool/forms.hpp"

namespace tenon::conform {
namespace {

using lowering::Step;
using lowering::View;

constexpr int deepest = 8;
// NaN in a float, and true in a bool.
constexpr std::uint64_t undefined = 0x7ff57fc57fc57f01;
constexpr std::uint64_t undefined_bf16 = 0x7fc5;

void require(bool holds, const std::string& fault) {
  if (!holds) throw std::runtime_error("the lowering is at fault: " + fault);
}

// The elements of a recipe's operands and temporaries.
class Memory {
 public:
  Memory(const Call& call, const Arrangement& arrangement, const lowering::Recipe& recipe)
      : bases_(recipe.operands.size() + recipe.temporaries.size()), block_of_(bases_.size()) {
    std::iota(block_of_.begin(), block_of_.end(), 0);
    for (const auto& [written, read] : arrangement.in_place) block_of_[written] = read;
    const std::vector<Layout> layouts = lay_out(call, arrangement);
    for (const View& view : recipe.temporaries) add(view, true);
    for (const View& view : recipe.operands) {
      if (!view) continue;
      add(view, call.writes(view.base));
      bases_[view.base].offset = layouts[view.base].offset;
    }
    for (const View& view : recipe.operands) {
      if (view && call.schema->operands[view.base].access != hal::Access::write) {
        write(view, call.operands[view.base]);
      }
    }
  }

  // The array has the view's layout.
  Array read(const View& view) const {
    if (!view) return {};
    require_inside(view);
    Array array(view.dtype, view.shape);
    const std::vector<std::uint64_t>& bits = bases_[block_of_[view.base]].bits;
    for_each_offset(view.shape, view.strides,
                    [&](Index i, Index at) { array.set_bits(i, bits[view.offset + at]); });
    array.layout = {view.strides,
                    array.size() > 0 ? (bases_[view.base].offset + view.offset) % 64 : 0};
    return array;
  }

  void write(const View& view, const Array& array) {
    std::vector<std::uint64_t>& bits = bases_[block_of_[view.base]].bits;
    for_each_offset(view.shape, view.strides,
                    [&](Index i, Index at) { bits[view.offset + at] = array.bits(i); });
  }

  // What the step does in place. Throws if it writes where it may not.
  Arrangement arrange(const Step& step) const {
    Arrangement arrangement;
    for (int i = 0; i < std::ssize(step.operands); ++i) {
      const View& view = step.operands[i];
      if (!view || step.schema->operands[i].access == hal::Access::read) continue;
      const std::string name(step.schema->operands[i].name);
      const std::vector<bool> written = elements_of(view, name);
      for (int j = 0; j < std::ssize(step.operands); ++j) {
        const View& other = step.operands[j];
        if (j == i || !other || block_of_[other.base] != block_of_[view.base]) continue;
        bool meet = false;
        for_each_offset(other.shape, other.strides,
                        [&](Index, Index at) { meet |= written[other.offset + at]; });
        if (!meet) continue;
        require(step.schema->in_place && step.schema->operands[j].access == hal::Access::read &&
                    coincide(view, other),
                name + " overlaps " + std::string(step.schema->operands[j].name));
        if (arrangement.in_place.empty() || arrangement.in_place.back().first != i) {
          arrangement.in_place.emplace_back(i, j);
        }
      }
    }
    return arrangement;
  }

 private:
  struct Base {
    int element_size = 0;
    Index offset = 0;  // on the device, where only its effect on alignment is kept
    std::vector<std::uint64_t> bits;
    std::vector<bool> writable;  // not the gaps between an operand's elements
  };

  static bool coincide(const View& a, const View& b) {
    bool same = a.dtype == b.dtype && a.shape == b.shape && a.offset == b.offset;
    for (int d = 0; same && d < a.rank(); ++d)
      same = a.shape[d] == 1 || a.strides[d] == b.strides[d];
    return same;
  }

  void add(const View& view, bool writable) {
    Base& base = bases_[view.base];
    base.element_size = hal::element_size(view.dtype);
    base.bits.assign(span_of(view.shape, view.strides),
                     view.dtype == TENON_BF16 ? undefined_bf16 : undefined);
    base.writable.resize(base.bits.size());
    for_each_offset(view.shape, view.strides,
                    [&](Index, Index at) { base.writable[at] = writable; });
  }

  void require_inside(const View& view) const {
    const auto negative = [](Index number) { return number < 0; };
    require(view.base < std::ssize(bases_) &&
                bases_[view.base].element_size == hal::element_size(view.dtype),
            "a view's base is absent, or has elements of another size");
    require(view.shape.size() == view.strides.size() &&
                std::ranges::none_of(view.shape, negative) &&
                std::ranges::none_of(view.strides, negative),
            "a view needs an extent and a stride for each axis, and none may be negative");
    const Index span = span_of(view.shape, view.strides);
    require(
        span == 0 || (view.offset >= 0 && view.offset + span <= std::ssize(bases_[view.base].bits)),
        "a view reaches outside its base");
  }

  std::vector<bool> elements_of(const View& written, const std::string& name) const {
    const std::vector<bool>& writable = bases_[written.base].writable;
    std::vector<bool> elements(writable.size());
    bool allowed = true;
    for_each_offset(written.shape, written.strides, [&](Index, Index at) {
      allowed &= writable[written.offset + at] && !elements[written.offset + at];
      elements[written.offset + at] = true;
    });
    require(allowed, name + " repeats an element, or has one that the call may not write");
    return elements;
  }

  std::vector<Base> bases_;
  std::vector<int> block_of_;  // the base whose bits each has: another, if it is in place
};

Call call_of(const Step& step, const Call& whole, const Memory& memory) {
  std::vector<Array> operands;
  for (const View& view : step.operands) operands.push_back(memory.read(view));
  std::vector<tenon_scalar> scalars;
  for (const lowering::ScalarRule& rule : step.scalars) scalars.push_back(rule(whole.scalars));
  return {*step.schema, std::move(operands), step.attributes, std::move(scalars)};
}

Outcome outcome_by_reference(const Call& call) {
  const Expected expected = reference(call);
  Outcome outcome{.operands = std::vector<Array>(call.operands.size())};
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    if (call.writes(i)) outcome.operands[i] = realised(call.operands[i], expected.outputs[i]);
  }
  if (!expected.offenders.empty()) {
    outcome.bad_data = {expected.offenders[0].first, 0, expected.offenders[0].second};
  }
  return outcome;
}

}  // namespace

std::optional<Outcome> Lowered::run(const Call& call, const Arrangement& arrangement, int depth) {
  require(depth <= deepest, "its steps are lowered without end");
  const std::vector<Layout> layouts = lay_out(call, arrangement);
  std::vector<View> views(layouts.size());
  for (int i = 0; i < std::ssize(views); ++i) {
    const Array& array = call.operands[i];
    if (array.present()) views[i] = {i, array.dtype(), array.shape(), layouts[i].strides};
  }
  const auto recipe = lowering::lower(*call.schema, views, call.attributes);
  return recipe ? follow(*recipe, call, arrangement, depth) : std::nullopt;
}

std::optional<Outcome> Lowered::follow(const lowering::Recipe& recipe, const Call& call,
                                       const Arrangement& arrangement, int depth) {
  Memory memory(call, arrangement, recipe);
  Outcome outcome{.operands = std::vector<Array>(call.operands.size())};
  for (const Step& step : recipe.steps) {
    std::optional<Call> part;
    try {
      part = call_of(step, call, memory);
      const std::string fault = fault_in(*part);
      require(fault.empty(), fault);
      if (!writes_anything(*part)) continue;
      part = lowest_version(std::move(*part));
      const std::optional<Outcome> done = run_step(*part, memory.arrange(step), depth);
      if (!done) return std::nullopt;
      for (std::size_t i = 0; i < done->operands.size(); ++i) {
        if (done->operands[i].present()) memory.write(step.operands[i], done->operands[i]);
      }
      if (done->bad_data.code == 0) continue;
      require(step.bad_data != 0, "a step that should meet no bad data met some");
      if (outcome.bad_data.code == 0) outcome.bad_data = {step.bad_data, 0, done->bad_data.row};
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(
          error.what() + ("\nin step " + std::to_string(&step - recipe.steps.data() + 1)) + " of " +
          std::to_string(recipe.steps.size()) + ", " +
          (part ? describe(*part) + layout_text(*part, {}) : std::string(step.schema->name)));
    }
  }
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    if (call.writes(i)) outcome.operands[i] = memory.read(recipe.operands[i]);
  }
  return outcome;
}

std::optional<Outcome> Lowered::run_step(const Call& step, const Arrangement& arrangement,
                                         int depth) {
  Offer offer(step, arrangement);
  if (!offer.make(device_)) {
    if (std::optional<Outcome> outcome = run(step, arrangement, depth + 1)) return outcome;
    if (declined_.empty()) {
      declined_ = "its step " + std::string(step.schema->name) + ": " + offer.launch->declined();
    }
    return options_.by_reference ? std::optional(outcome_by_reference(step)) : std::nullopt;
  }
  offer.launch->upload();
  offer.launch->queue(device_.stream());
  Outcome outcome = offer.launch->download();
  if (options_.check_steps) require_right(offer.call, outcome);
  for (std::size_t i = 0; i < step.operands.size(); ++i) {
    Array& result = outcome.operands[i];
    if (result.present() && result.dtype() != step.operands[i].dtype()) {
      result = Array(step.operands[i].dtype(), result.shape(), result.values());
    }
  }
  return outcome;
}

}  // namespace tenon::conform
