// The tensors of one call of a compiled function, as spans of memory that a graph can be lent.
#pragma once

#include "dispatch/operands.hpp"

namespace torch_tenon {

// All of a tensor but its memory.
struct Layout {
  Layout(const Tensor& tensor, int64_t byte_offset);

  // `start` is in bytes.
  Tensor over(c10::Storage storage, int64_t start = 0) const;

  ScalarType type;
  Ints sizes, strides;
  int64_t offset;  // in bytes
  bool is_conj, is_neg;
};

class Inputs {
 public:
  // Tensors that overlap share a span. Those on the CPU all share one more, the last.
  struct Span {
    const std::byte *begin, *end;
    std::size_t first;  // of its tensors
  };

  // `whole` makes each span a storage, for functions that name offsets in those.
  Inputs(c10::DeviceIndex device, std::vector<Tensor> tensors, bool whole);

  // Calls that have the same one can share a graph.
  const std::string& signature() const { return signature_; }
  c10::DeviceIndex device() const { return device_; }
  const std::vector<Tensor>& tensors() const { return tensors_; }
  // Those on the device.
  const std::vector<Span>& spans() const { return spans_; }

  // The memory of each span. It queues one upload for the CPU's tensors.
  std::vector<View> memory() const;
  // New memory for each span, and tensors that lie in it as the inputs lie in theirs.
  std::vector<View> placeholders() const;
  std::vector<Tensor> tensors_over(const std::vector<c10::Storage>& spans) const;

 private:
  struct Place {
    int64_t span = -1;  // if it has no elements
    int64_t offset = 0;
    int64_t bytes = 0;
  };

  void find_spans(bool whole);
  void sign();

  c10::DeviceIndex device_;
  std::vector<Tensor> tensors_;
  std::vector<Place> places_;
  std::vector<Span> spans_;
  int64_t host_bytes_ = 0;
  std::string signature_;
};

}  // namespace torch_tenon
