// The loss of connectionist temporal classification, by Tenon's operator.
#include <tenon/call.hpp>

#include "dispatch/registry.hpp"

namespace torch_tenon {
namespace {

using T = const Tensor&;

// Lengths come as a list, or as a tensor on any device.
std::vector<int64_t> lengths_of(const c10::IValue& given) {
  if (!given.isTensor()) return given.toIntVector();
  const Tensor lengths = given.toTensor().to(at::kCPU, at::kLong).contiguous();
  return {lengths.const_data_ptr<int64_t>(), lengths.const_data_ptr<int64_t>() + lengths.numel()};
}

View uploaded(const std::vector<int64_t>& values, const tenon::Shape& shape) {
  std::vector<std::int32_t> narrow;
  for (const int64_t each : values)
    narrow.push_back(std::clamp<int64_t>(each, INT32_MIN, INT32_MAX));
  return tenon::upload(stream(), narrow, shape);
}

// A call, from the arguments `log_probs`, `targets`, `input_lengths` and `target_lengths`.
class Alignment {
 public:
  explicit Alignment(Arguments given) {
    T log_probs = given[0].toTensor();
    require_floats(log_probs);
    if (log_probs.scalar_type() == at::kDouble) throw NotNative{"it is given Double"};
    TORCH_CHECK(log_probs.dim() == 3 && log_probs.numel() > 0,
                "log_probs must be 3-D and not empty");
    const int64_t frames = log_probs.size(0), batch = log_probs.size(1);
    const std::vector<int64_t> input_lengths = lengths_of(given[2]),
                               label_lengths = lengths_of(given[3]);
    TORCH_CHECK(std::ssize(input_lengths) == batch && std::ssize(label_lengths) == batch,
                "input_lengths and target_lengths must be of size batch_size");
    for (int64_t row = 0; row < batch; ++row) {
      TORCH_CHECK(
          input_lengths[row] >= 0 && input_lengths[row] <= frames && label_lengths[row] >= 0,
          "Expected lengths of at least 0 and input_lengths of at most ", frames);
    }
    log_probs_ = tenon::contiguous(
        stream(), tenon::cast(stream(), view(log_probs).transpose(0, 1), DType::f32));
    labels_ = padded(given[1].toTensor(), label_lengths, frames);
    input_lengths_ = uploaded(input_lengths, {batch});
    label_lengths_ = uploaded(label_lengths, {batch});
  }

  const tenon::Shape& shape() const { return log_probs_.shape(); }

  View run(int64_t blank, bool zero_infinity, const View& row_scale = {},
           const View& grad = {}) const {
    TORCH_CHECK(blank >= 0 && blank < shape()[2], "blank must be in label range");
    const View loss = tenon::empty(stream(), {shape()[0]});
    tenon::call(stream(), "ctc_loss",
                {log_probs_, labels_, input_lengths_, label_lengths_, row_scale, loss, grad},
                {{"zero_infinity", zero_infinity}}, {blank});
    return loss;
  }

 private:
  // The labels as rows of one width. The host has the lengths already, so it arranges them.
  static View padded(T targets, const std::vector<int64_t>& lengths, int64_t frames) {
    TORCH_CHECK(
        targets.dim() == 1 || (targets.dim() == 2 && targets.size(0) == std::ssize(lengths)),
        "targets must be concatenated, or have a row for each sample");
    const std::vector<int64_t> all = lengths_of(targets);
    // A label cannot usefully be longer than its input, so that width serves every batch.
    const int64_t width = std::max(std::ranges::max(lengths),
                                   device().has(tenon::Trait::compiles_per_shape) ? frames : 1);
    std::vector<int64_t> rows(lengths.size() * width, 0);
    int64_t start = 0;
    for (std::size_t row = 0; row < lengths.size(); ++row) {
      const int64_t room = targets.dim() == 2 ? targets.size(1) : std::ssize(all) - start;
      TORCH_CHECK(lengths[row] <= room, "targets has fewer labels than target_lengths says");
      const std::span label = std::span(all).subspan(start, lengths[row]);
      TORCH_CHECK(std::ranges::all_of(label, [](int64_t each) { return each >= 0; }),
                  "a label cannot be negative");
      std::ranges::copy(label, rows.begin() + static_cast<int64_t>(row) * width);
      start += targets.dim() == 2 ? room : lengths[row];
    }
    return uploaded(rows, {std::ssize(lengths), width});
  }

  View log_probs_, labels_, input_lengths_, label_lengths_;
};

// PyTorch zeroes an infinite loss itself. The gradient needs none of the forward pass's work.
void forward(Arguments given, T, Results& results) {
  const ScalarType type = given[0].toTensor().scalar_type();
  const View loss = Alignment(given).run(given[4].toInt(), /*zero_infinity=*/false);
  results = {wrap(tenon::cast(stream(), loss, dtype_of(type))), new_tensor({0}, type)};
}

void backward(Arguments given, T, Results& results) {
  T log_probs = given[1].toTensor();
  const Alignment alignment(given.slice(1));
  const View grad = tenon::empty(stream(), alignment.shape());
  alignment.run(given[7].toInt(), given[8].toBool(),
                computed(as(view(given[0].toTensor()), DType::f32)), grad);
  results = {assign(new_like(log_probs, log_probs.scalar_type()), grad.transpose(0, 1))};
}

KERNELS {
  define_body({"_ctc_loss", "_ctc_loss.Tensor"}, forward);
  define_body({"_ctc_loss_backward", "_ctc_loss_backward.Tensor"}, backward);
}

}  // namespace
}  // namespace torch_tenon
