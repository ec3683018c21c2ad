// A function of tensors as a fused graph, whose replays give results that are the caller's own.
#pragma once

#include <mutex>
#include <tenon/graph.hpp>

#include "graphs/draws.hpp"
#include "graphs/inputs.hpp"

namespace torch_tenon {

class Replay {
 public:
  using Function = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

  // Captures the function, on tensors that are laid out as the inputs. Nothing runs.
  Replay(const Inputs& inputs, const Function& function);

  // The inputs have the signature of the first ones.
  std::vector<Tensor> operator()(const Inputs& inputs);

  std::size_t command_count() const { return graph_.command_count(); }
  // Frees what it keeps for the next replay.
  void rest();

 private:
  struct Output {
    enum class Kind : std::uint8_t { input, in_span, in_result } kind;
    std::size_t number;
    Layout layout;
  };
  struct Result {
    std::size_t bytes;
    c10::Storage spare;
  };

  std::vector<View> record(const Inputs& inputs, const Function& function);
  static c10::Storage storage_for(Result& result);

  std::mutex mutex_;
  std::vector<Output> outputs_;
  std::vector<Result> results_;
  CapturedDraws draws_;
  tenon::Graph graph_;
};

}  // namespace torch_tenon
