// The wrappers of the operators that look up rows and draw random numbers.
#include "operators/ops/ids.hpp"
#include "operators/ops/operands.hpp"
#include "tenon/ops.hpp"
#include "tenon/transfer.hpp"

namespace tenon::ops {
namespace {

using namespace detail;

Shape row_shape(const Tensor& table) { return axes(table.shape(), 1, table.shape().size()); }

// Whether `take` and `put` must serve: for rows that an i32 cannot name.
bool is_long(const Tensor& table, const Tensor& ids) {
  return ids.dtype() == DType::i64 && !schemas::can_index(TENON_I32, table.extent(0));
}

// [N] as the index of `take` and `put`.
Tensor for_each_column(const Tensor& ids, const Shape& shape) {
  return ids.view({shape[0], 1}).expand(shape);
}

void scatter_rows(std::string_view op, const Stream& stream, const Tensor& rows, const Tensor& ids,
                  const Tensor& table, std::int64_t skip_id, bool adds) {
  require(op, {{"rows", rows}, {"ids", ids}});
  require(op, {{"table", table}}, 1);
  const Shape row = row_shape(table);
  if (rows.shape() != joined(ids.shape(), row)) {
    refuse_operands(op, "rows must have one row of the table for each id",
                    {{"rows", rows}, {"ids", ids}, {"table", table}});
  }
  const Tensor flat_rows = shaped(stream, rows, {ids.element_count(), product(row)});
  Tensor flat_ids = shaped(stream, ids, {ids.element_count()});
  Written target(stream, table, {table.extent(0), product(row)}, true);
  const std::initializer_list<NamedOperand> given{{"rows", rows}, {"ids", ids}, {"table", table}};
  const Wording wording{op, "rows [ids..., row...], ids [ids...] and table [R, row...]", given};
  if (is_long(table, ids) || (adds && !is_float(table.dtype()))) {
    const Tensor index = for_each_column(flat_ids, flat_rows.shape());
    dispatch(stream, wording, schemas::put::schema, {&flat_rows, &index, target.operand()},
             {0, adds ? schemas::put::add : schemas::put::set}, {integer(skip_id)});
  } else {
    if (is_wide(op, stream, {"ids", ids})) {
      // Skipped ids become -1, and all others that name no row -2.
      const Expr id = flat_ids;
      const Expr named = expr::select((id < 0) | (id > INT32_MAX), -2, id);
      flat_ids =
          evaluate(op, stream, expr::cast(expr::select(id == skip_id, -1, named), DType::i32));
      skip_id = -1;
    }
    dispatch(stream, wording, schemas::scatter::schema, {&flat_rows, &flat_ids, target.operand()},
             {adds}, {integer(skip_id)});
  }
  target.finish();
}

void draw(const Stream& stream, const Tensor& state, const Tensor& out, bool normal, double offset,
          double scale) {
  dispatch(stream, {normal ? "fill_normal" : "fill_uniform"}, schemas::random::schema,
           {&state, &out}, {normal}, {real(scale), real(offset)});
  const Tensor counter = state.select(0, 1);
  add(stream, counter, full(stream, {}, 1, DType::i64), counter);
}

}  // namespace

Tensor gather(const Stream& stream, const Tensor& table, const Tensor& ids, const Tensor& out) {
  require("gather", {{"table", table}}, 1);
  require("gather", {{"ids", ids}});
  const Shape row = row_shape(table);
  Written result(stream, output("gather", stream, out, joined(ids.shape(), row), table.dtype()),
                 {ids.element_count(), product(row)});
  const Tensor flat_table = shaped(stream, table, {table.extent(0), product(row)});
  const std::initializer_list<NamedOperand> given{{"table", table}, {"ids", ids}, {"out", out}};
  const Wording wording{"gather", "table [R, row...], ids [ids...] and out [ids..., row...]",
                        given};
  if (is_long(table, ids)) {
    const Tensor index =
        for_each_column(shaped(stream, ids, {ids.element_count()}), result.operand()->shape());
    dispatch(stream, wording, schemas::take::schema, {&flat_table, &index, result.operand()}, {0});
  } else {
    const Tensor flat_ids =
        shaped(stream, narrowed("gather", stream, {"ids", ids}), {ids.element_count()});
    dispatch(stream, wording, schemas::gather::schema, {&flat_table, &flat_ids, result.operand()});
  }
  return result.finish();
}

void scatter(const Stream& stream, const Tensor& rows, const Tensor& ids, const Tensor& table,
             std::int64_t skip_id) {
  scatter_rows("scatter", stream, rows, ids, table, skip_id, false);
}

void scatter_add(const Stream& stream, const Tensor& rows, const Tensor& ids, const Tensor& table,
                 std::int64_t skip_id) {
  scatter_rows("scatter_add", stream, rows, ids, table, skip_id, true);
}

Tensor random_state(const Stream& stream, std::int64_t seed) {
  Tensor state = full(stream, {2}, 0, DType::i64);
  // The public fill takes a double, which cannot hold every seed.
  const Tensor first = state.select(0, 0);
  dispatch(stream, schemas::fill::schema, {&first}, {}, {integer(seed)});
  return state;
}

void fill_uniform(const Stream& stream, const Tensor& state, const Tensor& out, double low,
                  double high) {
  draw(stream, state, out, false, low, high - low);
}

void fill_normal(const Stream& stream, const Tensor& state, const Tensor& out, double mean,
                 double deviation) {
  draw(stream, state, out, true, mean, deviation);
}

Tensor sample(const Stream& stream, const Tensor& logits, const Tensor& temperature,
              const Tensor& top_k, const Tensor& top_p, const Tensor& seed, const Tensor& counter,
              const Tensor& out) {
  require("sample", {{"logits", logits}}, 2);
  Tensor tokens = output("sample", stream, out, {logits.extent(0)}, DType::i32);
  // Past either end of an i32, all tokens are kept, as they are for 0.
  const Tensor kept = narrowed("sample", stream, {"top_k", top_k}, 0);
  dispatch(stream, schemas::sample::schema,
           {&logits, &temperature, &kept, &top_p, &seed, &counter, &tokens});
  return tokens;
}

}  // namespace tenon::ops
