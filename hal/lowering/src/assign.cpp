// Cutting expressions into programs that `map` can hold.
#include <algorithm>
#include <unordered_map>

#include "lowering/recipe.hpp"
#include "tenon/hal/operators/data.hpp"

namespace tenon::lowering {
namespace {

namespace map = hal::operators::map;

bool is_read(const Term& term) { return term.op == Op::end; }
// Whether it is computed once; the others are repeated in each program that needs them.
bool is_computed(const Term& term) { return !is_read(term) && !map::is_uniform(term.op); }

// The computed terms, each after its sources.
struct Order {
  struct Facts {
    std::size_t last_use = 0;  // the place of the last term that reads it
    View stored;               // once an earlier program has computed it
  };
  std::vector<const Term*> terms;
  std::unordered_map<const Term*, Facts> facts;

  void add(const Term& term) {
    if (!is_computed(term) || !facts.try_emplace(&term).second) return;
    for (const Expr& source : term.sources) {
      if (source) add(*source.term());
    }
    for (const Expr& source : term.sources) {
      if (source && is_computed(*source.term())) facts[source.term()].last_use = terms.size();
    }
    terms.push_back(&term);
  }
};

// One call of `map`, which may turn out to be too large.
class Draft {
 public:
  Draft(const Order& order, const Extents& shape) : order_(order), shape_(shape) {}

  map::Source source_of(const Term& term) {
    if (is_read(term)) return input(term.view.expand(shape_));
    if (const auto known = sources_.find(&term); known != sources_.end()) return known->second;
    if (is_computed(term) && order_.facts.at(&term).stored) {
      return input(order_.facts.at(&term).stored);
    }
    map::Node node{term.op, term.type, term.payload};
    if (term.op == Op::scalar) {
      node.payload = static_cast<std::uint32_t>(scalars_.size());
      scalars_.push_back(term.bits);
    }
    for (int i = 0; i < map::facts_of(term.op).sources; ++i) {
      node.payload |= std::uint32_t{source_of(*term.sources[i].term())} << (8 * i);
    }
    // Nodes that are alike are one.
    const auto place = std::ranges::find(nodes_, node.encoded(), &map::Node::encoded);
    const auto source = static_cast<map::Source>(map::first_node + (place - nodes_.begin()));
    if (place == nodes_.end()) nodes_.push_back(node);
    return sources_[&term] = source;
  }

  bool fits() const {
    return nodes_.size() <= map::max_nodes && inputs_.size() <= map::max_inputs &&
           scalars_.size() <= hal::max_scalars;
  }

  // It fits, with these.
  void submit(Recipe& recipe, const std::vector<std::pair<View, const Term*>>& outputs) {
    map::Program program;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      program.results[i] = source_of(*outputs[i].second);
    }
    std::ranges::copy(nodes_, program.nodes.begin());
    program.size = nodes_.size();
    inputs_.resize(map::max_inputs);
    for (const auto& output : outputs) inputs_.push_back(output.first);
    const auto attributes = program.attributes();
    recipe.call(map::schema, inputs_, {attributes.begin(), attributes.end()}, scalars_);
  }

 private:
  map::Source input(const View& view) {
    const auto place = std::ranges::find(inputs_, view) - inputs_.begin();
    if (place == std::ssize(inputs_)) inputs_.push_back(view);
    return static_cast<map::Source>(map::first_input + place);
  }

  const Order& order_;
  const Extents& shape_;
  std::unordered_map<const Term*, map::Source> sources_;
  std::vector<map::Node> nodes_;
  std::vector<View> inputs_;
  std::vector<ScalarRule> scalars_;
};

// Computes as many terms from `begin` on as one program holds, and stores those that are needed
// later. Gives the place of the next.
std::size_t store_some(Recipe& recipe, Order& order, const Extents& shape, std::size_t begin,
                       std::size_t most_nodes) {
  // One term always fits.
  for (std::size_t end = std::min(order.terms.size(), begin + most_nodes);; --end) {
    Draft draft(order, shape);
    std::vector<std::pair<View, const Term*>> outputs;
    for (const Term* term : std::span(order.terms).subspan(begin, end - begin)) {
      draft.source_of(*term);
      if (order.facts[term].last_use >= end) outputs.emplace_back(View{}, term);
    }
    if (!draft.fits() || outputs.size() > map::max_outputs) continue;
    for (auto& [view, term] : outputs) {
      view = recipe.temporary(map::Node{term->op, term->type}.result(), shape);
    }
    draft.submit(recipe, outputs);
    for (const auto& [view, term] : outputs) order.facts[term].stored = view;
    return end;
  }
}

}  // namespace

void Recipe::assign(const std::vector<Assignment>& assignments, std::size_t most_nodes) {
  const Extents& shape = assignments.front().out.shape;
  std::vector<Expr> values;
  for (const auto& [out, value] : assignments) {
    // Too many for one program are all stored first, as one output may be what another reads.
    const bool wrapped = value.term()->literal || assignments.size() > map::max_outputs;
    values.push_back(wrapped ? cast(value, out.dtype) : value);
  }
  Order order;
  for (const Expr& value : values) order.add(*value.term());
  std::vector<std::pair<View, const Term*>> outputs;
  for (std::size_t i = 0; i < values.size(); ++i) {
    outputs.emplace_back(assignments[i].out, values[i].term());
    if (is_computed(*values[i].term())) order.facts[values[i].term()].last_use = order.terms.size();
  }

  for (std::size_t begin = 0;; begin = store_some(*this, order, shape, begin, most_nodes)) {
    if (outputs.size() <= map::max_outputs && order.terms.size() - begin <= most_nodes) {
      Draft rest(order, shape);
      for (const auto& output : outputs) rest.source_of(*output.second);
      if (rest.fits()) return rest.submit(*this, outputs);
    }
    if (begin == order.terms.size()) break;
  }
  for (const auto& [out, term] : outputs) {
    call(hal::operators::copy::schema, {order.facts[term].stored, out});
  }
}

}  // namespace tenon::lowering
