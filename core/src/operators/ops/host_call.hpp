// A device's call as a host step, which makes the same call on the CPU.
#pragma once

#include "operators/commands/recorder.hpp"
#include "operators/ops/call.hpp"

namespace tenon::detail {

// It starts with the call's operands, and has the call's scalars and then its attributes.
Recorded step_for(const Call& call);

// The call that such a step stands for.
class HostCall {
 public:
  // Plain copies are all that every plugin has, so whole byte spans come to the host, gaps
  // included. Operands that share a storage share a span, which keeps interleaved results and work
  // in place.
  struct Span {
    const TensorState* member;
    std::uint64_t begin;
    std::uint64_t end;
    bool needed;  // false if it is only overwritten

    Tensor bytes() const { return byte_view(*member, begin, end - begin); }
  };

  HostCall(const hal::Schema& called, const Recorded& step);

  // Queues the call on copies of the spans, which `fill` is given to fill. Returns its operands.
  std::vector<Tensor> run_on(const Stream& cpu,
                             const std::function<void(const Span&, const Tensor&)>& fill) const;

  const hal::Schema& schema;
  const Wording wording;
  const std::span<const tenon_scalar> scalars;
  std::vector<std::int64_t> attributes;
  std::vector<Tensor> operands;
  std::vector<Span> spans;
};

}  // namespace tenon::detail
