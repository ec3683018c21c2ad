// The stand-in's streams, events and graphs.
#include <chrono>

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
    submit(stream, [time = event->time] {
      *time =
          (machine().time_is_held ? Clock::time_point() : Clock::now()) + machine().skipped_time;
    });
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
