// Choosing a token.
#include <Random123/philox.h>

#include <cmath>

#include "operators.hpp"

namespace tenon::cpu {
namespace {

// The first number of `random`, in [0, 1).
float first_uniform(std::uint64_t seed, std::uint64_t counter) {
  const auto low = [](std::uint64_t value) { return static_cast<std::uint32_t>(value); };
  const auto words = r123::Philox4x32{}({{0, 0, low(counter), low(counter >> 32)}},
                                        {{low(seed), low(seed >> 32)}});
  return static_cast<float>(words.v[0] >> 8) * 0x1p-24F;
}

// One row's tokens. A token that is not kept has weight 0.
class Candidates {
 public:
  Candidates(const float* logits, Index count, float max, float temperature, Scratch& scratch)
      : count_(count),
        weights_(scratch.take(count)),
        keys_(scratch.take<std::uint32_t>(count)),
        undecided_(scratch.take<std::int32_t>(count)) {
    const float sharpness = 1 / std::clamp(temperature, 1e-37F, 1e37F);
    row_math().weigh_logits(logits, max, sharpness, weights_, keys_, count);
  }

  void keep_count(Index count) {
    keep_until(static_cast<double>(count), [](Index) { return 1.F; });
  }
  void keep_share(float share) {
    keep_until(share * total_weight(), [this](Index i) { return weights_[i]; });
  }

  std::int32_t draw(float uniform) const {
    double rest = uniform * total_weight();
    Index i = 0;
    for (; i < count_ && block_weight(i) <= rest; i += block) rest -= block_weight(i);
    for (; i < count_; ++i) {
      rest -= weights_[i];
      if (rest < 0) return static_cast<std::int32_t>(i);
    }
    for (i = count_ - 1; weights_[i] == 0;) --i;  // rounding has left a little over
    return static_cast<std::int32_t>(i);
  }

 private:
  static constexpr Index block = 256;
  static constexpr int digit_bits = 11;
  static constexpr std::uint32_t digits = 1U << digit_bits;

  double block_weight(Index first) const {
    return row_math().sum(weights_ + first, std::min(block, count_ - first));
  }
  double total_weight() const {
    double total = 0;
    for (Index i = 0; i < count_; i += block) total += block_weight(i);
    return total;
  }

  // Of the `count` tokens that `token_at` lists, finds the digit at `shift` of the last one to be
  // kept. Takes the mass of better digits off `wanted`, lists the tokens with that digit as
  // undecided, and returns their number.
  template <typename TokenAt, typename Mass>
  Index settle_digit(int shift, Index count, TokenAt token_at, Mass mass, double& wanted) {
    const std::uint32_t* const keys = keys_;
    const auto digit_of = [=](Index token) { return (keys[token] >> shift) % digits; };
    std::array<double, digits> masses{};
    for (Index i = 0; i < count; ++i) masses[digit_of(token_at(i))] += mass(token_at(i));
    std::uint32_t last = digits;
    for (std::uint32_t digit = digits; digit-- > 0;) {
      if (masses[digit] == 0) continue;
      if (last != digits) wanted -= masses[last];
      last = digit;
      if (masses[digit] >= wanted) break;
    }
    Index left = 0;
    for (Index i = 0; i < count; ++i) {
      const Index token = token_at(i);
      undecided_[left] = static_cast<std::int32_t>(token);
      left += digit_of(token) == last ? 1 : 0;
    }
    return left;
  }

  // Keeps the fewest best tokens, at least one, whose mass reaches `wanted`: a radix selection.
  template <typename Mass>
  void keep_until(double wanted, Mass mass) {
    Index left = settle_digit(32 - digit_bits, count_, [](Index i) { return i; }, mass, wanted);
    for (const int shift : {32 - 2 * digit_bits, 0}) {
      left = settle_digit(shift, left, [this](Index i) { return undecided_[i]; }, mass, wanted);
    }
    // Those left are tied, and in order of index.
    Index tie = 0;
    while (tie + 1 < left && (wanted -= mass(undecided_[tie])) > 0) ++tie;
    const std::uint32_t least = keys_[undecided_[tie]];
    for (Index i = 0; i < count_; ++i) {
      const float weight = weights_[i];
      weights_[i] = keys_[i] >= least ? weight : 0;
    }
    while (++tie < left) weights_[undecided_[tie]] = 0;
  }

  Index count_;
  float* weights_;
  std::uint32_t* keys_;
  std::int32_t* undecided_;
};

std::int32_t sample_row(const Operand* operands, Index row) {
  const Index count = operands[0].shape[1];
  const float temperature = operands[1].at<float>(row), top_p = operands[3].at<float>(row);
  const Index top_k = operands[2].at<std::int32_t>(row);
  Scratch scratch;
  const float* logits = read(operands[0].row(row), count, scratch);
  const float max = row_math().max(logits, count);
  if (max == -infinity) return -1;
  if (!(temperature > 0) || max == infinity) {
    return static_cast<std::int32_t>(row_math().find(logits, max, count));
  }
  Candidates candidates(logits, count, max, temperature, scratch);
  if (top_k > 0 && top_k < count) candidates.keep_count(top_k);
  if (top_p < 1) candidates.keep_share(top_p);
  const auto seed = operands[4].at<std::uint64_t>(row);
  return candidates.draw(first_uniform(seed, operands[5].at<std::uint64_t>(row)));
}

}  // namespace

void argmax(const Arguments& arguments) {
  const Operand& x = arguments.operands[0];
  const Index n = x.shape[1];
  for_ranges(x.shape[0], n, [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) {
      Scratch scratch;
      const float* values = read(x.row(row), n, scratch);
      arguments.operands[1].at<std::int32_t>(row) =
          static_cast<std::int32_t>(row_math().find(values, row_math().max(values, n), n));
    }
  });
}

void sample(const Arguments& arguments) {
  const Operand& logits = arguments.operands[0];
  for_items(logits.shape[0], 4 * logits.shape[1], [&](Index row) {
    arguments.operands[6].at<std::int32_t>(row) = sample_row(arguments.operands, row);
  });
}

}  // namespace tenon::cpu
