// The "kernels" and "graph" tables, apart from what each operator computes.
#include <deque>
#include <set>
#include <utility>

#include "reference/reference.hpp"
#include "runtime/support.hpp"
#include "tenon/hal/dtype.hpp"
#include "tenon/hal/graph.h"
#include "tenon/hal/operators/map.hpp"
#include "tool/inputs.hpp"
#include "tool/launch.hpp"

namespace tenon::conform {
namespace {

namespace map = hal::operators::map;

constexpr std::uint32_t fill_bits = 0x5a5a5a5a;

// A launch that fills `count` 32-bit elements, `stride` apart, in structs of a later ABI: by
// `fill`, or by a `map` of one scalar.
struct Fill {
  Fill(const Buffer& buffer, std::int64_t count, std::int64_t step = 1, std::uint64_t offset = 0)
      : extent(count),
        stride(step),
        tensor({0, TENON_F32, 1, 0, buffer.handle, 0, offset, &extent, &stride}),
        by_fill({0, 1, 1, &operands[map::max_inputs], scalars}),
        by_map({0, std::size(map::operands), hal::max_scalars, operands, scalars}) {
    operands[map::max_inputs] = &tensor.known;
  }

  Kernel prepare(Device& device, std::string_view name, std::uint32_t version = 1,
                 tenon_dtype dtype = TENON_F32, std::int32_t layout = 0) const {
    if (layout == 0) layout = stride == 1 ? TENON_LAYOUT_CONTIGUOUS : TENON_LAYOUT_STRIDED;
    const Longer<tenon_operand_type> type(
        {0, dtype, 1, layout, device.has(TENON_TRAIT_COMPILES_PER_SHAPE) ? &extent : nullptr,
         device.has(TENON_TRAIT_SPECIALISES) ? 4U : 0U});
    const tenon_operand_type* types[std::size(map::operands)]{};
    types[map::max_inputs] = &type.known;
    tenon_signature signature{0, version, name.data(), 1, 0, &types[map::max_inputs]};
    std::vector<const char*> names;
    for (const auto& attribute : map::attributes) names.push_back(attribute.name.data());
    const std::int64_t program[std::size(map::attributes)]{
        map::first_node, map::Node{map::Op::scalar, TENON_F32}.encoded()};
    if (name == "map") {
      signature = {0,     version,      "map",  std::size(types), std::size(program),
                   types, names.data(), program};
    }
    Kernel kernel = device.prepare(Longer<tenon_signature>(signature).known);
    if ((kernel.flags & TENON_KERNEL_NEEDS_WORKSPACE) != 0) kernel.declined = "it needs scratch";
    return kernel;
  }

  std::int64_t extent;
  std::int64_t stride;
  tenon_scalar scalars[hal::max_scalars]{{.integer = fill_bits}};
  Longer<tenon_tensor> tensor;
  const tenon_tensor* operands[std::size(map::operands)]{};
  Longer<tenon_launch> by_fill, by_map;
};

class KernelsTable : public TableCheck<tenon_kernels_table> {
 protected:
  KernelsTable() : TableCheck(TENON_KERNELS_TABLE, TENON_KERNELS_VERSION) {}

  Kernel prepare(const Fill& fill) {
    const Kernel kernel = fill.prepare(device, "fill");
    by_map = !kernel.declined.empty();
    return by_map ? fill.prepare(device, "map") : kernel;
  }

  void launch(tenon_stream* on, const Kernel& kernel, const Fill& fill) {
    require_ok(table.launch(on, kernel.handle, &(by_map ? fill.by_map : fill.by_fill).known),
               "launch");
  }

  static void expect_filled(const Bytes& bytes) {
    if (!settings.runtime_only) {
      EXPECT_TRUE(holds(bytes, Bytes(bytes.size(), fill_bits & 0xff)));
    }
  }

  bool by_map = false;  // of the last kernel that was prepared
};

TEST_F(KernelsTable, what_is_unknown_is_declined_with_a_reason) {
  const Fill fill({}, 8);
  EXPECT_EQ(fill.prepare(device, "no_such_operator").handle, nullptr) << "an unknown name";
  for (const char* name : {"fill", "map"}) {
    EXPECT_EQ(fill.prepare(device, name, 9999).handle, nullptr) << "an unknown version";
    EXPECT_EQ(fill.prepare(device, name, 1, 61).handle, nullptr) << "an unknown dtype";
    EXPECT_EQ(fill.prepare(device, name, 1, TENON_F32, 99).handle, nullptr) << "an unknown layout";
  }
}

TEST_F(KernelsTable, longer_arguments_are_taken_and_not_kept) {
  const Delay delay(device);
  const Buffer buffer = device.allocate(400 + device.info().tail_padding);
  const Buffer zeros = device.pinned(Bytes(400));
  Fill fill(buffer, 100);
  const Kernel kernel = prepare(fill);
  if (!kernel.declined.empty()) GTEST_SKIP() << kernel.declined;
  delay.queue_on(stream);
  queue_copy(stream, buffer, zeros);
  launch(stream, kernel, fill);
  scribble(fill);
  expect_filled(device.read(buffer, 0, 400));
}

TEST_F(KernelsTable, one_kernel_runs_on_several_streams) {
  const Kernel kernel = prepare(Fill({}, 1000));
  if (!kernel.declined.empty()) GTEST_SKIP() << kernel.declined;
  std::vector<Buffer> buffers(3 * 16);
  for (Buffer& buffer : buffers) buffer = filled(device, Bytes(4000 + device.info().tail_padding));
  on_threads(3, [&](int thread) {
    tenon_stream* own = device.create_stream();
    for (int i = 0; i < 16; ++i) launch(own, kernel, Fill(buffers[thread * 16 + i], 1000));
    finish(own);
  });
  for (const Buffer& buffer : buffers) expect_filled(device.read(buffer, 0, 4000));
}

TEST_F(KernelsTable, offsets_and_strides_have_64_bits) {
  if (settings.runtime_only) GTEST_SKIP() << "left out by --runtime-only";
  const Buffer buffer = huge_buffer(device);
  if (buffer.handle == nullptr) GTEST_SKIP() << "no buffer of over 4 GiB";
  const Fill far(buffer, 1, 1, four_gibibytes + 4);
  const Fill wide(buffer, 2, four_gibibytes / 4 + 2);
  for (const Fill* fill : {&far, &wide}) {
    const Kernel kernel = prepare(*fill);
    if (!kernel.declined.empty()) GTEST_SKIP() << kernel.declined;
    device.write(buffer, Bytes(16), four_gibibytes);
    launch(stream, kernel, *fill);
    expect_filled(device.read(buffer, four_gibibytes + (fill == &far ? 4 : 8), 4));
  }
}

TEST_F(KernelsTable, own_operators_are_well_described) {
  if (table.own_operator == nullptr) GTEST_SKIP() << "there is no own_operator";
  std::set<std::pair<std::string, std::uint32_t>> seen;
  for (std::uint32_t i = 0; table.own_operator(device.handle(), i) != nullptr; ++i) {
    tenon_operator own{};
    read_growable(table.own_operator(device.handle(), i), &own, sizeof own);
    ASSERT_TRUE(own.name != nullptr) << "operator " << i;
    ASSERT_TRUE(seen.emplace(own.name, own.version).second) << own.name << " is listed twice";
    EXPECT_TRUE(std::string_view(own.name).starts_with(api.name + std::string("."))) << own.name;
    ASSERT_LE(own.operand_count, hal::max_operands) << own.name;
    EXPECT_LE(own.scalar_count, hal::max_scalars) << own.name;
    EXPECT_EQ(own.written >> own.operand_count, 0U) << own.name << " writes past its operands";
  }
}

// Collects commands, each with values of its own unless their buffers are the same.
class GraphBuilder {
 public:
  void add(const tenon_copy& copy) {
    copies_.push_back(copy);
    const std::uint32_t source = value(copy.source, copy.source_offset, copy.bytes, false);
    uses_.push_back({source, value(copy.target, copy.target_offset, copy.bytes, true)});
    commands_.emplace_back(
        tenon_graph_command{.copy = &copies_.back(), .values = uses_.back().data()});
  }

  // The call's operands are contiguous.
  void add(const Launch& launch, const Call& call) {
    uses_.emplace_back(call.operands.size(), TENON_NO_VALUE);
    for (std::size_t i = 0; i < call.operands.size(); ++i) {
      const tenon_tensor* tensor = launch.descriptor().operands[i];
      if (tensor == nullptr) continue;
      uses_.back()[i] = value(tensor->buffer, tensor->allocation_offset,
                              call.operands[i].size() * hal::element_size(tensor->dtype),
                              call.schema->operands[i].access != hal::Access::read);
    }
    commands_.emplace_back(tenon_graph_command{.kernel = launch.kernel().handle,
                                               .launch = &launch.descriptor(),
                                               .values = uses_.back().data()});
  }

  void add_unknown() { commands_.emplace_back(tenon_graph_command{}); }

  void set_role(const Buffer& buffer, std::int32_t role) {
    for (auto& value : values_) {
      if (value.known.buffer == buffer.handle) value.known.role = role;
    }
  }

  // Gives nullptr if the plugin declines. What it was shown is then spoilt.
  tenon_graph* build(const tenon_graph_table& table, const Device& device) {
    std::vector<const tenon_graph_command*> commands;
    std::vector<const tenon_graph_value*> values;
    for (const auto& command : commands_) commands.push_back(&command.known);
    for (const auto& value : values_) values.push_back(&value.known);
    const Longer<tenon_graph_description> description(
        {0, 0, static_cast<std::uint32_t>(commands.size()),
         static_cast<std::uint32_t>(values.size()), commands.data(), values.data()});
    tenon_graph* graph = nullptr;
    const tenon_status status = table.build(device.handle(), &description.known, &graph);
    if (status == TENON_UNSUPPORTED) return nullptr;
    require_ok(status, "graph.build");
    if (graph == nullptr) throw std::runtime_error("the graph's handle is NULL");
    for (auto& copy : copies_) scribble(copy);
    for (auto& command : commands_) scribble(command);
    for (auto& value : values_) scribble(value);
    return graph;
  }

 private:
  std::uint32_t value(tenon_buffer* buffer, std::uint64_t offset, std::uint64_t bytes,
                      bool written) {
    std::uint32_t index = 0;
    while (index < values_.size() && values_[index].known.buffer != buffer) ++index;
    if (index == values_.size()) {
      values_.emplace_back(tenon_graph_value{0, TENON_VALUE_INPUT, buffer, offset, bytes});
    }
    if (written) values_[index].known.role = TENON_VALUE_OUTPUT;
    return index;
  }

  std::deque<tenon_copy> copies_;
  std::deque<std::vector<std::uint32_t>> uses_;
  std::vector<Longer<tenon_graph_command>> commands_;
  std::vector<Longer<tenon_graph_value>> values_;
};

class GraphTable : public TableCheck<tenon_graph_table> {
 protected:
  GraphTable() : TableCheck(TENON_GRAPH_TABLE, TENON_GRAPH_VERSION) {}
  ~GraphTable() override { release(); }

  bool build(GraphBuilder& builder) {
    release();
    graph_ = builder.build(table, device);
    return graph_ != nullptr;
  }
  void launch() { require_ok(table.launch(stream, graph_, 0), "graph.launch"); }
  void release() {
    if (graph_ == nullptr) return;
    drain(stream);
    table.release(std::exchange(graph_, nullptr));
  }

 private:
  tenon_graph* graph_ = nullptr;
};

TEST_F(GraphTable, building_runs_nothing) {
  const Buffer target = filled(device, pattern(100, 1));
  GraphBuilder builder;
  builder.add(copy_of(target, 0, filled(device, pattern(100, 2)), 0, 100));
  if (!build(builder)) GTEST_SKIP() << take_explanation().text;
  EXPECT_TRUE(holds(device.read(target), pattern(100, 1)));
  launch();
  EXPECT_TRUE(holds(device.read(target), pattern(100, 2)));
}

TEST_F(GraphTable, a_command_of_an_unknown_kind_is_declined) {
  const Buffer source = device.allocate(100), target = device.allocate(100);
  GraphBuilder builder;
  builder.add(copy_of(target, 0, source, 0, 100));
  builder.add_unknown();
  EXPECT_FALSE(build(builder));
}

TEST_F(GraphTable, pending_launches_keep_their_places_in_the_stream) {
  constexpr std::uint64_t bytes = 1000;
  constexpr std::uint64_t launches = 5;
  const Delay delay(device);
  const Buffer source = device.pinned(pattern(launches * bytes, 1));
  const Buffer result = device.pinned(Bytes(launches * bytes));
  const Buffer chain[]{device.allocate(bytes), device.allocate(bytes), device.allocate(bytes),
                       device.allocate(bytes)};
  GraphBuilder builder;
  for (int i = 0; i < 3; ++i) builder.add(copy_of(chain[i + 1], 0, chain[i], 0, bytes));
  builder.set_role(chain[1], TENON_VALUE_TEMPORARY);
  builder.set_role(chain[2], TENON_VALUE_TEMPORARY);
  if (!build(builder)) GTEST_SKIP() << take_explanation().text;
  delay.queue_on(stream);
  for (std::uint64_t i = 0; i < launches; ++i) {
    queue(stream, copy_of(chain[0], 0, source, i * bytes, bytes));
    launch();
    queue(stream, copy_of(result, i * bytes, chain[3], 0, bytes));
  }
  finish(stream);
  EXPECT_TRUE(holds(contents(result), contents(source)));
}

TEST_F(GraphTable, kernels_give_the_bits_that_they_give_alone) {
  Inputs in(1);
  const Call calls[]{
      {"binary", {in.floats({3, 67}), in.floats({3, 67}), in.out({3, 67})}, {0}},
      {"matmul",
       {in.floats({1, 35, 19}), in.floats({1, 21, 19}), in.floats({21}), in.floats({1, 35, 21})},
       {0, 1, 1}},
      {"matmul",
       {in.floats({1, 35, 19}), in.reals(TENON_BF16, {1, 19, 21}), Array(), in.out({1, 35, 21})},
       {0, 0, 0}},
      {"gather", {in.floats({5, 9}), ints({4, 7, 0}), in.out({3, 9})}},
      {"unary", {in.floats({99}), in.out({99})}, {6}, {3, -1}},
  };
  bool any = false;
  for (const Call& call : calls) {
    Launch alone(device, call);
    if (!alone.declined().empty() || (alone.kernel().flags & TENON_KERNEL_GRAPH_SAFE) == 0)
      continue;
    // Built first, so that the capture is the kernel's first use.
    GraphBuilder builder;
    builder.add(alone, call);
    if (!build(builder)) continue;
    any = true;
    const auto run_twice = [&](const std::function<void()>& queue_once) {
      alone.upload();
      queue_once();
      queue_once();
      return alone.download();
    };
    const Outcome replayed = run_twice([&] { launch(); });
    const Outcome eager = run_twice([&] { alone.queue(stream); });
    release();
    if (settings.runtime_only) continue;
    EXPECT_EQ(mismatch(call, call.operands.size() - 1, replayed.operands.back(),
                       {.bits = eager.operands.back().all_bits()}),
              "")
        << describe(call);
    EXPECT_EQ(replayed.bad_data.code, eager.bad_data.code) << describe(call);
  }
  if (!any) GTEST_SKIP() << "no kernel was taken into a graph";
}

}  // namespace
}  // namespace tenon::conform
