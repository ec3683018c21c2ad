// The layers of convolutional networks, as PyTorch has them. The conventions are those of ops.hpp.
// `x` is [B, C, positions...], with one to three axes of positions; for channels that come last in
// memory, pass a `permute`d view. A stride, padding or dilation has one value, or one for each
// axis.
#pragma once

#include <cstdint>
#include <memory>

#include "tenon/rounding.hpp"

namespace tenon::detail {
struct ConvolutionSettings;
}

namespace tenon::ops {

class TENON_API ConvolutionOptions {
 public:
  ConvolutionOptions& stride(const Shape& stride);
  // Zeros on both sides.
  ConvolutionOptions& padding(const Shape& padding);
  ConvolutionOptions& dilation(const Shape& dilation);
  ConvolutionOptions& groups(std::int64_t groups);
  // Lengthens the result of `transposed_convolution`, by less than the stride.
  ConvolutionOptions& output_padding(const Shape& padding);
  ConvolutionOptions& rounding(Rounding rounding);

 private:
  friend struct detail::ConvolutionSettings;
  std::shared_ptr<const detail::ConvolutionSettings> settings_;
};

// `weight` is [O, C / groups, taps...], and `bias` [O].
TENON_API Tensor convolution(const Stream& stream, const Tensor& x, const Tensor& weight,
                             const Tensor& bias = {}, const ConvolutionOptions& options = {},
                             const Tensor& out = {});
// `weight` is [C, O / groups, taps...], and `bias` [O].
TENON_API Tensor transposed_convolution(const Stream& stream, const Tensor& x, const Tensor& weight,
                                        const Tensor& bias = {},
                                        const ConvolutionOptions& options = {},
                                        const Tensor& out = {});

// The gradients of `convolution`. That for `bias` is the sum of `grad_out` over all axes but 1.
TENON_API Tensor convolution_backward_input(const Stream& stream, const Tensor& grad_out,
                                            const Tensor& weight, const Shape& x_shape,
                                            const ConvolutionOptions& options = {},
                                            const Tensor& out = {});
TENON_API Tensor convolution_backward_weight(const Stream& stream, const Tensor& x,
                                             const Tensor& grad_out, const Shape& weight_shape,
                                             const ConvolutionOptions& options = {},
                                             const Tensor& out = {});

// Pooling over as many of the last axes as `window` has. The stride defaults to the window, and the
// padding is at most half of it. Padding never wins a maximum, and counts as 0 in an average.
TENON_API Tensor max_pool(const Stream& stream, const Tensor& x, const Shape& window,
                          const Shape& stride = {}, const Shape& padding = {},
                          const Tensor& out = {});
TENON_API Tensor average_pool(const Stream& stream, const Tensor& x, const Shape& window,
                              const Shape& stride = {}, const Shape& padding = {},
                              const Tensor& out = {});

// Normalises each channel of `x` [B, C, ...] by `mean` and `variance`. All others are [C].
TENON_API Tensor batch_norm(const Stream& stream, const Tensor& x, const Tensor& mean,
                            const Tensor& variance, const Tensor& weight = {},
                            const Tensor& bias = {}, double epsilon = 1e-5, const Tensor& out = {});

}  // namespace tenon::ops
