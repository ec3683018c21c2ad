// The wrappers of attention and its gradient.
#include <cmath>
#include <optional>

#include "operators/ops/operands.hpp"
#include "support/unshared.hpp"
#include "tenon/training.hpp"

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
};

namespace ops {

using namespace detail;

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

Tensor attention(const Stream& stream, const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options, const Tensor& logsumexp, const Tensor& out) {
  require("attention", {{"query", query}, {"key", key}, {"value", value}}, 4);
  const AttentionSettings& settings = AttentionSettings::of(options);
  Tensor result = output("attention", stream, out, query.shape(), query.dtype());
  dispatch(stream, schemas::attention::schema,
           {&query, &key, &value, &settings.key_lengths, &settings.query_offsets, &settings.slots,
            &result, &logsumexp},
           {settings.causal}, {settings.scale_for(query)});
  return result;
}

void attention_backward(const Stream& stream, const Tensor& query, const Tensor& key,
                        const Tensor& value, const Tensor& out, const Tensor& logsumexp,
                        const Tensor& grad_out, const Tensor& grad_query, const Tensor& grad_key,
                        const Tensor& grad_value, const AttentionOptions& options) {
  require("attention_backward", {{"query", query}}, 4);
  const AttentionSettings& settings = AttentionSettings::of(options);
  if (settings.slots) {
    refuse_operands("attention_backward", "there is no gradient with slots",
                    {{"slots", settings.slots}});
  }
  dispatch(stream, schemas::attention_backward::schema,
           {&query, &key, &value, &settings.key_lengths, &settings.query_offsets, &out, &logsumexp,
            &grad_out, &grad_query, &grad_key, &grad_value},
           {settings.causal}, {settings.scale_for(query)});
}

}  // namespace ops
}  // namespace tenon
