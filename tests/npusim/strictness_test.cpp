// A careless host, talking to the ABI directly: the simulator must catch each of its mistakes.
#include "npusim/control.hpp"
#include "tenon/hal/gc.h"
#include "tenon/hal/graph.h"
#include "tenon/hal/profiler.h"
#include "tenon/runtime.hpp"

namespace tenon::testing {
namespace {

class CarelessHost {
 public:
  explicit CarelessHost(const char* option = "seed=0") {
    static int made = 0;
    label = "careless" + std::to_string(++made);
    list_devices();  // gives the plugin a host to log through
    set_log_sink([](LogLevel, std::string_view) {});
    const std::string labelled = "label=" + label;
    const char* const options[]{labelled.c_str(), "lag=3600000", option, nullptr};
    EXPECT_EQ(plugin.open_device(0, options, &device), TENON_OK);
    plugin.create_stream(device, &first);
    plugin.create_stream(device, &second);
    a = allocate(TENON_MEMORY_DEVICE);
    b = allocate(TENON_MEMORY_DEVICE);
  }
  CarelessHost(const CarelessHost&) = delete;
  CarelessHost& operator=(const CarelessHost&) = delete;
  ~CarelessHost() { set_log_sink({}); }

  template <typename Table>
  const Table& table(const char* name) const {
    return *static_cast<const Table*>(plugin.find_table(device, name, 1));
  }
  const tenon_kernels_table& kernels() const { return table<tenon_kernels_table>("kernels"); }
  const tenon_gc_table& gc() const { return table<tenon_gc_table>("gc"); }
  const tenon_graph_table& graphs() const { return table<tenon_graph_table>("graph"); }
  std::string complaint() const { return npusim_control().first_complaint(label.c_str()); }

  tenon_buffer* allocate(std::int32_t kind, std::uint64_t bytes = 1024) {
    tenon_buffer* buffer = nullptr;
    plugin.allocate(device, kind, bytes, &buffer, &address);
    return buffer;
  }
  static tenon_copy copy_of(tenon_buffer* source, tenon_buffer* target, std::uint64_t at = 0) {
    return {sizeof(tenon_copy), 0, target, at, source, 0, 16};
  }
  void copy(tenon_stream* stream, tenon_buffer* source, tenon_buffer* target,
            std::uint64_t at = 0) {
    const tenon_copy command = copy_of(source, target, at);
    plugin.copy(stream, &command);
  }
  tenon_event* record(tenon_stream* stream) {
    tenon_event* event = nullptr;
    plugin.record_event(stream, 0, &event);
    return event;
  }
  void finish(tenon_stream* stream) {
    tenon_event* event = record(stream);
    plugin.wait_event(event);
    plugin.release_event(event);
  }

  // Fills 4 floats of `a`, with the operand as `spoil` leaves it.
  tenon_kernel* fill(const std::function<void(tenon_tensor&)>& spoil) {
    const std::int64_t four = 4, one = 1;
    const tenon_operand_type type{sizeof type, TENON_F32, 1, TENON_LAYOUT_CONTIGUOUS, &four};
    const tenon_operand_type* const types[]{&type};
    const tenon_signature signature{sizeof signature, 1, "fill", 1, 0, types};
    tenon_kernel* kernel = nullptr;
    std::uint32_t flags = 0;
    kernels().prepare(device, &signature, &kernel, &flags);
    tenon_tensor tensor{sizeof tensor, TENON_F32, 1, 0, a, 0, 0, &four, &one};
    spoil(tensor);
    const tenon_tensor* const operands[]{&tensor};
    const tenon_scalar bits{};
    const tenon_launch launch{sizeof launch, 1, 1, operands, &bits};
    kernels().launch(first, kernel, &launch);
    return kernel;
  }

  // A graph that copies from `a` to `b`, which have these roles.
  tenon_graph* graph(std::int32_t role_of_a, std::int32_t role_of_b) {
    const tenon_copy command = copy_of(a, b);
    const tenon_graph_value from{sizeof from, role_of_a, a, 0, 16};
    const tenon_graph_value to{sizeof to, role_of_b, b, 0, 16};
    const tenon_graph_value* const values[]{&from, &to};
    const std::uint32_t indices[]{0, 1};
    const tenon_graph_command node{.size = sizeof node, .copy = &command, .values = indices};
    const tenon_graph_command* const nodes[]{&node};
    const tenon_graph_description description{sizeof description, 0, 1, 2, nodes, values};
    tenon_graph* built = nullptr;
    graphs().build(device, &description, &built);
    return built;
  }

  const tenon_plugin& plugin = npusim_plugin();
  std::string label;
  tenon_device* device = nullptr;
  tenon_stream *first = nullptr, *second = nullptr;
  tenon_buffer *a = nullptr, *b = nullptr;
  void* address = nullptr;  // of the newest buffer
};

struct Mistake {
  const char* complaint;
  void (*make)(CarelessHost&);
  const char* option = "seed=0";
};

using Host = CarelessHost;
constexpr std::int64_t two = 2;

constexpr Mistake mistakes[]{
    {"size is zero", [](Host& h) { h.allocate(TENON_MEMORY_DEVICE, 0); }},
    {"outside a buffer of 1024", [](Host& h) { h.copy(h.first, h.a, h.b, 1009); }},
    {"ranges overlap", [](Host& h) { h.copy(h.first, h.a, h.a, 8); }},
    {"both buffers are pinned",
     [](Host& h) {
       h.copy(h.first, h.allocate(TENON_MEMORY_PINNED), h.allocate(TENON_MEMORY_PINNED));
     }},
    {"buffer was released",
     [](Host& h) { h.plugin.deallocate(h.device, h.a), h.copy(h.first, h.a, h.b); }},
    {"another device", [](Host& h) { h.copy(h.first, Host().a, h.b); }},
    {"not seen the buffer's last use",
     [](Host& h) {
       h.copy(h.first, h.a, h.b);
       npusim_control().settle(h.label.c_str());  // that it has finished is mere luck
       h.plugin.deallocate(h.device, h.a);
     }},
    {"not seen its commands finish",
     [](Host& h) { h.copy(h.first, h.a, h.b), h.plugin.destroy_stream(h.first); }},
    {"2 buffers, 2 streams", [](Host& h) { h.plugin.close_device(h.device); }},
    {"a race", [](Host& h) { h.copy(h.first, h.a, h.b), h.copy(h.second, h.b, h.a, 512); }},
    {"a race", [](Host& h) { h.copy(h.first, h.a, h.b), h.copy(h.second, h.a, h.b, 512); },
     "divisible=0"},
    // The first stream's second write lies across the end of its first, which alone is awaited.
    {"a race",
     [](Host& h) {
       h.copy(h.first, h.a, h.b);
       h.plugin.stream_wait_event(h.second, h.record(h.first));
       h.copy(h.first, h.a, h.b, 8), h.copy(h.second, h.a, h.b, 23);
     }},
    {"on stream 3 and may not have finished",
     [](Host& h) {
       h.copy(h.first, h.a, h.b);
       h.finish(h.first);
       h.plugin.destroy_stream(h.first);
       h.plugin.create_stream(h.device, &h.first);
       h.copy(h.first, h.a, h.b), h.copy(h.second, h.a, h.b);
     }},
    {"shape is not as prepared", [](Host& h) { h.fill([](auto& t) { t.shape = &two; }); }},
    {"layout class", [](Host& h) { h.fill([](auto& t) { t.strides = &two; }); }},
    {"not aligned", [](Host& h) { h.fill([](auto& t) { t.allocation_offset = 256; }); }},
    {"tail padding", [](Host& h) { h.fill([](auto& t) { t.view_offset = 1000; }); }},
    {"size is too small", [](Host& h) { h.fill([](auto& t) { t.size = 8; }); }},
    {"last launch finish", [](Host& h) { h.kernels().release(h.fill([](auto&) {})); }},
    {"not ordered after that use",
     [](Host& h) { h.copy(h.first, h.a, h.b), h.gc().release(h.second, h.a); }},
    {"not ordered after that call",
     [](Host& h) { h.gc().allocate(h.first, 64, &h.a, &h.address), h.copy(h.second, h.a, h.b); }},
    {"writes an input", [](Host& h) { h.graph(TENON_VALUE_INPUT, TENON_VALUE_INPUT); }},
    {"another stream before",
     [](Host& h) {
       tenon_graph* graph = h.graph(TENON_VALUE_INPUT, TENON_VALUE_OUTPUT);
       for (tenon_stream* stream : {h.first, h.second}) h.graphs().launch(stream, graph, 0);
     }},
    {"constant changed",
     [](Host& h) {
       tenon_graph* graph = h.graph(TENON_VALUE_CONSTANT, TENON_VALUE_OUTPUT);
       h.graphs().launch(h.first, graph, 0);
       h.fill([](auto&) {});
       h.graphs().launch(h.first, graph, 0);
       h.finish(h.first);
     }},
};

TEST(Strictness, EachMistakeIsNamed) {
  for (const Mistake& mistake : mistakes) {
    CarelessHost host(mistake.option);
    mistake.make(host);
    EXPECT_THAT(host.complaint(), ::testing::HasSubstr(mistake.complaint));
  }
}

TEST(Strictness, WhatTheContractAllowsDrawsNoComplaint) {
  CarelessHost host;
  host.copy(host.first, host.a, host.b);
  host.copy(host.second, host.a, host.b, 512);
  tenon_event* event = host.record(host.first);
  host.plugin.stream_wait_event(host.second, event);
  host.plugin.release_event(event);
  host.copy(host.second, host.b, host.a);
  host.gc().release(host.second, host.a);
  host.finish(host.second);
  host.plugin.deallocate(host.device, host.b);
  host.plugin.destroy_stream(host.first);
  host.plugin.destroy_stream(host.second);
  host.plugin.close_device(host.device);
  EXPECT_EQ(host.complaint(), "");
  EXPECT_EQ(npusim_control().count(host.label.c_str(), NPUSIM_LIVE_HANDLES), 0U);
}

TEST(Strictness, ALaterWriteRacesOnlyWhereItLies) {
  CarelessHost host;
  host.copy(host.first, host.a, host.b, 16);
  host.plugin.stream_wait_event(host.second, host.record(host.first));
  host.copy(host.first, host.a, host.b, 24);
  host.copy(host.second, host.a, host.b, 8);
  host.copy(host.second, host.a, host.b, 40);
  EXPECT_EQ(host.complaint(), "");
}

TEST(Strictness, EventsAreFewAndTheirHandlesComeBack) {
  CarelessHost host("events=16");
  tenon_event* last = nullptr;
  for (int i = 0; i < 16; ++i) last = host.record(host.first);
  EXPECT_EQ(host.record(host.first), nullptr);
  host.plugin.release_event(last);
  EXPECT_EQ(host.record(host.second), last);
}

TEST(Strictness, AGraphsTemporaryIsGoneAfterIt) {
  CarelessHost host;
  host.fill([](auto&) {});
  host.graphs().launch(host.first, host.graph(TENON_VALUE_INPUT, TENON_VALUE_TEMPORARY), 0);
  tenon_buffer* pinned = host.allocate(TENON_MEMORY_PINNED);
  host.copy(host.first, host.a, pinned);
  host.copy(host.first, host.b, pinned, 16);
  host.finish(host.first);
  EXPECT_EQ(static_cast<const std::int32_t*>(host.address)[0], 0);
  EXPECT_EQ(static_cast<const std::int32_t*>(host.address)[4], -1);
}

// Which of two streams' unordered commands run first, as a string of 16 winners.
std::string winners(const char* seed) {
  CarelessHost host(seed);
  tenon_buffer* pinned = host.allocate(TENON_MEMORY_PINNED);
  host.fill([](auto&) {});
  host.finish(host.first);
  std::string result;
  for (int round = 0; round < 16; ++round) {
    for (int i = 0; i < 4; ++i) {
      host.copy(host.first, host.a, pinned);
      host.copy(host.second, host.b, pinned);
    }
    npusim_control().settle(host.label.c_str());
    result += *static_cast<const char*>(host.address) == 0 ? 'b' : 'a';
  }
  return result;
}

TEST(Scheduling, FollowsTheSeed) {
  EXPECT_EQ(winners("seed=1"), winners("seed=1"));
  EXPECT_NE(winners("seed=1"), winners("seed=2"));
  EXPECT_THAT(winners("seed=1"), ::testing::ContainsRegex("ab|ba"));
}

TEST(Scheduling, AHeldStreamStartsNothingAndLossFailsItsEvents) {
  CarelessHost host;
  const Gate gate(host.label, 1);
  tenon_event *held = host.record(host.first), *free = host.record(host.second);
  EXPECT_EQ(host.plugin.query_event(free), TENON_BUSY);
  npusim_control().settle(host.label.c_str());
  EXPECT_EQ(host.plugin.query_event(held), TENON_BUSY);
  npusim_control().lose_device(host.label.c_str(), 0);
  EXPECT_EQ(host.plugin.wait_event(held), TENON_DEVICE_LOST);
  EXPECT_EQ(host.plugin.wait_event(free), TENON_OK);
}

TEST(Scheduling, TheDevicesClockHasTheOffsetThatWasAsked) {
  const CarelessHost host("clock_offset=-3600");
  const auto& profiler = host.table<tenon_profiler_table>("profiler");
  std::int64_t device_time = 0, host_time = 0;
  profiler.start(host.device, nullptr);
  profiler.read_clocks(host.device, &device_time, &host_time);
  EXPECT_EQ(host_time - device_time, 3'600'000'000'000);
}

}  // namespace
}  // namespace tenon::testing
