// One tensor passes through several vendors' devices in one process, and each doubles it:
//   tenon-relay cpu opencl npusim
// With no names it visits every device.
#include <iostream>
#include <stdexcept>
#include <string>
#include <tenon/ops.hpp>
#include <tenon/runtime.hpp>
#include <tenon/transfer.hpp>
#include <vector>

int main(int argc, char** argv) try {
  std::vector<std::string> names(argv + 1, argv + argc);
  if (names.empty()) names = tenon::list_devices();

  tenon::Tensor x;
  for (const std::string& name : names) {
    const tenon::Stream stream = tenon::open_device(name).create_stream();
    // A tensor keeps its device open, and cloning waits for whatever still writes it there.
    x = x ? tenon::clone(stream, x) : tenon::upload(stream, std::vector<float>{1, 2, 3}, {3});
    x = tenon::ops::add(stream, x, x);

    std::cout << x.device().name() << ':';
    for (const float value : tenon::to_vector<float>(stream, x)) std::cout << ' ' << value;
    std::cout << '\n';
  }
  if (!std::cout.flush()) throw std::runtime_error("cannot write the output");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
