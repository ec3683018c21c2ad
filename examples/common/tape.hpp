// Backward passes by recording: each layer notes how to pass its gradient on, and the notes are
// played in reverse. All of it only queues commands, so a graph can capture a whole step.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "tenon/tensor.hpp"

namespace tenon::examples {

// A shared handle to the sum of the gradients that a value has been given. The empty handle stands
// for a value that needs none.
class Gradient {
 public:
  Gradient() = default;
  explicit Gradient(DType dtype) : sum_(std::make_shared<Tensor>()), dtype_(dtype) {}
  explicit operator bool() const { return sum_ != nullptr; }

  DType dtype() const { return dtype_; }
  // Adds `part`, and may keep and overwrite it: give it to no one else.
  void add(const Stream& stream, const Tensor& part) const;
  // Gives the sum away, and starts anew. Empty if nothing was added.
  Tensor take() const { return std::move(*sum_); }

 private:
  std::shared_ptr<Tensor> sum_;
  DType dtype_ = DType::f32;
};

// `Variable{tensor}` is an input or a frozen weight, and `Variable{}` an absent bias.
struct Variable {
  Tensor value;
  Gradient gradient{};
};

class Tape {
 public:
  // Without `training` nothing is noted, so activations are freed as soon as they are used.
  Tape(Stream stream, bool training) : stream_(std::move(stream)), training_(training) {}

  const Stream& stream() const { return stream_; }
  bool training() const { return training_; }

  using Backward = std::function<void(const Stream&, const Tensor& grad)>;

  // Makes a layer's result. If one of `inputs` needs a gradient, `backward` is later given the
  // result's, as its own, to pass on to them.
  Variable record(Tensor result, std::initializer_list<Gradient> inputs, Backward backward);

  // Passes the gradients that a loss has added back to the parameters, and forgets the notes.
  void backward();

 private:
  struct Note {
    Gradient result;
    Backward backward;
  };

  Stream stream_;
  bool training_;
  std::vector<Note> notes_;
};

}  // namespace tenon::examples
