#include "lowering/expression.hpp"

#include <algorithm>
#include <cmath>

#include "tenon/hal/helper.hpp"

namespace tenon::lowering {
namespace {

namespace map = hal::operators::map;

constexpr tenon_dtype work_types[]{TENON_BOOL, TENON_I32, TENON_I64, TENON_F32, TENON_F64};

bool is_float(tenon_dtype type) { return hal::contains(hal::dtypes::all_floats, type); }

Term literal(tenon_dtype type, tenon_scalar value) {
  return {.op = Op::scalar, .type = type, .literal = true, .value = value};
}

// A literal as a node of that type: a constant if it fits the payload, and else a scalar.
Expr typed(const Expr& source, tenon_dtype type) {
  if (!source || !source.term()->literal) return source;
  const tenon_scalar value = source.term()->value;
  if (!is_float(type)) {
    if (source.dtype() == TENON_I64) return scalar(TENON_I64, fixed(value));
    const auto bits = static_cast<std::uint32_t>(value.integer);
    return Expr(Term{.op = Op::constant,
                     .type = type,
                     .payload = type == TENON_BOOL ? std::uint32_t{bits != 0} : bits});
  }
  const double real = is_float(source.dtype()) ? value.real : static_cast<double>(value.integer);
  const auto single = static_cast<float>(real);
  if (type == TENON_F64 && single != real && !std::isnan(real)) {
    return scalar(type, fixed({.real = real}));
  }
  return Expr(
      Term{.op = Op::constant, .type = type, .payload = std::bit_cast<std::uint32_t>(single)});
}

}  // namespace

ScalarRule fixed(tenon_scalar value) {
  return [value](Scalars) { return value; };
}

ScalarRule passed(std::size_t scalar) {
  return [scalar](Scalars all) { return all[scalar]; };
}

Expr::Expr(const View& view) : Expr(Term{.type = view.dtype, .view = view}) {}
Expr::Expr(double value) : Expr(literal(TENON_F32, {.real = value})) {}
Expr::Expr(std::int64_t value)
    : Expr(literal(value == static_cast<std::int32_t>(value) ? TENON_I32 : TENON_I64,
                   {.integer = value})) {}

Expr::Expr(Term term) {
  for (const Expr& source : term.sources) {
    if (source) term.depth = std::max(term.depth, source.term()->depth + 1);
  }
  if (term.depth > Term::max_depth) {
    throw hal::Failure(TENON_INVALID_ARGUMENT, "an expression is nested more than " +
                                                   std::to_string(Term::max_depth) + " deep");
  }
  term_ = std::make_shared<const Term>(std::move(term));
}

tenon_dtype Expr::dtype() const { return map::Node{term_->op, term_->type}.result(); }

tenon_dtype work_type(tenon_dtype dtype) {
  if (is_float(dtype)) return dtype == TENON_F64 ? TENON_F64 : TENON_F32;
  if (dtype == TENON_BOOL) return dtype;
  return dtype == TENON_I64 || dtype == TENON_U32 ? TENON_I64 : TENON_I32;
}

Expr apply(Op op, const Expr& a, const Expr& b, const Expr& c, tenon_dtype type) {
  Term term{.op = op, .type = type, .sources = {a, b, c}};
  if (type == 0) {
    const tenon_dtype* widest = work_types;
    for (const Expr& source : std::span(term.sources).subspan(op == Op::select ? 1 : 0)) {
      if (source)
        widest = std::max(widest, std::ranges::find(work_types, work_type(source.dtype())));
    }
    widest = std::find_if(widest, std::end(work_types), [&](tenon_dtype each) {
      return hal::contains(map::facts_of(op).types, each);
    });
    if (widest == std::end(work_types)) {
      throw hal::Failure(TENON_INVALID_ARGUMENT,
                         std::string(map::facts_of(op).name) + " does not take floats");
    }
    term.type = *widest;
  }
  for (Expr& source : term.sources) {
    // What is not made a float keeps its own type, and is converted as any other source is.
    if (source) source = typed(source, is_float(term.type) ? work_type(term.type) : source.dtype());
  }
  return Expr(std::move(term));
}

Expr scalar(tenon_dtype type, ScalarRule rule) {
  const auto bits = [type, given = std::move(rule)](Scalars all) -> tenon_scalar {
    const tenon_scalar value = given(all);
    if (type == TENON_F32) {
      return {.integer = std::bit_cast<std::uint32_t>(static_cast<float>(value.real))};
    }
    if (type == TENON_F64) return {.integer = std::bit_cast<std::int64_t>(value.real)};
    return {.integer = type == TENON_BOOL ? std::int64_t{value.integer != 0} : value.integer};
  };
  return Expr(Term{.op = Op::scalar, .type = type, .bits = bits});
}

Expr index(int axis, tenon_dtype type) {
  return Expr(Term{.op = Op::index, .type = type, .payload = static_cast<std::uint32_t>(axis)});
}

std::array<Expr, map::max_outputs> results_of(const map::Program& program,
                                              std::span<const Expr> inputs,
                                              const std::function<ScalarRule(std::size_t)>& bits) {
  std::vector<Expr> nodes;
  const auto find = [&](map::Source source) {
    if (source == 0) return Expr{};
    return source < map::first_node ? inputs[source - map::first_input]
                                    : nodes[source - map::first_node];
  };
  for (const map::Node& node : std::span(program.nodes).first(program.size)) {
    Term term{.op = node.op, .type = node.type};
    const int sources = map::facts_of(node.op).sources;
    for (int i = 0; i < sources; ++i) term.sources[i] = find(node.source(i));
    if (node.op == Op::scalar) {
      term.bits = bits(node.payload);
    } else if (sources == 0) {
      term.payload = node.payload;
    }
    nodes.emplace_back(std::move(term));
  }
  std::array<Expr, map::max_outputs> results;
  std::ranges::transform(program.results, results.begin(), find);
  return results;
}

}  // namespace tenon::lowering
