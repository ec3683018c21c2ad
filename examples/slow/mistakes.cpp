// Mistakes that leave the device idle. `mended` shows the change that the finding asks for.
#include "mistakes.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <thread>
#include <utility>

#include "layer.hpp"
#include "tenon/buckets.hpp"
#include "tenon/graph.hpp"
#include "tenon/loader.hpp"
#include "tenon/ops.hpp"
#include "tenon/trace.hpp"
#include "tenon/transfer.hpp"

namespace slow {
namespace {

void note(const Stream& stream, const char* text) {
  std::fprintf(stderr, "tenon-slow: %s %s, so both forms are fine there\n",
               stream.device().name().c_str(), text);
}

// Every batch has another number of rows, and each new shape is compiled.
Step recompile(const Stream& stream, bool mended) {
  if (!stream.device().has(Trait::compiles_per_shape)) note(stream, "does not compile per shape");
  const Layer layer(stream);
  const Buckets buckets = mended ? Buckets({32, 64, 128}) : Buckets();
  const auto run = [=](std::int64_t size) { layer(layer.input().slice(0, 0, size)); };
  warm_up("lengths", buckets, run);
  return [=](int step) { run(buckets.fit(20 + step * 37 % 100)); };
}

// The plugin lacks an operator that a few others can stand in for.
Step host_fallback(const Stream& stream, bool mended) {
  if (stream.device().support("rms_norm").route != tenon::OperatorRoute::host)
    note(stream, "runs rms_norm itself");
  const Layer layer(stream);
  const Tensor gain = full(stream, {width}, 1);
  const Step step = [=](int) {
    const Tensor x = layer();
    const trace::Span span("normalise");
    if (mended) {
      const Tensor squares = ops::sum_of_squares(stream, x, 1).view({rows, 1});
      const Tensor norm = ops::sqrt(stream, ops::affine(stream, squares, 1.0 / width, 1e-5));
      std::ignore = ops::multiply(stream, ops::divide(stream, x, norm), gain);
    } else {
      ops::rms_norm(stream, x, gain);
    }
  };
  step(0);
  return step;
}

// The host waits for the whole device, for fear of overwriting an input that is still being read.
Step device_sync(const Stream& stream, bool mended) {
  const Layer layer(stream);
  fill(stream, layer.input(), 0);
  return [=](int step) {
    layer();
    const trace::Span span("refill");
    if (!mended) stream.device().synchronize();
    fill(stream, layer.input(), step);
  };
}

// A wait placed by hand, for an order that the tensor already brought about.
Step redundant_wait(const Stream& stream, bool mended) {
  const Layer layer(stream);
  const Stream side = stream.device().create_stream("side");
  return [=](int) {
    const trace::Span span("hand over");
    const Tensor x = clone(side, layer.input());
    const Event copied = mended ? Event() : side.record();
    layer(x);
    if (!mended) stream.wait(copied);
    layer(x);
  };
}

// The loss is read as soon as it is asked for, so the device is idle while the host logs it.
Step host_read(const Stream& stream, bool mended) {
  const Layer layer(stream);
  const auto loss = [=] { return ops::max(stream, layer().view({1, rows * width}), 1); };
  const auto logging = layer.typical_time();  // stands for a write to a log server
  return [=, previous = download(stream, loss())](int) mutable {
    const Tensor value = loss();
    const trace::Span span("log loss");
    if (mended) {
      trace::counter("loss", std::exchange(previous, download(stream, value)).read<float>()[0]);
    } else {
      trace::counter("loss", to_vector<float>(stream, value)[0]);
    }
    std::this_thread::sleep_for(logging);
  };
}

// Batches are made in ordinary memory, from which a device cannot copy directly.
Step pageable_copy(const Stream& stream, bool mended) {
  const Layer layer(stream);
  const Shape shape{rows, width};
  // Two, so that one is filled while the other is copied.
  const std::array pinned{empty_pinned(stream.device(), shape),
                          empty_pinned(stream.device(), shape)};
  return [=, pageable = std::vector<float>(rows * width)](int step) mutable {
    const trace::Span span("feed");
    if (mended) {
      std::ranges::fill(pinned[step % 2].write<float>(), static_cast<float>(step));
      copy(stream, pinned[step % 2], layer.input());
    } else {
      std::ranges::fill(pageable, static_cast<float>(step));
      upload_bytes(stream, std::as_bytes(std::span{pageable}), layer.input());
    }
    layer();
  };
}

// One worker reads batches from a source that is slow to answer, such as a network disk.
Step loader_starved(const Stream& stream, bool mended) {
  const Layer layer(stream);
  // So that it is the slower side on any device, it takes as long as twelve layers do.
  const auto source = [delay = 12 * layer.typical_time()](BatchBuilder& batch) {
    std::this_thread::sleep_for(delay);
    std::ranges::fill(batch.add<float>("x", {rows, width}), 1.0F);
  };
  const int workers = mended ? 16 : 1;
  const Loader loader(
      stream.device(), rows, source,
      LoaderOptions().batch_size(rows).epochs(0).workers(workers).depth(workers + 1));
  return [=](int) {
    const trace::Span span("next batch");
    layer(layer(loader.next().at("x")));
  };
}

// Hundreds of kernels, each with less work than it takes to launch it.
Step launch_bound(const Stream& stream, bool mended) {
  const Tensor state = full(stream, {16}, 0);
  const Tensor change = full(stream, {16}, 1e-3);
  const auto integrate = [=] {
    for (int i = 0; i < 400; ++i) ops::add(stream, state, change, state);
  };
  integrate();
  const Graph graph = mended ? capture(stream, integrate) : Graph();
  return [=](int) {
    const trace::Span span("integrate");
    if (mended) {
      graph.replay();
    } else {
      integrate();
    }
  };
}

// The cache is emptied in every step "to save memory", and the next step fills it again.
Step allocator_churn(const Stream& stream, bool mended) {
  const Step step = [=](int) {
    const trace::Span span("scratch");
    full(stream, {4 << 20}, 0);
    if (!mended) stream.device().trim();
  };
  step(0);
  return step;
}

}  // namespace

const std::map<std::string, Mistake>& mistakes() {
  static const std::map<std::string, Mistake> all{{"recompile", recompile},
                                                  {"host_fallback", host_fallback},
                                                  {"device_sync", device_sync},
                                                  {"redundant_wait", redundant_wait},
                                                  {"host_read", host_read},
                                                  {"pageable_copy", pageable_copy},
                                                  {"loader_starved", loader_starved},
                                                  {"launch_bound", launch_bound},
                                                  {"allocator_churn", allocator_churn},
                                                  {"repeated_work", repeated_work},
                                                  {"layout_copies", layout_copies},
                                                  {"padding", padding},
                                                  {"unfused_chain", unfused_chain}};
  return all;
}

}  // namespace slow
