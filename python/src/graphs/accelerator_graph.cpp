// `torch.accelerator.Graph`, which records every thread's work on the current stream.
#include <ATen/core/GraphImplInterface.h>

#include <tenon/graph.hpp>

#include "graphs/draws.hpp"
#include "runtime/devices.hpp"
#include "runtime/errors.hpp"

namespace torch_tenon {
namespace {

class AcceleratorGraph final : public at::GraphImplInterface {
 public:
  explicit AcceleratorGraph(const at::GraphImplArgs&) {}

  void capture_begin(c10::MempoolId_t, at::GraphCaptureMode) override {
    TORCH_CHECK(!graph_ && !open_, "this Graph has been captured already; call reset() first");
    device_ = current_device();
    queue_ = stream();
    draws_ = {};
    translating([&] { open_.emplace(queue_, draws_); });
  }

  void capture_end() override {
    TORCH_CHECK(open_, "capture_end() is called without capture_begin()");
    const tenon::Capture capture = open_->capture;
    open_.reset();
    graph_ = translating([&] { return capture.end(); });
  }

  void replay() override {
    TORCH_CHECK(graph_, "replay() is called without a capture that has ended well");
    const OnDevice on(device_);
    translating([&] {
      // The program's events and waits are on its current stream.
      const tenon::Stream& current = stream();
      if (current != queue_) queue_.wait(current.record());
      draws_.renew(queue_);
      graph_.replay();
      if (current != queue_) current.wait(queue_.record());
    });
  }

  void reset() override {
    open_.reset();
    graph_ = {};
    draws_ = {};
  }

  void instantiate() override {}
  // All graphs of a stream share their temporaries' memory.
  c10::MempoolId_t pool() const override { return {0, 0}; }
  void enable_debug_mode() override {}
  void debug_dump(const std::string&) override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "Tenon dumps no graphs; tenon-prof shows their kernels");
  }

 private:
  struct Open {
    Open(const tenon::Stream& queue, CapturedDraws& draws)
        : capture(tenon::begin_capture(queue)), scope(draws, queue) {}

    CapturedStreams streams;
    tenon::Capture capture;
    CapturedDraws::Scope scope;
  };

  c10::DeviceIndex device_ = 0;
  tenon::Stream queue_;
  CapturedDraws draws_;
  std::optional<Open> open_;
  tenon::Graph graph_;
};

}  // namespace
}  // namespace torch_tenon

namespace at {
REGISTER_GRAPH_IMPL(TENON, torch_tenon::AcceleratorGraph)
}  // namespace at
