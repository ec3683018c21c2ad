// Making the nodes of expressions, each with its shape, its dtype and the type that it works in.
#include "operators/expressions/expression.hpp"

#include <map>

#include "lowering/expression.hpp"
#include "operators/ops/operands.hpp"

namespace tenon {
namespace detail {
namespace {

namespace map = hal::operators::map;
using Standing = Promotion::Standing;
using Sources = std::array<Expr, 3>;

constexpr int max_depth = 1000;
static_assert(max_depth < lowering::Term::max_depth);

tenon_dtype work_type(DType dtype) { return lowering::work_type(static_cast<tenon_dtype>(dtype)); }

[[noreturn]] void refuse_sources(std::string_view name, std::string_view problem,
                                 const Sources& sources) {
  std::vector<std::string> shown;
  for (const Expr& source : sources) {
    if (!Access::pointer(source)) continue;
    const ExprState& state = state_of(source);
    shown.push_back(state.op == Op::scalar ? "a number" : concat(source.dtype(), state.shape));
  }
  refuse(name, ": ", problem, " (given ", listed(shown), ")");
}

Expr node(std::string_view name, ExprState state) {
  for (const Expr& source : state.sources) {
    if (!Access::pointer(source)) continue;
    const ExprState& from = state_of(source);
    if (!broadcast(state.shape, from.shape)) {
      refuse_sources(name, "the shapes do not broadcast", state.sources);
    }
    state.depth = std::max(state.depth, from.depth + 1);
    state.result.standing =
        std::max({state.result.standing, from.result.standing, Standing::no_axes});
  }
  if (state.depth > max_depth) {
    refuse(name, ": an expression is nested more than ", max_depth,
           " deep; compute a part of it with ops::map");
  }
  return Access::make<Expr>(std::make_shared<const ExprState>(std::move(state)));
}

Expr converted(std::string_view name, const Expr& a, DType dtype) {
  return node(
      name,
      {.op = Op::cast, .type = static_cast<tenon_dtype>(dtype), .result = {dtype}, .sources = {a}});
}

bool needs_i64(const ExprState& source) {
  const std::int64_t value = source.value.integer;
  return source.op == Op::scalar ? value != static_cast<std::int32_t>(value)
                                 : work_type(source.result.dtype) == TENON_I64;
}

// Whether the operand of an `op` in a 16-bit float is rounded to that first.
bool is_rounded(Op op, const ExprState& source, DType dtype) {
  if (map::compares(op)) return source.op != Op::end || source.result.dtype != dtype;
  return source.result.standing == Standing::axes && !is_floating(source.result.dtype);
}

using Widened = std::map<const ExprState*, Expr>;

// What was computed from numbers alone, with f64 in the place of f32; nothing for any other value.
std::optional<Expr> numbers_in_f64(const Expr& value, Widened& known) {
  const ExprState& given = state_of(value);
  if (given.op == Op::scalar) return value;
  if (given.result.standing == Standing::axes || given.op == Op::end || given.op == Op::cast) {
    return {};
  }
  if (const auto found = known.find(&given); found != known.end()) return found->second;
  ExprState state = given;
  for (Expr& source : state.sources) {
    if (!Access::pointer(source)) continue;
    const std::optional<Expr> wide = numbers_in_f64(source, known);
    if (!wide) return {};
    source = *wide;
  }
  if (state.type == TENON_F32) state.type = TENON_F64;
  if (state.result.dtype == DType::f32) state.result.dtype = DType::f64;
  return known[&given] = Access::make<Expr>(std::make_shared<const ExprState>(std::move(state)));
}

// With `to_float`, bool and integers give f32.
Expr computed(std::string_view name, Op op, Sources sources, bool to_float) {
  const map::OpFacts& facts = map::facts_of(op);
  const std::span all = std::span(sources).first(static_cast<std::size_t>(facts.sources));
  for (const Expr& source : all) {
    if (!Access::pointer(source)) refuse(name, ": an operand is an empty Expr handle");
  }
  const std::span values = all.subspan(op == Op::select ? 1 : 0);
  Promotion promotion;
  for (const Expr& source : values) promotion = promotion.with(state_of(source).result);
  DType dtype = to_float ? as_floating(promotion.dtype) : promotion.dtype;
  if (is_floating(dtype) && (facts.types & map::types::floats) == 0) {
    refuse_sources(name, "it takes no floats", sources);
  }
  if (dtype == DType::boolean && (op == Op::subtract || op == Op::negate)) {
    refuse_sources(name, "bool has no negative; cast it, or use the bit operators", sources);
  }
  if (op == Op::philox) dtype = DType::i64;

  tenon_dtype type = work_type(dtype);
  if (!hal::contains(facts.types, type)) type = TENON_I32;
  const bool is_narrow_float = is_floating(dtype) && dtype_bits(dtype) == 16;
  for (Expr& source : values) {
    const ExprState& from = state_of(source);
    if (type == TENON_I32 && needs_i64(from)) type = TENON_I64;
    if (is_narrow_float && is_rounded(op, from, dtype)) source = converted(name, source, dtype);
    if (Widened known; type == TENON_F64) source = numbers_in_f64(source, known).value_or(source);
  }
  if (map::compares(op)) dtype = DType::boolean;
  const bool wraps =
      !is_floating(dtype) && map::Node{op, type}.result() != static_cast<tenon_dtype>(dtype);
  const Expr result =
      node(name, {.op = op, .type = type, .result = {dtype}, .sources = std::move(sources)});
  return wraps ? converted(name, result, dtype) : result;
}

}  // namespace

Expr apply(Op op, const Expr& a, const Expr& b, const Expr& c) {
  if (op >= Op::floor && op <= Op::round && !is_floating(a.dtype())) return a;
  const map::OpFacts& facts = map::facts_of(op);
  return computed(facts.name, op, {a, b, c}, op == Op::divide || facts.types == map::types::floats);
}

Expr divided(std::string_view name, Op op, const Expr& a, const Expr& b) {
  constexpr std::string_view requirement = "an integer cannot be divided by 0";
  const bool is_whole = !is_floating(a.dtype()) && !is_floating(b.dtype());
  const bool is_number = state_of(b).op == Op::scalar;
  if (is_whole && is_number && state_of(b).value.integer == 0) {
    refuse_sources(name, requirement, {a, b});
  }
  return computed(name, op, {a, is_whole && !is_number ? expr::checked(b, b != 0, requirement) : b},
                  false);
}

}  // namespace detail

using detail::ExprState;
using detail::Op;
using detail::Standing;

Expr::Expr(const Tensor& tensor) {
  const detail::TensorState& state = detail::state_of(tensor);
  if (!detail::is_among(hal::dtypes::reals, state.dtype)) {
    detail::refuse("an expression cannot hold ", describe(state), "; cast it to another dtype");
  }
  state_ = std::make_shared<const ExprState>(
      ExprState{.result = {state.dtype, state.shape.empty() ? Standing::no_axes : Standing::axes},
                .shape = state.shape,
                .tensor = tensor});
}

void Expr::hold_real(double number) {
  state_ = std::make_shared<const ExprState>(
      ExprState{.op = Op::scalar, .result = {DType::f32}, .value = detail::real(number)});
}

void Expr::hold_integer(std::int64_t number, DType given) {
  if (given == DType::u64 && number < 0) {
    detail::refuse("an expression cannot hold ", static_cast<std::uint64_t>(number),
                   ", which is too large for an i64");
  }
  state_ = std::make_shared<const ExprState>(
      ExprState{.op = Op::scalar,
                .result = {given == DType::boolean ? given : DType::i64},
                .value = detail::integer(number)});
}

DType Expr::dtype() const { return detail::state_of(*this).result.dtype; }
const Shape& Expr::shape() const { return detail::state_of(*this).shape; }

Expr expr::cast(const Expr& a, DType dtype) {
  const DType from = a.dtype();
  if (!detail::is_among(hal::dtypes::reals, dtype)) {
    detail::refuse("cast: an expression cannot make ", dtype, " of ", from, a.shape());
  }
  return detail::converted("cast", a, dtype);
}

Expr expr::checked(const Expr& value, const Expr& good, std::string_view requirement) {
  if (good.dtype() != DType::boolean || requirement.empty()) {
    detail::refuse("checked: it needs a condition of bool, and a text for the requirement");
  }
  // A cast gives a number a type, which the step that checks it needs.
  const auto typed = [](const Expr& a) {
    return detail::state_of(a).op == Op::scalar ? cast(a, a.dtype()) : a;
  };
  return detail::node("checked", {.op = Op::cast,
                                  .result = {value.dtype()},
                                  .sources = {typed(value), typed(good)},
                                  .requirement = requirement});
}

Expr expr::index(int axis) {
  return detail::node("index", {.op = Op::index,
                                .type = TENON_I64,
                                .result = {DType::i64, Standing::axes},
                                .value = detail::integer(axis)});
}

}  // namespace tenon
