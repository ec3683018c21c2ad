// Random draws in a graph, which reads each generator's seed and counter from a tensor.
#pragma once

#include <tenon/map.hpp>
#include <thread>

#include "runtime/generator.hpp"

namespace torch_tenon {

class CapturedDraws {
 public:
  // While it lives, the draws of this thread, or of a captured stream, go to `draws`.
  class Scope {
   public:
    explicit Scope(CapturedDraws& draws, const tenon::Stream& of_all_threads = {});
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

    CapturedDraws& draws;
    const tenon::Stream queue;
    const std::thread::id thread = std::this_thread::get_id();
  };

  struct Draw {
    tenon::Expr seed, counter;
  };
  // From the current device's generator, unless one is given. Outside a capture they are numbers.
  static Draw next(const MaybeGenerator& given = {}, std::int64_t counts = 1);
  // The default generator's, as a tensor of two i64.
  static tenon::Tensor next_state(std::int64_t counts);

  // In a scope, a generator's state names that scope and the count of its draws, by a negative
  // counter. These give nothing, and false, outside one.
  static std::optional<RandomState> state_of(const at::Generator& generator);
  static bool set_state(const at::Generator& generator, RandomState state);

  CapturedDraws() = default;
  // Its scope repeats the default generator's draws from that state on.
  explicit CapturedDraws(const tenon::Tensor& state) : sources_{{default_generator(-1), state}} {}

  // Before each replay, which then draws what the eager operators would.
  void renew(const tenon::Stream& queue) const;

 private:
  struct Source {
    at::Generator generator;
    tenon::Tensor state;
    std::int64_t count = 0;
    std::int64_t name = 0;  // for `state_of`
  };
  // Under the scopes' mutex. Null outside a scope.
  static Source* source_for(const at::Generator& generator);

  std::vector<Source> sources_;
};

}  // namespace torch_tenon
