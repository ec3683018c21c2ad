// One call of a cached function: run as it is, or recorded with places for its arguments.
#pragma once

#include <unordered_map>

#include "graphs/comparison.hpp"
#include "operators/tensor/watch.hpp"
#include "tenon/graph.hpp"

namespace tenon::detail {

using Tensors = std::vector<Tensor>;

struct FunctionCall {
  const Stream& stream;
  const GraphCache::Function& function;
  const Tensors& arguments;
  const Tensors& bound;

  // The dtypes, shapes and strides, and which memory each bound tensor views.
  std::vector<std::int64_t> signature() const;
  Tensors run_eagerly() const;
  // Calls the function and runs nothing. `earlier`, if any, is of a call with this signature.
  std::shared_ptr<Comparison> compare_with(std::shared_ptr<const Recording> earlier) const;
};

// A recording whose ports are the places of the arguments, and then the results.
class RecordedCall {
 public:
  // Takes the recording from `seen`. Throws if the function writes an argument.
  RecordedCall(const FunctionCall& call, Comparison& seen);

  // The tensors that it uses from outside.
  std::vector<Watch::Target> targets() const;

  // Throws if an argument's own memory is written before the argument is last read.
  void check(const Tensors& arguments) const;
  void copy_in(const Tensors& arguments) const;
  Tensors new_results() const;
  void copy_out(const Tensors& results) const;

  // For a function that has kept tensors, in a call that is to run nothing: gives them their values
  // if they are constants that it makes once. Otherwise they stay without memory.
  void set_up(const FunctionCall& call, const Recording::Functions& functions) const;

  // With no graph. It sets `begun` once it has all the room that it needs.
  Tensors run_once(const Tensors& arguments, const Recording::Functions& functions,
                   bool& begun) const;

  std::shared_ptr<Recording> recording;

 private:
  struct Write {
    const TensorState* view;
    std::size_t command;
  };

  std::size_t argument_count_;
  std::vector<std::size_t> last_reads_;                    // of each argument
  std::unordered_multimap<std::uintptr_t, Write> writes_;  // by `Place::memory`
};

}  // namespace tenon::detail
