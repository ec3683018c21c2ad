// ResNet-18 with the weights of timm or torchvision, on the device that TENON_DEVICE names.
#include <iostream>
#include <stdexcept>
#include <string>
#include <tenon/checkpoint.hpp>
#include <tenon/convolution.hpp>
#include <tenon/math.hpp>
#include <tenon/transfer.hpp>

namespace {

namespace ops = tenon::ops;
using tenon::Tensor;

constexpr const char* usage =
    "usage: tenon-resnet MODEL IMAGES.npy [LOGITS.npy]\n"
    "Prints each image's five likeliest ImageNet classes, and saves the logits if asked.\n"
    "MODEL is a safetensors file or its folder. IMAGES holds RGB values from 0 to 1, as floats\n"
    "[B, 3, H, W].";

struct ResNet {
  tenon::Stream stream;
  tenon::NamedTensors weights;

  // A convolution, and its batch norm.
  Tensor layer(const Tensor& x, const std::string& conv, const std::string& norm,
               int stride) const {
    const Tensor& weight = weights[conv + ".weight"];
    const auto options =
        ops::ConvolutionOptions().stride({stride}).padding({weight.extent(-1) / 2});
    const Tensor y = ops::convolution(stream, x, weight, {}, options);
    return ops::batch_norm(stream, y, weights[norm + ".running_mean"],
                           weights[norm + ".running_var"], weights[norm + ".weight"],
                           weights[norm + ".bias"]);
  }

  Tensor block(const Tensor& x, const std::string& name, int stride) const {
    const Tensor inner = ops::relu(stream, layer(x, name + "conv1", name + "bn1", stride));
    const Tensor change = layer(inner, name + "conv2", name + "bn2", 1);
    const Tensor kept =
        stride == 1 ? x : layer(x, name + "downsample.0", name + "downsample.1", stride);
    return ops::map(stream, tenon::expr::maximum(kept + change, 0));
  }

  Tensor logits(const Tensor& images) const {
    const Tensor mean = upload(stream, std::array{0.485F, 0.456F, 0.406F}, {3, 1, 1});
    const Tensor deviation = upload(stream, std::array{0.229F, 0.224F, 0.225F}, {3, 1, 1});
    Tensor x = layer(ops::map(stream, (images - mean) / deviation), "conv1", "bn1", 2);
    x = ops::max_pool(stream, ops::relu(stream, x), {3, 3}, {2}, {1});
    for (int stage = 1; stage <= 4; ++stage) {
      const std::string name = "layer" + std::to_string(stage) + ".";
      for (int i = 0; weights.contains(name + std::to_string(i) + ".conv1.weight") || i < 2; ++i) {
        x = block(x, name + std::to_string(i) + ".", stage > 1 && i == 0 ? 2 : 1);
      }
    }
    return ops::linear(stream, ops::mean(stream, x, {2, 3}), weights["fc.weight"],
                       weights["fc.bias"]);
  }
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3 || argc > 4) throw std::runtime_error(usage);
  const tenon::Stream stream = tenon::open_device().create_stream();
  const auto as_f32 = tenon::LoadOptions().cast(tenon::DType::f32);
  const tenon::NamedTensors file = load(stream, argv[2], as_f32);
  const Tensor images = file.size() == 1 ? file.begin()->second : Tensor{};
  if (!images || images.dtype() != tenon::DType::f32 || images.rank() != 4 ||
      images.extent(1) != 3) {
    throw std::runtime_error(std::string(argv[2]) + " must hold one tensor of floats [B, 3, H, W]");
  }
  const Tensor logits = ResNet{stream, load(stream, argv[1], as_f32)}.logits(images);
  if (argc == 4) save(stream, argv[3], {{"logits", logits}});

  const auto [best, classes] = ops::top_k(stream, ops::softmax(stream, logits), 5);
  const auto chances = tenon::to_vector<float>(stream, best);
  const auto numbers = tenon::to_vector<int>(stream, classes);
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    std::cout << numbers[i] << " (" << chances[i] << (i % 5 == 4 ? ")\n" : "), ");
  }
  if (!std::cout.flush()) throw std::runtime_error("cannot write the output");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
