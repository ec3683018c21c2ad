// One layer of a network, on any device: tenon-hello [DEVICE]
#include <iostream>
#include <stdexcept>
#include <tenon/ops.hpp>
#include <tenon/transfer.hpp>
#include <vector>

int main(int argc, char** argv) try {
  const tenon::Device device = tenon::open_device(argc > 1 ? argv[1] : "");
  const tenon::Stream transfer = device.create_stream("transfer");
  const tenon::Stream compute = device.create_stream("compute");

  const std::vector<float> samples{1, 2, 3, 4, 5, 6};
  const std::vector<float> weights{0.5F, 0, 0, 0, 0, 0.25F};
  tenon::Tensor x = tenon::upload(transfer, samples, {2, 3});
  const tenon::Tensor w = tenon::upload(transfer, weights, {2, 3});

  // The device holds this back until both copies are done. The program places no wait.
  const tenon::Tensor logits = tenon::ops::linear(compute, x, w);
  x = {};  // safe at once: its memory is reused only after the kernel that reads it
  const tenon::Tensor probabilities = tenon::ops::softmax(compute, logits);

  std::cout << device.name() << ':';
  for (const float p : tenon::to_vector<float>(compute, probabilities)) std::cout << ' ' << p;
  std::cout << '\n';
  if (!std::cout.flush()) throw std::runtime_error("cannot write the output");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
