#include "common/tape.hpp"

#include <algorithm>

#include "tenon/ops.hpp"
#include "tenon/transfer.hpp"

namespace tenon::examples {

void Gradient::add(const Stream& stream, const Tensor& part) const {
  if (!sum_) return;
  if (*sum_) {
    ops::add(stream, *sum_, part, *sum_);
  } else {
    *sum_ = cast(stream, part, dtype_);
  }
}

Variable Tape::record(Tensor result, std::initializer_list<Gradient> inputs, Backward backward) {
  if (!training_ || std::ranges::none_of(inputs, &Gradient::operator bool)) {
    return {std::move(result)};
  }
  const Gradient gradient(result.dtype());
  notes_.push_back({gradient, std::move(backward)});
  return {std::move(result), gradient};
}

void Tape::backward() {
  for (; !notes_.empty(); notes_.pop_back()) {
    const Note& note = notes_.back();
    if (const Tensor grad = note.result.take()) note.backward(stream_, grad);
  }
}

}  // namespace tenon::examples
