// Notices, in the order in which a process launches, which kernels may be wasted work.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "rings/ring_format.hpp"

namespace tenon::profiler {

struct Padding {
  std::int64_t used = 0;
  std::int64_t padded = 0;
  std::int64_t rows = 0;
};

// The sizes that a thread has padded since it last launched, or else before that.
class Paddings {
 public:
  void add(Padding padding) {
    if (!is_fresh_ || list_.size() == most) list_.clear();
    is_fresh_ = is_of_this_step_ = true;
    if (padding.used >= 0 && padding.used < padding.padded) list_.push_back(padding);
  }

  // The one that wastes most of a kernel with that many rows. A batch multiplies the rows, so the
  // first kernel with a multiple of the size shows how many the padded tensors have.
  Padding of(std::int64_t rows) {
    Padding worst;
    for (Padding& each : list_) {
      if (each.rows == 0 && rows > 0 && rows % each.padded == 0) each.rows = rows;
      if (each.rows != 0 && rows == each.rows && share(each) < share(worst)) worst = each;
    }
    return worst;
  }

  // At a step's mark. Sizes from before the last step have run their course.
  void note_step() {
    if (!std::exchange(is_of_this_step_, false) && !is_fresh_) list_.clear();
  }
  void note_kernel() { is_fresh_ = false; }
  bool empty() const { return list_.empty(); }

 private:
  static constexpr std::size_t most = 16;
  static double share(Padding padding) {
    return padding.padded == 0
               ? 1
               : static_cast<double>(padding.used) / static_cast<double>(padding.padded);
  }

  std::vector<Padding> list_;
  bool is_fresh_ = false;
  bool is_of_this_step_ = false;
};

class Precedents {
 public:
  // Whether an earlier kernel computed the same from the same values.
  bool repeats(std::uint64_t inputs) {
    if (inputs == 0) return false;
    if (recent_.size() == most) older_ = std::exchange(recent_, {});
    return !recent_.insert(inputs).second || older_.contains(inputs);
  }

  // Whether it is elementwise, and reads a result of the elementwise kernels just before it.
  bool continues_chain(std::uint32_t stream, bool elementwise, std::uint16_t input_age) {
    std::uint64_t& length = chain_lengths_[stream];
    const bool continues = elementwise && input_age != 0 && input_age <= length;
    length = elementwise ? length + 1 : 0;
    return continues;
  }

  // No kernel can be fused across a step's mark, or a wait of the host's.
  void end_chains() { chain_lengths_.clear(); }

 private:
  static constexpr std::size_t most = 1 << 18;

  std::unordered_set<std::uint64_t> recent_, older_;
  std::unordered_map<std::uint32_t, std::uint64_t> chain_lengths_;
};

}  // namespace tenon::profiler
