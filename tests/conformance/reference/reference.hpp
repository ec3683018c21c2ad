// The standard operators, written plainly in double precision from the text of their schemas.
#pragma once

#include <cmath>
#include <utility>

#include "tool/array.hpp"

namespace tenon::conform {

// A result may be off by this much of its magnitude, and is then rounded to its dtype.
inline constexpr double tolerance = 2e-5;
// The share of that for a result that takes only a few f32 operations.
inline constexpr double few_roundings = 0.05;
// The share for arithmetic in that type.
inline double share_of(tenon_dtype type) { return type == TENON_F64 ? 1e-8 : 1; }

// What a written operand should hold. One of the three forms is in use.
struct Output {
  // Each value with its magnitude: the size of the terms that it is made of, so that cancellation
  // is allowed for. A magnitude of 0 asks for the correctly rounded value.
  std::vector<double> values;
  std::vector<double> magnitudes;
  // Or the very bits.
  std::vector<std::uint64_t> bits;
  // Or, for each element, the integers that rounding can lead to.
  std::vector<std::vector<Index>> choices;
  // Empty, or whether each element is left open, and so may have any value.
  std::vector<bool> open;

  void put(Index i, double value, double magnitude) {
    values[i] = value;
    magnitudes[i] = magnitude;
  }
  void add(Index i, double term, double magnitude) {
    values[i] += term;
    magnitudes[i] += magnitude;
  }
};

struct Expected {
  std::vector<Output> outputs;  // by operand; a written one starts as zeros
  std::vector<std::pair<std::int32_t, Index>> offenders;  // the code and row of all bad data

  void scale_magnitudes(double factor);
};

Expected reference(const Call& call);

// An operand that holds what is expected of it.
Array realised(const Array& operand, const Output& output);

// Throws unless the results, and the note of bad data, are the reference's.
void require_right(const Call& call, const Outcome& outcome);

// Empty if `actual` is what is expected of written operand `index`; otherwise the first element
// that is not.
std::string mismatch(const Call& call, std::size_t index, const Array& actual,
                     const Output& output);

// The factor for the magnitudes of a product of the first two operands, with that `rounding`.
double product_share(const Call& call, std::int64_t rounding);

inline double or_zero(const Array& optional, Index i) {
  return optional.present() ? optional[i] : 0;
}
double log_sum_exp(const std::vector<double>& values);

// The word, and the uniform number, that `random` gives element `i`.
std::uint32_t random_word(std::int64_t seed, std::int64_t counter, Index i);
double uniform(std::int64_t seed, std::int64_t counter, Index i);

// A row's tokens in `sample`'s order of rank.
std::vector<Index> ranked_tokens(const Array& logits, Index row);

namespace references {
using Function = void(const Call&, Expected&);
Function map, fill, copy, gather, scatter, random, sample;
Function binary, select, unary, reduce, argmax, gelu_backward;
Function matmul, conv1d, layer_norm, rms_norm, group_norm, softmax, attention, rope;
Function layer_norm_backward, attention_backward;
Function cross_entropy_rows, cross_entropy_backward, ctc_loss, adamw, unscale, update_loss_scale;

// One of these, at namespace scope, makes a function the reference for each version of an operator.
struct Registration {
  Registration(std::string_view name, Function* function);
};
}  // namespace references

}  // namespace tenon::conform
