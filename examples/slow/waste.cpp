// Mistakes that keep the device busy with work that nothing needs.
#include "layer.hpp"
#include "mistakes.hpp"
#include "tenon/buckets.hpp"
#include "tenon/map.hpp"

namespace slow {
namespace {

Step warmed_up(const Step& step) {
  step(0);
  return step;
}

}  // namespace

// A weight is stored the other way round, and is turned for every call.
Step repeated_work(const Stream& stream, bool mended) {
  const Tensor stored = full(stream, {1024, 1024}, 1e-3);
  const auto turned = [=] { return contiguous(stream, stored.transpose(0, 1)); };
  const Tensor x = full(stream, {4, 1024}, 1);
  return warmed_up([=, kept = turned()](int step) {
    const trace::Span span("project");
    fill(stream, x, step);
    ops::linear(stream, x, mended ? kept : turned());
  });
}

// A result is copied into another order, for an operator that could read it where it lies.
Step layout_copies(const Stream& stream, bool mended) {
  const Tensor scores = full(stream, {1024, 1024}, 1);
  return warmed_up([=](int step) {
    const trace::Span span("best of each column");
    fill(stream, scores.slice(0, 0, 1), step);
    mended ? ops::max(stream, scores, 0)
           : ops::max(stream, contiguous(stream, scores.transpose(0, 1)), 1);
  });
}

// There is one bucket, which is sized for the longest sample that might come.
Step padding(const Stream& stream, bool mended) {
  const Layer layer(stream);
  const Buckets buckets = mended ? Buckets({24, rows}) : Buckets({rows});
  const auto run = [=](std::int64_t size) { layer(layer.input().slice(0, 0, size)); };
  warm_up("lengths", buckets, run);
  return [=](int step) { run(buckets.fit(17 + step % 5)); };
}

// Each step of a formula is a kernel of its own, which reads and writes the whole tensor.
Step unfused_chain(const Stream& stream, bool mended) {
  const Tensor x = full(stream, {1024, 1024}, 0.5);
  return warmed_up([=](int) {
    const trace::Span span("logistic map");
    if (mended) {
      ops::map(stream, 3.7 * (Expr(x) * (1 - Expr(x))), x);
    } else {
      const Tensor rest = ops::affine(stream, x, -1, 1);
      ops::affine(stream, ops::multiply(stream, x, rest), 3.7, 0, x);
    }
  });
}

}  // namespace slow
