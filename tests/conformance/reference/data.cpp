// References for the operators that make and move data.
#include <Random123/philox.h>

#include <algorithm>
#include <numbers>
#include <numeric>

#include "reference/number.hpp"

namespace tenon::conform {
namespace {

// Element `i` as a float of that dtype would take it. A 64-bit integer is rounded only once.
double as_float(const Array& x, Index i, tenon_dtype dtype) {
  if (is_float(x.dtype()) || dtype == TENON_F64) return x[i];
  return is_signed(x.dtype()) ? static_cast<float>(x.integer(i)) : static_cast<float>(x.bits(i));
}

double logit_at(const Array& logits, Index row, Index token) {
  const double logit = logits[row * logits.extent(1) + token];
  return std::isnan(logit) ? -infinity : logit;
}

// The tokens that `sample` may give for a row: one, unless a sum falls within rounding of a limit.
std::vector<Index> possible_tokens(const Call& call, Index row) {
  const Array& logits = call.operands[0];
  const double temperature = call.operands[1][row];
  const Index top_k = call.operands[2].integer(row);
  const double top_p = call.operands[3][row];
  std::vector<Index> ranked = ranked_tokens(logits, row);
  if (ranked.empty()) return {-1};
  const double largest = logit_at(logits, row, ranked[0]);
  if (!(temperature > 0) || largest == infinity) return {ranked[0]};

  if (top_k > 0 && top_k < std::ssize(ranked)) ranked.resize(top_k);
  const auto weight = [&](Index token) {
    return std::exp((logit_at(logits, row, token) - largest) / temperature);
  };
  double total = 0;
  for (const Index token : ranked) total += weight(token);
  const double slack = total * (ranked.size() > 1000 ? 5 : 1) * tolerance;

  // Each token's weight if it is surely kept, and if it is perhaps kept.
  std::vector<double> sure(logits.extent(1));
  std::vector<double> perhaps(logits.extent(1));
  double held = 0;
  for (const Index token : ranked) {
    const bool always = token == ranked[0] || top_p >= 1;
    if (always || held < top_p * total - slack) sure[token] = weight(token);
    if (always || held < top_p * total + slack) perhaps[token] = weight(token);
    held += weight(token);
  }
  const double u = uniform(call.operands[4].integer(row), call.operands[5].integer(row), 0);
  const double least = u * std::accumulate(sure.begin(), sure.end(), 0.0) - slack;
  const double most = u * std::accumulate(perhaps.begin(), perhaps.end(), 0.0) + slack;
  std::vector<Index> tokens;
  double sure_before = 0;
  double perhaps_after = 0;
  for (Index token = 0; token < logits.extent(1); sure_before += sure[token++]) {
    perhaps_after += perhaps[token];
    if (perhaps[token] > 0 && sure_before <= most && perhaps_after > least) tokens.push_back(token);
  }
  return tokens;
}

}  // namespace

std::uint32_t random_word(std::int64_t seed, std::int64_t counter, Index i) {
  const auto low = [](std::int64_t value) { return static_cast<std::uint32_t>(value); };
  const auto high = [&](std::int64_t value) { return low(value >> 32); };
  const auto words = r123::Philox4x32()({{low(i / 4), high(i / 4), low(counter), high(counter)}},
                                        {{low(seed), high(seed)}});
  return words[i & 3];
}

double uniform(std::int64_t seed, std::int64_t counter, Index i) {
  return (random_word(seed, counter, i) >> 8) * 0x1p-24;
}

std::vector<Index> ranked_tokens(const Array& logits, Index row) {
  std::vector<Index> tokens;
  for (Index token = 0; token < logits.extent(1); ++token) {
    if (logit_at(logits, row, token) > -infinity) tokens.push_back(token);
  }
  const double* values = logits.values().data() + row * logits.extent(1);
  std::stable_sort(tokens.begin(), tokens.end(),
                   [&](Index a, Index b) { return values[a] > values[b]; });
  return tokens;
}

void references::fill(const Call& call, Expected& expected) {
  Array element(call.operands[0].dtype(), {});
  element.set_bits(0, static_cast<std::uint64_t>(call.scalars[0].integer));
  expected.outputs[0].bits.assign(call.operands[0].size(), element.bits(0));
}

void references::copy(const Call& call, Expected& expected) {
  const Array& x = call.operands[0];
  const tenon_dtype dtype = call.operands[1].dtype();
  Output& out = expected.outputs[1];
  if (dtype == x.dtype()) {
    out.bits = x.all_bits();
  } else if (is_float(dtype)) {
    for (Index i = 0; i < x.size(); ++i) out.put(i, as_float(x, i, dtype), 0);
  } else {
    Array result = call.operands[1];
    for (Index i = 0; i < x.size(); ++i) {
      if (dtype == TENON_BOOL) {
        result.set_bits(i, x[i] != 0 ? 1 : 0);
      } else {
        result.set_bits(i, is_float(x.dtype()) ? saturated(dtype, x[i]) : x.integer(i));
      }
    }
    out.bits = result.all_bits();
  }
}

void references::gather(const Call& call, Expected& expected) {
  const Array& table = call.operands[0];
  const Array& ids = call.operands[1];
  const Index width = table.extent(1);
  const bool exact = table.dtype() == call.operands[2].dtype() && !is_float(table.dtype());
  Output& out = expected.outputs[2];
  if (exact) out.bits.resize(out.values.size());
  for (Index n = 0; n < ids.size(); ++n) {
    const Index id = ids.integer(n);
    if (id < 0 || id >= table.extent(0)) {
      expected.offenders.emplace_back(TENON_BAD_INDEX, n);
      continue;
    }
    for (Index w = 0; w < width; ++w) {
      out.put(n * width + w, table[id * width + w], 0);
      if (exact) out.bits[n * width + w] = table.bits(id * width + w);
    }
  }
}

void references::scatter(const Call& call, Expected& expected) {
  const Array& rows = call.operands[0];
  const Array& ids = call.operands[1];
  const Array& table = call.operands[2];
  const Index width = table.extent(1);
  const bool exact = !is_float(table.dtype());
  Output& out = expected.outputs[2];
  out.values = table.values();
  if (exact) out.bits = table.all_bits();
  // A 16-bit table may be rounded after each addition, or only after the last.
  const double growth = few_roundings + storage_error(table.dtype()) / tolerance;
  for (Index n = 0; n < ids.size(); ++n) {
    const Index id = ids.integer(n);
    if (id == call.scalars[0].integer) continue;
    if (id < 0 || id >= table.extent(0)) {
      expected.offenders.emplace_back(TENON_BAD_INDEX, n);
      continue;
    }
    for (Index w = 0; w < width; ++w) {
      const Index at = id * width + w;
      const double value = rows[n * width + w];
      if (call.attributes[0] != 0) {
        out.add(at, value, growth * (std::abs(out.values[at]) + std::abs(value)));
      } else {
        out.put(at, value, 0);
        if (exact) out.bits[at] = rows.bits(n * width + w);
      }
    }
  }
}

void references::random(const Call& call, Expected& expected) {
  const auto u = [&](Index i) {
    return uniform(call.operands[0].integer(0), call.operands[0].integer(1), i);
  };
  const double scale = call.scalars[0].real;
  const double offset = call.scalars[1].real;
  for (Index i = 0; i < call.operands[1].size(); ++i) {
    if (call.attributes[0] == 0) {
      expected.outputs[1].put(i, offset + scale * u(i),
                              few_roundings * (std::abs(offset) + std::abs(scale) * u(i)));
      continue;
    }
    const double radius = std::sqrt(-2 * std::log(1 - u(i & ~1)));
    const double angle = 2 * std::numbers::pi * u(i | 1);
    const double r = radius * (i % 2 == 0 ? std::cos(angle) : std::sin(angle));
    expected.outputs[1].put(i, offset + scale * r,
                            std::abs(offset) + std::abs(scale) * (radius + 1));
  }
}

void references::sample(const Call& call, Expected& expected) {
  for (Index row = 0; row < call.operands[0].extent(0); ++row) {
    expected.outputs[6].choices.push_back(possible_tokens(call, row));
  }
}

}  // namespace tenon::conform
