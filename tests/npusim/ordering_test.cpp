// Seeded random programs, against models that share no code with the core.
#include <deque>
#include <random>
#include <set>
#include <thread>

#include "npusim/modes.hpp"
#include "tenon/ops.hpp"
#include "tenon/transfer.hpp"

namespace tenon::testing {
namespace {

using Values = std::vector<std::int32_t>;

// A matrix on a device, and what it would hold had every command run as soon as it was queued.
struct Mirror {
  Tensor tensor;
  int device = 0;
  std::shared_ptr<Values> storage;
  int offset = 0;
  std::array<int, 2> extents{};
  std::array<int, 2> strides{};

  int count() const { return extents[0] * extents[1]; }
  std::int32_t& operator[](int i) const {
    return (*storage)[offset + i / extents[1] * strides[0] + i % extents[1] * strides[1]];
  }
  Values values() const {
    Values result(count());
    for (int i = 0; i < count(); ++i) result[i] = (*this)[i];
    return result;
  }
  Mirror slice(int axis, int begin, int length) const {
    Mirror view = *this;
    view.tensor = tensor.slice(axis, begin, begin + length);
    view.offset += begin * strides[axis];
    view.extents[axis] = length;
    return view;
  }
  Mirror transposed() const {
    return {tensor.transpose(0, 1),  device, storage, offset, {extents[1], extents[0]},
            {strides[1], strides[0]}};
  }
};

using Streams = std::array<std::vector<Stream>, 2>;  // by device

// One thread's program. Threads share devices, streams and the allocator, and no tensor.
class RandomProgram {
 public:
  RandomProgram(Streams streams, Ordering ordering, std::uint32_t seed)
      : streams_(std::move(streams)), ordering_(ordering), generator_(seed) {}

  // Returns how many of the results that it read were wrong.
  int run(int steps) {
    for (int i = 0; i < 8; ++i) pool_.push_back(create(i % 2, 4 + below(8), 4 + below(8)));
    for (int i = 0; i < steps; ++i) step();
    for (const Mirror& mirror : pool_) start_reading(mirror);
    while (!readings_.empty()) finish_reading();
    return wrong_;
  }

 private:
  int below(int limit) { return static_cast<int>(generator_() % limit); }
  Stream& any_stream(int device) { return streams_[device][below(std::ssize(streams_[device]))]; }
  Mirror& any_tensor() { return pool_[below(std::ssize(pool_))]; }

  Values random_values(int count) {
    Values values(count);
    for (std::int32_t& value : values) value = below(2000) - 1000;
    return values;
  }

  Mirror create(int device, int rows, int columns) {
    const auto storage = std::make_shared<Values>(random_values(rows * columns));
    Tensor tensor;
    if (below(2) == 0) {
      tensor = upload(any_stream(device), *storage, {rows, columns});
    } else {
      std::ranges::fill(*storage, below(1000));
      tensor = full(any_stream(device), {rows, columns}, storage->front(), DType::i32);
    }
    return {tensor, device, storage, 0, {rows, columns}, {columns, 1}};
  }

  Mirror window(const Mirror& whole, std::array<int, 2> extents) {
    const Mirror rows = whole.slice(0, below(whole.extents[0] - extents[0] + 1), extents[0]);
    return rows.slice(1, below(whole.extents[1] - extents[1] + 1), extents[1]);
  }

  Mirror any_view() {
    const Mirror whole = below(4) == 0 ? any_tensor().transposed() : any_tensor();
    if (below(3) == 0) return whole;
    return window(whole, {1 + below(whole.extents[0]), 1 + below(whole.extents[1])});
  }

  // A view on `device` with the shape of `target`, and other memory.
  Mirror source_for(const Mirror& target, int device) {
    for (int attempt = 0; attempt < 8; ++attempt) {
      const Mirror whole = below(4) == 0 ? any_tensor().transposed() : any_tensor();
      if (whole.device == device && whole.storage != target.storage &&
          whole.extents[0] >= target.extents[0] && whole.extents[1] >= target.extents[1]) {
        return window(whole, target.extents);
      }
    }
    return create(device, target.extents[0], target.extents[1]);
  }

  void subtract(const Mirror& out) {
    const Mirror a = below(2) == 0 ? out : source_for(out, out.device);
    const Mirror b = source_for(out, out.device);
    ops::subtract(any_stream(out.device), a.tensor, b.tensor, out.tensor);
    for (int i = 0; i < out.count(); ++i) {
      out[i] = static_cast<std::int32_t>(std::int64_t{a[i]} - b[i]);
    }
  }

  void copy_into(const Mirror& target, int from_device) {
    const Mirror source = source_for(target, from_device);
    copy(any_stream(below(2) == 0 ? from_device : target.device), source.tensor, target.tensor);
    for (int i = 0; i < target.count(); ++i) target[i] = source[i];
  }

  void upload_pinned(const Mirror& target) {
    const Stream& stream = any_stream(target.device);
    const Tensor pinned = empty_pinned(stream.device(), target.tensor.shape(), DType::i32);
    const Values values = random_values(target.count());
    std::ranges::copy(values, pinned.write<std::int32_t>().begin());
    copy(stream, pinned, target.tensor);
    for (int i = 0; i < target.count(); ++i) target[i] = values[i];
  }

  // Generation 1 has no scatter, so there this is a host step.
  void scatter(const Mirror& table) {
    const Mirror rows = source_for(table, table.device);
    const auto [height, width] = table.extents;
    Values ids(height);
    for (std::int32_t& id : ids) id = below(height);
    const Stream& stream = any_stream(table.device);
    ops::scatter(stream, rows.tensor, upload(stream, ids, {height}), table.tensor);
    for (int i = 0; i < rows.count(); ++i) table[ids[i / width] * width + i % width] = rows[i];
  }

  void start_reading(const Mirror& view) {
    readings_.emplace_back(download(any_stream(view.device), view.tensor), view.values());
  }

  void finish_reading() {
    const auto& [pinned, expected] = readings_.front();
    wrong_ += std::ranges::equal(pinned.read<std::int32_t>(), expected) ? 0 : 1;
    readings_.pop_front();
  }

  void step() {
    const Mirror view = any_view();
    const int action = below(100);
    if (action < 30) {
      subtract(view);
    } else if (action < 45) {
      copy_into(view, view.device);
    } else if (action < 48) {
      copy_into(view, 1 - view.device);
    } else if (action < 54) {
      const int value = below(1000);
      fill(any_stream(view.device), view.tensor, value);
      for (int i = 0; i < view.count(); ++i) view[i] = value;
    } else if (action < 60) {
      upload_pinned(view);
    } else if (action < 64) {
      scatter(view);
    } else if (action < 78) {  // drops a tensor that may be in use, and takes memory at once
      Mirror& slot = any_tensor();
      slot = {};
      slot = create(below(2), 1 + below(24), 1 + below(24));
    } else if (action < 82) {  // the view may outlive the tensor that it came from
      any_tensor() = view;
    } else if (action < 95) {
      start_reading(view);
    } else if (action < 96) {
      view.tensor.device().trim();
    } else if (action < 98) {
      if (!readings_.empty()) finish_reading();
    } else if (action < 99) {
      wrong_ += to_vector<std::int32_t>(any_stream(view.device), view.tensor) != view.values();
    } else {
      Stream& stream = any_stream(view.device);
      stream = stream.device().create_stream({}, ordering_);
    }
  }

  Streams streams_;
  Ordering ordering_;
  std::mt19937 generator_;
  std::vector<Mirror> pool_;
  std::deque<std::pair<Tensor, Values>> readings_;
  int wrong_ = 0;
};

struct Verdict {
  int wrong_results;
  int threads_told_of_loss;
  std::uint64_t races;
};

Verdict run_programs(const std::string& options, Ordering ordering, int threads, int seed) {
  const std::string seeded = "seed=" + std::to_string(seed);
  Simulator first(options + "," + seeded), second("generation=1," + seeded, 1);
  Streams streams;
  for (Simulator* sim : {&first, &second}) {
    if (ordering == Ordering::manual) sim->allow_races();
    for (int i = 0; i < 3; ++i) streams[sim == &second].push_back(sim->create_stream({}, ordering));
  }
  std::atomic<int> wrong = 0, told = 0;
  std::vector<std::jthread> running;
  for (int i = 0; i < threads; ++i) {
    running.emplace_back([&, i] {
      try {
        wrong += RandomProgram(streams, ordering, seed * 16 + i).run(150);
      } catch (const Error& error) {
        EXPECT_TRUE(error.code() == ErrorCode::device_lost && first.count(NPUSIM_FAULTS) != 0)
            << error.what();
        ++told;
      }
    });
  }
  running.clear();
  streams = {};
  close_and_expect_no_leak(first);
  close_and_expect_no_leak(second);
  return {wrong, told, first.count(NPUSIM_RACES) + second.count(NPUSIM_RACES)};
}

void expect_in_order(const Mode& mode, int first_seed, int last_seed) {
  for (int seed = first_seed; seed <= last_seed && !::testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    EXPECT_EQ(run_programs(mode.options, Ordering::automatic, 1 + seed % 3, seed).wrong_results, 0);
  }
}

class RandomPrograms : public ModeTest {};
class LongRandomPrograms : public ModeTest {};

TEST_P(RandomPrograms, EqualRunningInOrder) { expect_in_order(GetParam(), 1, 6); }
TEST_P(LongRandomPrograms, EqualRunningInOrder) { expect_in_order(GetParam(), 7, 100); }

INSTANTIATE_TEST_SUITE_P(Modes, RandomPrograms, ::testing::ValuesIn(memory_modes),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Modes, LongRandomPrograms, ::testing::ValuesIn(memory_modes),
                         ::testing::PrintToStringParamName());

TEST(RandomProgramsOnALostDevice, AllEndWithThatError) {
  for (int seed = 1; seed <= 10; ++seed) {
    const std::string options = "lose_call=" + std::to_string(seed * 13);
    EXPECT_EQ(run_programs(options, Ordering::automatic, 3, seed).threads_told_of_loss, 3) << seed;
  }
}

TEST(RandomProgramsWithoutOrdering, GiveWrongResults) {
  set_log_sink([](LogLevel, std::string_view) {});
  int wrong_results = 0;
  for (int seed = 1; seed <= 5; ++seed) {
    const Verdict verdict = run_programs("generation=2", Ordering::manual, 1, seed);
    EXPECT_GT(verdict.races, 0U) << "seed " << seed;
    wrong_results += verdict.wrong_results;
  }
  set_log_sink({});
  EXPECT_GT(wrong_results, 0);
}

// The order that a program's text implies, as plain sets of the commands that come before.
class KnownOrder {
 public:
  // Adds a command, and returns how many other streams it conflicts with in unknown order.
  std::size_t add(int stream, const std::set<int>& reads, int written) {
    std::set<int>& known = before_[stream];
    known.insert(finished_.begin(), finished_.end());
    std::set<int> unordered_streams, learned;
    for (int id = 0; id < std::ssize(commands_); ++id) {
      const Command& old = commands_[id];
      const bool conflicts =
          old.written == written || old.reads.contains(written) || reads.contains(old.written);
      if (!conflicts || known.contains(id)) continue;
      unordered_streams.insert(old.stream);
      learned.insert(old.up_to.begin(), old.up_to.end());
    }
    known.merge(learned);
    known.insert(std::ssize(commands_));
    commands_.push_back({stream, reads, written, known});
    return unordered_streams.size();
  }
  void wait(int stream, int other) {
    before_[stream].insert(before_[other].begin(), before_[other].end());
  }
  void synchronize(int stream) { finished_.insert(before_[stream].begin(), before_[stream].end()); }

 private:
  struct Command {
    int stream;
    std::set<int> reads;
    int written;
    std::set<int> up_to;  // itself and all before it
  };
  std::vector<Command> commands_;
  std::map<int, std::set<int>> before_;
  std::set<int> finished_;
};

class Waits : public ModeTest {};

// The simulator's race check shows that there are enough waits; this, that none is needless.
TEST_P(Waits, AreInsertedOnlyWhereOrderIsUnknown) {
  std::uint64_t inserted = 0, already_ordered = 0;
  for (std::uint32_t seed = 1; seed <= 4; ++seed) {
    // Nothing runs unless the host waits, so no wait can be saved by a command having finished.
    Simulator sim(options("lag=3600000"));
    std::mt19937 generator(seed);
    const auto below = [&](int limit) { return static_cast<int>(generator() % limit); };
    std::vector<Stream> streams(4);
    std::vector<Tensor> tensors(10);
    for (Stream& stream : streams) stream = sim.create_stream();
    for (Tensor& tensor : tensors) tensor = full(streams[0], {16}, 0);
    sim.device().synchronize();
    KnownOrder model;
    for (int step = 0; step < 100; ++step) {
      const int stream = below(4), other = below(4), a = below(10), b = below(10), out = below(10);
      const int action = below(30);
      if (action == 0) {
        streams[stream].synchronize();
        model.synchronize(stream);
        continue;
      }
      if (action < 4) {
        streams[stream].wait(streams[other].record());
        model.wait(stream, other);
        continue;
      }
      const std::uint64_t seen = sim.count(NPUSIM_STREAM_WAITS);
      const std::uint64_t counted = sim.device().statistic(Statistic::inserted_waits);
      const bool copies = action < 10 && a != out;
      if (copies) {
        copy(streams[stream], tensors[a].slice(0, 8, 16), tensors[out].slice(0, 4, 12));
      } else {
        ops::add(streams[stream], tensors[a], tensors[b], tensors[out]);
      }
      const std::uint64_t waits = sim.count(NPUSIM_STREAM_WAITS) - seen;
      const std::size_t allowed = model.add(stream, {a, copies ? a : b}, out);
      ASSERT_LE(waits, allowed) << "seed " << seed << ", step " << step;
      ASSERT_EQ(sim.device().statistic(Statistic::inserted_waits) - counted, waits);
      inserted += waits;
      already_ordered += allowed == 0 ? 1 : 0;
    }
    sim.device().synchronize();
  }
  EXPECT_GT(inserted, 40U);
  EXPECT_GT(already_ordered, 40U);
}

INSTANTIATE_TEST_SUITE_P(Modes, Waits, ::testing::ValuesIn(memory_modes),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace tenon::testing
