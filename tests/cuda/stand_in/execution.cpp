// The stand-in's streams, events, kernels and graphs.
#include <chrono>
#include <cstring>
#include <string_view>

#include "machine.hpp"

namespace stand_in {
namespace {

using Clock = std::chrono::steady_clock;

struct Event : Object {
  unsigned flags = 0;
  Point point;  // of the latest recording
  std::shared_ptr<Clock::time_point> time;

  bool finished() const { return !point.stream || point.stream->finished >= point.count; }
};

struct Function {
  std::string name;
  std::vector<bool> wide;  // for each parameter, whether it has 64 bits
};

struct Module : Object {
  std::string_view image;
  std::deque<Function> functions;
};

struct Graph : Object {
  std::vector<Work> nodes;
};

struct Executable : Object {
  std::vector<Work> nodes;
};

std::shared_ptr<Stream> find_uncaptured(CUstream handle) {
  auto stream = find<Stream>(handle);
  demand(!stream->capture, "the stream is being captured");
  return stream;
}

// A fatbin's header gives its size, and PTX ends with a NUL.
std::string_view whole_image(const void* image) {
  struct {
    std::uint32_t magic;
    std::uint16_t version;
    std::uint16_t header_bytes;
    std::uint64_t bytes;
  } header{};
  std::memcpy(&header, image, sizeof header);
  const auto* text = static_cast<const char*>(image);
  if (header.magic != 0xBA55ED50) {
    demand(std::strstr(text, ".version") != nullptr, "the image is neither a fatbin nor PTX");
    return text;
  }
  demand(reinterpret_cast<std::uintptr_t>(image) % 8 == 0, "the fatbin is not aligned");
  return {text, header.header_bytes + header.bytes};
}

// Reads a kernel's declaration from the PTX in the image.
Function declaration_of(const Module& module, const std::string& name) {
  const std::size_t start = module.image.find(".entry " + name + "(");
  if (start == std::string_view::npos) throw CUDA_ERROR_NOT_FOUND;
  const std::string_view list = module.image.substr(start, module.image.find(')', start) - start);
  Function function{name, {}};
  for (std::size_t at = 0; (at = list.find(".param ", at)) != std::string_view::npos; ++at) {
    function.wide.push_back(list.substr(at).starts_with(".param .u64"));
  }
  return function;
}

// The function, and the module that keeps it valid.
std::pair<const Function*, std::weak_ptr<Object>> find_function(CUfunction handle) {
  for (const auto& [key, object] : machine().objects) {
    const auto* module = dynamic_cast<const Module*>(object.get());
    if (module == nullptr || module->context != &current()) continue;
    for (const Function& function : module->functions) {
      if (static_cast<const void*>(&function) == handle) return {&function, object};
    }
  }
  demand(false, "the function is in no module of the current context");
  return {};
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return enter(__func__, Needs::context, [&] {
    demand(flags == CU_STREAM_NON_BLOCKING, "the stream would wait for the default one");
    *stream = static_cast<CUstream>(add(std::make_shared<Stream>()));
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return enter(__func__, Needs::context, [&] {
    find_uncaptured(stream);
    destroy<Stream>(stream);
  });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return enter(__func__, Needs::context, [&] {
    const bool is_default = is_default_stream(stream);
    demand(is_default || machine().objects.contains(stream), "this is no live stream");
    *context =
        reinterpret_cast<CUcontext>(is_default ? &current() : machine().objects[stream]->context);
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return enter(__func__, Needs::no_capture, [&] {
    const auto stream = find_uncaptured(handle);
    synchronise({stream, stream->queued});
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return enter(__func__, Needs::context, [&] {
    demand(flags == CU_EVENT_WAIT_DEFAULT, "the flag is only for a capture");
    submit(find_uncaptured(stream), [point = find<Event>(event)->point] { run_to(point); });
  });
}

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  return enter(__func__, Needs::context, [&] {
    const auto event = std::make_shared<Event>();
    event->flags = flags;
    *handle = static_cast<CUevent>(add(event));
  });
}

CUresult cuEventDestroy(CUevent event) {
  return enter(__func__, Needs::context, [&] { destroy<Event>(event); });
}

CUresult cuEventRecord(CUevent event_handle, CUstream stream_handle) {
  return enter(__func__, Needs::context, [&] {
    const auto event = find<Event>(event_handle);
    const auto stream = find_uncaptured(stream_handle);
    event->time = std::make_shared<Clock::time_point>();
    submit(stream, [time = event->time] { *time = Clock::now(); });
    event->point = {stream, stream->queued};
  });
}

CUresult cuEventQuery(CUevent event) {
  return enter(__func__, Needs::no_capture, [&] {
    if (!find<Event>(event)->finished()) throw CUDA_ERROR_NOT_READY;
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return enter(__func__, Needs::no_capture, [&] { synchronise(find<Event>(event)->point); });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start_handle, CUevent end_handle) {
  return enter(__func__, Needs::no_capture, [&] {
    const auto start = find<Event>(start_handle);
    const auto end = find<Event>(end_handle);
    if (!start->time || !end->time ||
        ((start->flags | end->flags) & CU_EVENT_DISABLE_TIMING) != 0) {
      throw CUDA_ERROR_INVALID_HANDLE;
    }
    if (!start->finished() || !end->finished()) throw CUDA_ERROR_NOT_READY;
    *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
  });
}

CUresult cuModuleLoadData(CUmodule* handle, const void* image) {
  return enter(__func__, Needs::no_capture, [&] {
    const auto module = std::make_shared<Module>();
    module->image = whole_image(image);
    *handle = static_cast<CUmodule>(add(module));
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return enter(__func__, Needs::no_capture, [&] { destroy<Module>(module); });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  return enter(__func__, Needs::context, [&] {
    const auto module = find<Module>(handle);
    count_creation();
    module->functions.push_back(declaration_of(*module, name));
    *function = reinterpret_cast<CUfunction>(&module->functions.back());
  });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  return enter(__func__, Needs::context, [&] {
    const auto [function, module] = find_function(handle);
    const unsigned threads = block_x * block_y * block_z;
    demand(grid_x >= 1 && grid_x <= INT32_MAX && grid_y >= 1 && grid_y <= 65535 && grid_z >= 1 &&
               grid_z <= 65535,
           "the grid is out of range");
    demand(threads >= 1 && threads <= 1024 && shared_bytes <= 48 << 10, "the block is too large");
    demand(parameters != nullptr && extra == nullptr, "parameters must come in one of two ways");
    Launch launch{function->name, threads, {}};
    for (std::size_t i = 0; i < function->wide.size(); ++i) {
      demand(parameters[i] != nullptr, "a parameter is missing");
      if (function->wide[i]) std::memcpy(&launch.wide_parameters.emplace_back(), parameters[i], 8);
    }
    machine().launches.push_back(std::move(launch));
    submit(find<Stream>(stream), [module = module] {
      demand(!module.expired(), "a kernel runs after its module was unloaded");
    });
  });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return enter(__func__, Needs::context, [&] {
    const auto stream = find_uncaptured(handle);
    count_creation();
    stream->capture.emplace();
    stream->capture_mode = mode;
    stream->capturing_thread = std::this_thread::get_id();
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph_handle) {
  return enter(__func__, Needs::context, [&] {
    const auto stream = find<Stream>(handle);
    demand(stream->capture.has_value(), "the stream is not being captured");
    demand(stream->capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
               stream->capturing_thread == std::this_thread::get_id(),
           "the capture began on another thread");
    const auto graph = std::make_shared<Graph>();
    graph->nodes = std::move(*stream->capture);
    stream->capture.reset();
    *graph_handle = static_cast<CUgraph>(add(graph));
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* handle, CUgraph graph,
                                     unsigned long long /*flags*/) {
  return enter(__func__, Needs::no_capture, [&] {
    const auto executable = std::make_shared<Executable>();
    executable->nodes = find<Graph>(graph)->nodes;
    *handle = static_cast<CUgraphExec>(add(executable));
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return enter(__func__, Needs::context, [&] { destroy<Graph>(graph); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return enter(__func__, Needs::context, [&] { destroy<Executable>(executable); });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream) {
  return enter(__func__, Needs::context, [&] {
    submit(find<Stream>(stream), [executable = find<Executable>(handle)] {
      for (const Work& node : executable->nodes) node();
    });
  });
}
