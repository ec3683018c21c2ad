// What the tests of the cuda plugin share. Their program is linked to the stand-in driver, and
// plays the part of an application with CUDA code of its own.
#pragma once

#include "reference/reference.hpp"
#include "stand_in/stand_in.hpp"
#include "support/support.hpp"
#include "tenon/hal/graph.h"
#include "tool/inputs.hpp"
#include "tool/launch.hpp"
#include "tool/settings.hpp"

namespace tenon::conform {

using stand_in::Cublas;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

inline const std::string plugin =
    tenon::testing::build_dir() / "lib/tenon/plugins/libtenon_cuda.so";
inline const std::filesystem::path stand_in_folder = tenon::testing::build_dir() / "tests/stand_in";

// The application's own context, current on this thread.
class OwnContext {
 public:
  explicit OwnContext(CUdevice device) : device_(device) {
    cuDevicePrimaryCtxRetain(&handle, device);
    cuCtxPushCurrent(handle);
    cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  }
  OwnContext(const OwnContext&) = delete;
  OwnContext& operator=(const OwnContext&) = delete;
  ~OwnContext() {
    cuStreamDestroy(stream);
    cuCtxPopCurrent(nullptr);
    cuDevicePrimaryCtxRelease(device_);
  }

  CUcontext handle = nullptr;
  CUstream stream = nullptr;

 private:
  CUdevice device_;
};

inline CUcontext current_context() {
  CUcontext context = nullptr;
  cuCtxGetCurrent(&context);
  return context;
}

// Large enough to go to the library.
inline Call product(Inputs& in, int transpose_a, int transpose_b, int accumulate) {
  return {"matmul",
          {in.floats(transpose_a != 0 ? Shape{2, 65, 67} : Shape{2, 67, 65}),
           in.floats(transpose_b != 0 ? Shape{2, 61, 65} : Shape{2, 65, 61}), Array(),
           in.floats({2, 67, 61})},
          {transpose_a, transpose_b, accumulate}};
}

inline std::string wrong_in(const Call& call, const Outcome& outcome) {
  return mismatch(call, 3, outcome.operands[3], reference(call).outputs[3]);
}

// Launches a graph of one kernel, and gives what it computed.
inline Outcome replay(Device& device, Launch& launch) {
  const auto graphs = device.table<tenon_graph_table>(TENON_GRAPH_TABLE, TENON_GRAPH_VERSION);
  const std::vector<std::uint32_t> values(launch.descriptor().operand_count, TENON_NO_VALUE);
  const tenon_graph_command command{sizeof command,       0,       launch.kernel().handle,
                                    &launch.descriptor(), nullptr, values.data()};
  const tenon_graph_command* commands = &command;
  const tenon_graph_description description{sizeof description, 0, 1, 0, &commands};
  tenon_graph* built = nullptr;
  require_ok(graphs.build(device.handle(), &description, &built), "graph.build");
  const std::shared_ptr<tenon_graph> graph(built, [&](tenon_graph* done) {
    drain(device.stream());
    graphs.release(done);
  });
  launch.upload();
  require_ok(graphs.launch(device.stream(), graph.get(), 0), "graph.launch");
  return launch.download();
}

class Cuda : public ::testing::Test {
 protected:
  static void SetUpTestSuite() {
    settings.plugin = plugin;
    load_plugin();
  }

  void TearDown() override {
    EXPECT_EQ(stand_in::live_contexts(), 0);
    EXPECT_EQ(current_context(), nullptr);
    stand_in::set_cublas(Cublas::works);
    stand_in::set_compute_capability(90);
    stand_in::take_launches();
  }

  Inputs in{1};
};

}  // namespace tenon::conform
