// Recording a function that most likely queues what it did before.
#pragma once

#include <string>

#include "graphs/recording.hpp"

namespace tenon::detail {

// While the commands are those of the earlier recording, it copies none and allocates nothing. It
// takes one thread's commands.
class Comparison final : public Recorder {
 public:
  // `earlier` came from a Comparison, and does not leak. Without one, all is recorded.
  explicit Comparison(std::shared_ptr<const Recording> earlier);

  bool has(const Sketch& command) override;
  void add(Recorded command) override;
  // Once the function has returned, and its tensors have gone. See `Recording` for `ports`.
  void finish(std::vector<Tensor> ports);

  // Whether running the earlier recording, with `functions`, does what the function has asked for.
  bool repeats() const { return earlier_ != nullptr; }
  // The first, such as "affine is given another value for scale: 3, not 2".
  const std::string& difference() const { return difference_; }
  // No recording gets these, so whatever they hold is let go with this object.
  const Recording::Functions& functions() const { return functions_; }
  // Of this call, with its own tensors. It can be taken once.
  std::shared_ptr<Recording> take_recording(const Stream& stream);

 private:
  std::string find_difference(const Sketch& now);
  bool is_next(const TensorState* now);
  bool holds_alone() const;
  void part(std::string difference);

  std::shared_ptr<const Recording> earlier_;  // null from the first difference on
  std::vector<Tensor> own_;  // for each of its values that was made inside, this call's
  std::size_t count_ = 0;    // of commands so far
  std::size_t operand_count_ = 0;
  std::vector<Tensor> ports_;
  Recording::Functions functions_;
  std::string difference_;
};

}  // namespace tenon::detail
