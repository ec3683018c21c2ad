// References for attention and its gradient, in each version.
#include <algorithm>

#include "reference/reference.hpp"

namespace tenon::conform {
namespace {

const Array absent;

// What one query of one head attends to.
struct Attended {
  Index query;                  // the number of its vector in `query`, and in `out`
  Index statistic;              // its place in `logsumexp`
  std::vector<Index> keys;      // the number of each seen vector in `key`, and in `value`
  std::vector<double> weights;  // the softmax
  std::vector<double> kept;     // what dropout multiplies each weight by
  double logsumexp;
  double spread;  // by how much errors in the scores are magnified

  // The magnitude of a weight. One near the least normal f32 may be flushed to zero.
  double size(std::size_t k) const { return spread * weights[k] + 1e-25; }
};

// What it adds to the magnitude of a weight, or of a score's gradient, that it may be rounded.
// `others` are the operands that must have the dtype of `query` for that.
double rounding_of(double value, const Call& call, std::initializer_list<int> others) {
  const tenon_dtype dtype = call.operands[0].dtype();
  if (std::ranges::any_of(others, [&](int i) { return call.operands[i].dtype() != dtype; }))
    return 0;
  return (storage_error(dtype) * std::abs(value) + (dtype == TENON_F16 ? 0x1p-25 : 0)) / tolerance;
}

// Turns the row's scores into weights. Version 2 ends with the operands `bias` and `state`.
void weigh(const Call& call, Attended& row) {
  const bool later = call.schema->version > 1;
  const Array& bias = later ? call.operands[call.operands.size() - 2] : absent;
  const Array& state = later ? call.operands.back() : absent;
  row.kept.assign(row.keys.size(), 1);
  for (Index k = 0; k < std::ssize(row.keys); ++k) {
    const Index at = row.statistic * call.operands[1].extent(1) + k;
    if (bias.present())
      row.weights[k] += bias.dtype() == TENON_BOOL ? std::log(bias[at]) : bias[at];
    if (!state.present()) continue;
    const double dropout = call.scalars[1].real;
    const double u = uniform(state.integer(0), state.integer(1), at);
    row.kept[k] = u < static_cast<float>(dropout) ? 0 : 1 / (1 - dropout);
  }
  if (std::ranges::count(row.weights, -infinity) == std::ssize(row.weights)) {
    row.keys.clear();
    row.weights.clear();
  }
  row.logsumexp = log_sum_exp(row.weights);
  for (double& weight : row.weights) weight = std::exp(weight - row.logsumexp);
  if (bias.present() && !row.keys.empty()) row.spread += std::abs(row.logsumexp) / 4;
}

// Calls `visit` for each query and head. Both attention operators start with the same operands.
template <typename Visit>
void attend(const Call& call, const Array& slots, Expected& expected, Visit visit) {
  const Array& query = call.operands[0];
  const Array& key = call.operands[1];
  const Array& lengths = call.operands[3];
  const Index queries = query.extent(1);
  const Index heads = query.extent(2);
  const Index depth = query.extent(3);
  for (Index b = 0; b < query.extent(0); ++b) {
    const Index slot = slots.present() ? slots.integer(b) : b;
    Index length = lengths.present() ? lengths.integer(b) : key.extent(1);
    const bool bad_slot = slot < 0 || slot >= key.extent(0);
    const bool bad_length = length < 0 || length > key.extent(1);
    if (bad_slot) expected.offenders.emplace_back(TENON_BAD_INDEX, b);
    if (bad_length) expected.offenders.emplace_back(TENON_BAD_LENGTH, b);
    if (bad_slot || bad_length) length = 0;
    const auto offset = static_cast<Index>(or_zero(call.operands[4], b));
    for (Index i = 0; i < queries * heads; ++i) {
      const Index q = i / heads;
      const Index h = i % heads;
      Attended row{.query = b * queries * heads + i,
                   .statistic = (b * heads + h) * queries + q,
                   .spread = 1};
      for (Index k = 0; k < length && (call.attributes[0] == 0 || k <= q + offset); ++k) {
        const Index group = h / (heads / key.extent(2));
        row.keys.push_back((slot * key.extent(1) + k) * key.extent(2) + group);
        double score = 0;
        for (Index d = 0; d < depth; ++d) {
          score += query[row.query * depth + d] * key[row.keys[k] * depth + d];
        }
        row.weights.push_back(score * call.scalars[0].real);
        row.spread = std::max(row.spread, std::abs(row.weights[k]) / 4);
      }
      weigh(call, row);
      visit(row);
    }
  }
  expected.scale_magnitudes(share_of(query.dtype()));
}

}  // namespace

void references::attention(const Call& call, Expected& expected) {
  const Array& value = call.operands[2];
  const Index width = value.extent(3);
  attend(call, call.operands[5], expected, [&](const Attended& row) {
    for (std::size_t k = 0; k < row.keys.size(); ++k) {
      const double size = row.size(k) + rounding_of(row.weights[k], call, {1, 2, 6});
      for (Index e = 0; e < width; ++e) {
        const double term = row.kept[k] * value[row.keys[k] * width + e];
        expected.outputs[6].add(row.query * width + e, row.weights[k] * term,
                                size * std::abs(term));
      }
    }
    if (call.operands[7].present())
      expected.outputs[7].put(row.statistic, row.logsumexp, row.spread);
  });
}

void references::attention_backward(const Call& call, Expected& expected) {
  const Array& query = call.operands[0];
  const Array& key = call.operands[1];
  const Array& value = call.operands[2];
  const Array& out = call.operands[5];
  const Array& grad_out = call.operands[7];
  const Index depth = query.extent(3);
  const Index width = value.extent(3);
  const double scale = call.scalars[0].real;
  attend(call, absent, expected, [&](const Attended& row) {
    // A kernel may take this product from the rounded `out`, or work it out again.
    const Index first = row.query * width;
    double centre = 0;
    double centre_magnitude = 0;
    for (Index i = first; i < first + width; ++i) {
      centre += grad_out[i] * out[i];
      centre_magnitude +=
          std::abs(grad_out[i] * out[i]) * (1 + storage_error(out.dtype()) / tolerance);
    }
    for (std::size_t k = 0; k < row.keys.size(); ++k) {
      const double size = row.size(k) + rounding_of(row.weights[k], call, {1, 2, 5, 7});
      double slope = -centre;
      double magnitude = centre_magnitude;
      for (Index i = first, v = row.keys[k] * width; i < first + width; ++i, ++v) {
        const double grad = row.kept[k] * grad_out[i];
        slope += grad * value[v];
        magnitude += std::abs(grad * value[v]);
        expected.outputs[10].add(v, row.weights[k] * grad, size * std::abs(grad));
      }
      slope *= row.weights[k] * scale;
      magnitude *= row.size(k) * std::abs(scale);
      magnitude += rounding_of(slope, call, {1, 2, 5, 7});
      for (Index d = 0, q = row.query * depth, i = row.keys[k] * depth; d < depth; ++d, ++q, ++i) {
        expected.outputs[8].add(q, slope * key[i], magnitude * std::abs(key[i]));
        expected.outputs[9].add(i, slope * query[q], magnitude * std::abs(query[q]));
      }
    }
  });
}

}  // namespace tenon::conform
