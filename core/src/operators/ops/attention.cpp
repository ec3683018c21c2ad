// The wrappers of attention and its gradient.
#include <cmath>
#include <optional>

#include "operators/ops/ids.hpp"
#include "operators/ops/operands.hpp"
#include "support/unshared.hpp"
#include "tenon/training.hpp"
#include "tenon/transfer.hpp"

namespace tenon {

struct detail::AttentionSettings {
  static const AttentionSettings& of(const ops::AttentionOptions& options) {
    static const auto& defaults = *new AttentionSettings;
    return options.settings_ ? *options.settings_ : defaults;
  }

  tenon_scalar scale_for(const Tensor& query) const {
    return real(scale ? *scale : 1 / std::sqrt(static_cast<double>(query.extent(-1))));
  }

  bool causal = false;
  Tensor key_lengths;
  Tensor query_offsets;
  Tensor slots;
  std::optional<double> scale;
  Tensor mask;
  Tensor draw;  // the random state as it was, if any weight may drop out
  double dropout = 0;
};

namespace ops {

using namespace detail;

namespace {

// The options, fitted to the kernel.
struct AttentionCall {
  AttentionCall(std::string_view op, const Stream& stream, const Tensor& query, const Tensor& key,
                const Tensor& value, const AttentionOptions& options)
      : settings(AttentionSettings::of(options)) {
    require(op, {{"query", query}, {"key", key}, {"value", value}}, 4);
    if (settings.mask) {
      const Shape scores{query.extent(0), query.extent(2), query.extent(1), key.extent(1)};
      Shape common = scores;
      if (!broadcast(common, settings.mask.shape()) || common != scores ||
          !is_among(schemas::attention::v2::bias.dtypes, settings.mask.dtype())) {
        refuse_operands(
            op,
            concat("mask must be bool or a float, and broadcast to [B, H, Q, K], which is ",
                   scores),
            {{"query", query}, {"key", key}, {"mask", settings.mask}});
      }
      mask = expanded(settings.mask, scores);
    }
    key_lengths = narrowed(op, stream, {"key_lengths", settings.key_lengths});
    query_offsets = narrowed_positions(op, stream, {"query_offsets", settings.query_offsets});
    slots = narrowed(op, stream, {"slots", settings.slots});
    is_plain = !mask && !settings.draw && query.dtype() != DType::f64 &&
               value.extent(3) == query.extent(3);
    scale = settings.scale_for(query);
  }

  // Given version 2, it runs version 1 if that will do, which is the quicker to dispatch.
  void run(const Stream& stream, const hal::Schema& latest,
           std::initializer_list<const Tensor*> operands) const {
    const hal::Schema& schema = is_plain ? *latest.earlier : latest;
    const std::int64_t causal = settings.causal ? 1 : 0;
    const tenon_scalar scalars[]{scale, real(settings.dropout)};
    dispatch(stream, nullptr, schema, {operands.begin(), schema.operands.size()}, {&causal, 1},
             {scalars, schema.scalars.size()});
  }

  const AttentionSettings& settings;
  Tensor key_lengths, query_offsets, slots, mask;
  tenon_scalar scale{};
  bool is_plain = false;
};

}  // namespace

AttentionOptions& AttentionOptions::causal(bool on) {
  unshared(settings_).causal = on;
  return *this;
}

AttentionOptions& AttentionOptions::key_lengths(const Tensor& lengths) {
  unshared(settings_).key_lengths = lengths;
  return *this;
}

AttentionOptions& AttentionOptions::query_offsets(const Tensor& offsets) {
  unshared(settings_).query_offsets = offsets;
  return *this;
}

AttentionOptions& AttentionOptions::slots(const Tensor& slots) {
  unshared(settings_).slots = slots;
  return *this;
}

AttentionOptions& AttentionOptions::scale(double scale) {
  unshared(settings_).scale = scale;
  return *this;
}

AttentionOptions& AttentionOptions::mask(const Tensor& mask) {
  unshared(settings_).mask = mask;
  return *this;
}

AttentionOptions& AttentionOptions::dropout(const Stream& stream, double probability,
                                            const Tensor& state) {
  require("dropout", {{"state", state}});
  if (std::isnan(probability) || probability < 0 || probability > 1 ||
      state.dtype() != DType::i64 || state.shape() != Shape{2}) {
    refuse_operands("dropout", "the probability must be from 0 to 1, and state from random_state",
                    {{"state", state}});
  }
  AttentionSettings& settings = unshared(settings_);
  settings.dropout = probability;
  settings.draw = probability > 0 ? clone(stream, state) : Tensor{};
  if (!settings.draw) return *this;
  const Tensor counter = state.select(0, 1);
  add(stream, counter, full(stream, {}, 1, DType::i64), counter);
  return *this;
}

Tensor attention(const Stream& stream, const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options, const Tensor& logsumexp, const Tensor& out) {
  const AttentionCall call("attention", stream, query, key, value, options);
  Shape shape = query.shape();
  shape[3] = value.extent(3);
  Tensor result = output("attention", stream, out, shape, query.dtype());
  call.run(stream, schemas::attention::v2::schema,
           {&query, &key, &value, &call.key_lengths, &call.query_offsets, &call.slots, &result,
            &logsumexp, &call.mask, &call.settings.draw});
  return result;
}

void attention_backward(const Stream& stream, const Tensor& query, const Tensor& key,
                        const Tensor& value, const Tensor& out, const Tensor& logsumexp,
                        const Tensor& grad_out, const Tensor& grad_query, const Tensor& grad_key,
                        const Tensor& grad_value, const AttentionOptions& options) {
  const AttentionCall call("attention_backward", stream, query, key, value, options);
  if (call.slots) {
    refuse_operands("attention_backward", "there is no gradient with slots",
                    {{"slots", call.settings.slots}});
  }
  call.run(stream, schemas::attention_backward::v2::schema,
           {&query, &key, &value, &call.key_lengths, &call.query_offsets, &out, &logsumexp,
            &grad_out, &grad_query, &grad_key, &grad_value, &call.mask, &call.settings.draw});
}

}  // namespace ops
}  // namespace tenon
