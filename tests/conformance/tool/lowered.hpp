// Runs a call as its lowering. Each step is a launch of its own, with guards, and the tensors
// between the steps are kept on the host.
#pragma once

#include "lowering/recipe.hpp"
#include "tool/launch.hpp"

namespace tenon::conform {

class Lowered {
 public:
  struct Options {
    bool by_reference = false;  // the reference computes a step that the plugin declines
    bool check_steps = false;   // each step's results are compared with its own reference
  };

  Lowered(Device& device, Options options) : device_(device), options_(options) {}

  // Nothing if the call has no lowering, or a step cannot be run. Throws if a step is not a valid
  // call, or goes wrong.
  std::optional<Outcome> run(const Call& call, const Arrangement& arrangement, int depth = 0);
  // The same, with a recipe whose operands are the call's as they are arranged.
  std::optional<Outcome> follow(const lowering::Recipe& recipe, const Call& call,
                                const Arrangement& arrangement = {}, int depth = 0);

  // The first step that the plugin declined, and why; empty if there was none.
  const std::string& declined() const { return declined_; }

 private:
  std::optional<Outcome> run_step(const Call& step, const Arrangement& arrangement, int depth);

  Device& device_;
  Options options_;
  std::string declined_;
};

}  // namespace tenon::conform
