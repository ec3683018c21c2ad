// A GraphCache gives what its function would, or refuses with the cause.
#include <bit>
#include <thread>

#include "graph/fixtures.hpp"
#include "support/log_lines.hpp"
#include "tenon/named_tensors.hpp"
#include "tenon/native.hpp"
#include "tenon/trace.hpp"

namespace tenon::testing {
namespace {

using Tensors = std::vector<Tensor>;

class Equivalence : public ::testing::Test {
 protected:
  Tensor number(double value) const { return full(stream, {1}, value); }
  float call(const GraphCache& cache, const Tensors& bound = {}) const {
    return to_vector<float>(stream, cache({number(1)}, bound)[0])[0];
  }
  std::uint64_t count(Statistic statistic) const { return sim.device().statistic(statistic); }

  Simulator sim;
  const Stream stream = sim.create_stream("compute");
};

TEST_F(Equivalence, WorkOnAnotherStreamIsRefused) {
  const Stream other = sim.create_stream("other"), cpu = open_device("cpu").create_stream("other");
  const Tensor x = number(1);
  const std::function<void()> strays[]{[&] { ops::exp(other, x, x); }, [&] { full(cpu, {1}, 0); },
                                       [&] { clone(cpu, x); }, [&] { print(other, "x", x); },
                                       [&] { other.submit("own", {}, {x}, [](auto&) {}); }};
  for (const auto& stray : strays) {
    EXPECT_THAT(thrown_by([&] { capture(stream, stray); }),
                ::testing::ContainsRegex(
                    "on stream 'other' .* while this thread captures stream 'compute'"));
  }
  EXPECT_THAT(thrown_by([&] { capture(stream, [&] { upload(other, std::vector{1.0F}, {1}); }); }),
              HasSubstr("upload is not allowed"));
  const GraphCache by_thread(stream, [&](const Tensors& in) {
    std::thread([&] {
      EXPECT_THAT(thrown_by([&] { ops::exp(other, in[0]); }), HasSubstr("no memory"));
    }).join();
    return in;
  });
  by_thread({x});
  EXPECT_THAT(to_vector<float>(stream, x), Each(1));
}

TEST_F(Equivalence, AReplacedTensorIsNoticedAtOnceEvenIfTheOldOneIsKept) {
  Tensor weight = number(1), spare = number(2);
  NamedTensors named{{"bias", number(0)}};
  const GraphCache cache(stream, [&](const Tensors& in) {
    return Tensors{ops::add(stream, ops::multiply(stream, in[0], weight), named["bias"])};
  });
  Tensors kept;
  const NamedTensors backup = named;
  NamedTensors average{{"bias", number(30)}};
  const std::pair<std::function<void()>, float> changes[]{
      {[&] { std::swap(weight, spare); }, 2},
      {[&] { weight = number(3); }, 3},
      {[&] { kept.push_back(std::exchange(weight, number(4))); }, 4},
      {[&] { weight = kept[0]; }, 3},
      {[&] { named = {{"bias", number(10)}}; }, 13},
      {[&] { named["bias"] = number(20); }, 23},
      {[&] { std::swap(named, average); }, 33},
      {[&] { named = backup; }, 3},
      {[&] { named = backup; }, 3},
      {[&] { named["bias"] = number(40); }, 43}};
  for (int i = 0; i < 4; ++i) call(cache);
  for (const auto& [change, expected] : changes) {
    change();
    for (int i = 0; i < 4; ++i) EXPECT_EQ(call(cache), expected);
  }
  EXPECT_EQ(count(Statistic::eager_runs), 0U);
}

TEST_F(Equivalence, EachCallRunsTheFunctionOnceAndAnUnchangedOneKeepsItsGraph) {
  const Tensor weight = number(2), state = number(0);
  int recordings = 0;
  const GraphCache cache(stream, [&](const Tensors& in) {
    ++recordings;
    return Tensors{ops::add(stream, weight, in[1])};
  });
  for (int i = 0; i < 100; ++i) {
    fill(stream, Tensors{weight}[0].view({1, 1}), i);
    EXPECT_EQ(call(cache, {state}), i);
  }
  EXPECT_EQ(recordings, 100);
  EXPECT_EQ(count(Statistic::graph_replays), 100U);
  EXPECT_EQ(sim.count(NPUSIM_GRAPH_BUILDS), 1U);
}

TEST_F(Equivalence, ADroppedTensorIsFreedAtOnce) {
  Tensor weight = full(stream, {1 << 18}, 1), bound = full(stream, {1 << 18}, 1);
  const GraphCache cache(stream, [&](const Tensors& in) {
    return Tensors{ops::sum(stream, in.size() > 1 ? in[1] : weight, 0)};
  });
  call(cache);
  call(cache, {bound.slice(0, 1, 9)});
  bound = {};
  EXPECT_EQ(cache.graphs().size(), 1U);
  weight = {};
  EXPECT_EQ(count(Statistic::live_bytes), 0U);
}

TEST_F(Equivalence, AFunctionThatKeepsWhatItMakesRunsEachTime) {
  Tensor total = number(0), lazy;
  Tensors history;
  const GraphCache sums(stream, [&](const Tensors& in) {
    history.push_back(total = ops::add(stream, total, in[0]));
    return Tensors{total};
  });
  const GraphCache sets_up(stream, [&](const Tensors& in) {
    if (!lazy) lazy = number(0);
    ops::add(stream, lazy, in[0], lazy);
    return Tensors{lazy};
  });
  const LogLines lines;
  for (int i = 1; i <= 5; ++i) {
    EXPECT_EQ(call(sums), i);
    EXPECT_EQ(call(sets_up), i);
  }
  EXPECT_THAT(to_vector<float>(stream, history[2]), Each(3));
  EXPECT_EQ(count(Statistic::graph_replays), 4U);
  EXPECT_THAT(lines, ElementsAre(HasSubstr("keeps a tensor that it makes")));
}

TEST_F(Equivalence, WritingAnArgumentIsRefused) {
  const Tensor x = number(1);
  const GraphCache in_place(
      stream, [&](const Tensors& in) { return Tensors{ops::exp(stream, in[0], in[0])}; });
  EXPECT_THAT(thrown_by([&] { in_place({x}); }), HasSubstr("writes argument 0 in place"));
  in_place.set_graph_limit(0);
  EXPECT_THAT(thrown_by([&] { in_place({download(stream, x)}); }),
              HasSubstr("writes argument 0 in place"));
  for (const bool reads_first : {true, false}) {
    const GraphCache aliased(stream, [&](const Tensors& in) {
      const Tensor early = ops::affine(stream, in[0], 2);
      fill(stream, x, 5);
      return Tensors{reads_first ? early : in[0]};
    });
    EXPECT_EQ(call(aliased), reads_first ? 2 : 1);
    EXPECT_THAT(thrown_by([&] { aliased({x}); }),
                HasSubstr(reads_first ? "nothing" : "writes the memory of argument 0"));
  }
}

TEST_F(Equivalence, AScalarThatChangesAtEveryCallIsFollowedWithFewGraphs) {
  int scale = 0;
  const GraphCache cache(
      stream, [&](const Tensors& in) { return Tensors{ops::affine(stream, in[0], scale)}; });
  const LogLines lines;
  for (scale = 1; scale < 100; ++scale) EXPECT_EQ(call(cache), scale);
  EXPECT_THAT(lines, ElementsAre(HasSubstr("affine is given another value for scale: 3, not 2")));
  EXPECT_EQ(sim.count(NPUSIM_GRAPH_BUILDS), 7U);

  for (int i = 0; i < 64; ++i) EXPECT_EQ(call(cache), 100);
  const std::uint64_t replays = count(Statistic::graph_replays);
  EXPECT_EQ(call(cache), 100);
  EXPECT_EQ(count(Statistic::graph_replays), replays + 1);
}

TEST_F(Equivalence, WhatChangesOnTheHostForOneCallReachesThatCallAlone) {
  const Tensor weights[]{number(1), number(3)};
  int change = 0;
  const GraphCache cache(stream, [&](const Tensors& in) {
    const Tensor first = ops::affine(stream, in[0], 2);
    const Tensor second = change == 1 ? first : empty(stream, {1});
    fill(stream, second, change == 2 ? 7 : 5);
    Tensor result = ops::multiply(stream, ops::add(stream, first, second), weights[change == 3]);
    if (change == 4) result = ops::affine(stream, result, -1);
    if (change != 5) ops::add(stream, result, in[0], result);
    return Tensors{change == 6 ? second : result};
  });
  const float expected[]{8, 11, 10, 22, -6, 7, 5};
  for (int i = 1; i < 150; ++i) {
    change = i % 11 == 0 ? i / 11 % 6 + 1 : 0;
    ASSERT_EQ(call(cache), expected[change]) << "call " << i;
  }
  EXPECT_EQ(count(Statistic::eager_runs), 0U);
}

TEST_F(Equivalence, BadDataIsReportedInTheSpanOfItsOwnCall) {
  const Tensor table = full(stream, {2, 1}, 0), id = full(stream, {1}, 9, DType::i32);
  const char* name = nullptr;
  const GraphCache cache(stream, [&](const Tensors&) {
    const trace::Span span(name);
    return Tensors{ops::gather(stream, table, id)};
  });
  for (const char* each : {"first", "first", "first", "first", "second", "first"}) {
    name = each;
    EXPECT_THAT(thrown_by([&] { call(cache); }), HasSubstr(each));
  }
}

TEST_F(Equivalence, ResultsOfACallWithoutAGraphShareNoMemory) {
  const GraphCache cache(stream, [&](const Tensors& in) {
    const Tensor made = ops::affine(stream, in[0], 2);
    return Tensors{made, made, in[0]};
  });
  cache.set_byte_limit(0);
  const Tensor x = number(1);
  const Tensors results = cache({x});
  fill(stream, results[0], 5);
  fill(stream, results[2], 6);
  EXPECT_THAT(to_vector<float>(stream, results[1]), Each(2));
  EXPECT_THAT(to_vector<float>(stream, x), Each(1));
}

TEST_F(Equivalence, WhatAUsersKernelHoldsIsLetGoWithTheCall) {
  Tensor weight = full(stream, {1 << 18}, 1);
  const GraphCache cache(stream, [&](const Tensors&) {
    stream.submit("own", {weight}, {}, [held = weight](const NativeHandles&) {});
    return Tensors{};
  });
  for (int i = 0; i < 3; ++i) cache({});
  EXPECT_EQ(count(Statistic::graph_replays), 3U);
  EXPECT_THAT(thrown_by([&] { cache.graphs().at(0).replay(); }), HasSubstr("Call the cache"));
  weight = {};
  EXPECT_EQ(count(Statistic::live_bytes), 0U);
}

TEST_F(Equivalence, AFunctionThatHasBeenRefusedIsNotReplayed) {
  bool strays = false;
  const GraphCache cache(stream, [&](const Tensors& in) {
    return Tensors{strays ? in[0].as_strided({1}, {1}, 0) : in[0]};
  });
  for (int i = 1; i < 4; ++i) call(cache);
  strays = true;
  for (int i = 0; i < 2; ++i)
    EXPECT_THAT(thrown_by([&] { call(cache); }), HasSubstr("as_strided cannot"));
}

TEST_F(Equivalence, PreparingMakesConstantsButNoState) {
  Tensor weight = number(1), mask, state;
  const Tensor steps = number(0);
  const GraphCache masks(stream, [&](const Tensors& in) {
    ops::add(stream, steps, in[0], steps);
    if (!mask) mask = ops::affine(stream, number(2), 3);
    return Tensors{ops::multiply(stream, ops::add(stream, steps, mask), weight)};
  });
  masks.prepare({number(1)});
  masks.prepare({number(1)});
  weight = number(2);
  masks.seal();
  EXPECT_EQ(call(masks), 14);
  EXPECT_EQ(count(Statistic::eager_runs), 0U);

  const GraphCache counts(stream, [&](const Tensors&) {
    if (!state) state = number(0);
    return Tensors{ops::affine(stream, state, 1, 1, state)};
  });
  counts.prepare({number(1)});
  EXPECT_THAT(thrown_by([&] { call(counts); }), HasSubstr("GraphCache::prepare only recorded"));
}

TEST(EquivalenceOnCpu, AUsersKernelIsTheOneOfThisCall) {
  const Stream stream = open_device("cpu").create_stream();
  float value = 0;
  const GraphCache cache(stream, [&](const Tensors&) {
    const Tensor out = empty(stream, {1});
    stream.submit("own", {}, {out}, [own = value](const NativeHandles& native) {
      *native.write(0).pointer<float>() = own;
    });
    return Tensors{ops::affine(stream, out, 2)};
  });
  for (const float each : {1.0F, 1.0F, 2.0F, 2.0F, 3.0F}) {
    value = each;
    EXPECT_THAT(to_vector<float>(stream, cache({})[0]), Each(2 * each));
  }
  EXPECT_EQ(cache.graphs().size(), 1U);
}

// A random function over some variables, and a random use of it. All that the program sees goes
// into `seen`.
class RandomProgram {
 public:
  RandomProgram(const Device& device, unsigned seed, bool cached)
      : random_(seed),
        stream_(device.create_stream("main")),
        other_(device.create_stream("other")) {
    for (Tensor& variable : variables_) variable = fresh(stream_);
    for (std::size_t count = 2 + below(7); steps_.size() < count;) {
      steps_.push_back({below(below(8) == 0 ? 12 : 9), below(64), below(64)});
    }
    const GraphCache cache(stream_, [this](const Tensors& in) { return function(in); });
    for (int round = 0; round < 24 && refusal.empty(); ++round) {
      change_variables();
      change_numbers();
      std::vector<int> ids{static_cast<int>(below(4)),
                           static_cast<int>(below(below(6) == 0 ? 8 : 4)), 0, 3};
      const Tensors in{fresh(any_stream()), upload(any_stream(), ids, {4})};
      const trace::Span span(round % 2 == 0 ? "even" : "odd");
      try {
        Tensors results = cached ? cache(in) : function(in);
        for (const Tensor& result : results) in_flight_.push_back(download(any_stream(), result));
      } catch (const Error& error) {
        refusal = error.what();
      }
      if (below(2) == 0) look();
    }
    if (refusal.empty()) look();
    thrown_by([&] { device.synchronize(); });
  }

  std::vector<std::string> seen;
  std::string refusal;

 private:
  struct Step {
    std::size_t kind, first, second;
  };

  std::size_t below(std::size_t limit) { return random_() % limit; }
  const Stream& any_stream() { return below(2) == 0 ? stream_ : other_; }
  Tensor fresh(const Stream& on) { return random_tensor(on, {4, 2}, random_()); }

  Tensors function(const Tensors& in) {
    Tensors made{ops::affine(stream_, in[0], 0.5)};
    for (const auto& [kind, first, second] : std::span(steps_).subspan(numbers_[0] / 2)) {
      const Tensor value = made[(first + numbers_[1]) % made.size()];
      Tensor& variable = variables_[second % variables_.size()];
      const trace::Span span("inner");
      switch (kind) {
        case 0:
          made.push_back(ops::add(stream_, value, variable));
          break;
        case 1:
          made.push_back(ops::multiply(stream_, value, made[second % made.size()]));
          break;
        case 2:
          made.push_back(ops::gather(stream_, variable, in[1]));
          break;
        case 3:
          ops::maximum(stream_, variable, value, variable);
          break;
        case 4:
          ops::scatter(stream_, value, in[1], variable);
          break;
        case 5:
          copy(stream_, value.select(0, 0), variable.select(0, 1));
          break;
        case 6:
          made.push_back(clone(stream_, variable));
          break;
        case 7:
          made.push_back(ops::affine(stream_, value, 0.5 * static_cast<double>(numbers_[2]), 1));
          break;
        case 8:
          made.push_back(full(stream_, {4, 2}, static_cast<double>(numbers_[3])));
          break;
        case 9:
          variable = ops::affine(stream_, value, -1);
          break;
        case 10:
          made.push_back(ops::affine(other_, value, 2));
          break;
        default:
          ops::add(stream_, in[0], value, in[0]);
      }
    }
    return {ops::gather(stream_, made.back(), in[1]), made[made.size() / 2]};
  }

  void change_variables() {
    Tensor& variable = variables_[below(variables_.size())];
    Tensor& another = variables_[below(variables_.size())];
    switch (below(16)) {
      case 0:
        variable = fresh(any_stream());
        break;
      case 1:
        kept_.push_back(std::exchange(variable, fresh(stream_)));
        break;
      case 2:
        variable = another;
        break;
      case 3:
        std::swap(variable, another);
        break;
      case 4:
        ops::affine(other_, variable, 0.5, 0, variable);
        break;
      default:
        break;
    }
  }

  // Some last for one call, and some until the next change.
  void change_numbers() {
    numbers_ = lasting_;
    const std::size_t place = below(numbers_.size());
    if (below(4) == 0) numbers_[place] = below(3);
    if (below(2) == 0) lasting_ = numbers_;
  }

  void look() {
    in_flight_.push_back(download(any_stream(), variables_[below(variables_.size())]));
    for (const Tensor& reply : std::exchange(in_flight_, {})) {
      std::string values;
      const std::string error = thrown_by([&] {
        for (const float value : reply.read<float>())
          values += std::to_string(std::bit_cast<int>(value)) + " ";
      });
      seen.push_back(values + error);
    }
    if (below(4) == 0) seen.push_back(thrown_by([&] { any_stream().synchronize(); }));
  }

  std::mt19937 random_;
  const Stream stream_, other_;
  std::array<Tensor, 3> variables_;
  std::vector<Step> steps_;
  std::array<std::size_t, 4> numbers_{}, lasting_{};  // two choose what is queued; two are scalars
  Tensors in_flight_, kept_;
};

using RandomPrograms = OnEachDevice;
INSTANTIATE_TEST_SUITE_P(Devices, RandomPrograms,
                         ::testing::Values("cpu", "npusim", "npusim_generation_1", "minimal"),
                         device_label);

TEST_P(RandomPrograms, GiveTheEagerValuesAndErrorsOrARefusal) {
  const LogLines quiet;
  int refusals = 0;
  std::ptrdiff_t errors = 0;
  const std::uint64_t replays = device.statistic(Statistic::graph_replays);
  for (unsigned seed = 0; seed < 60; ++seed) {
    const RandomProgram eager(device, seed, false), cached(device, seed, true);
    ASSERT_EQ(eager.refusal, "") << "seed " << seed;
    if (cached.refusal.empty()) {
      ASSERT_EQ(cached.seen.size(), eager.seen.size());
      for (std::size_t i = 0; i < eager.seen.size(); ++i) {
        ASSERT_EQ(cached.seen[i], eager.seen[i]) << "seed " << seed << ", sight " << i;
      }
    } else {
      ++refusals;
      ASSERT_THAT(cached.refusal, ::testing::ContainsRegex("on stream 'other'|writes argument 0"))
          << seed;
    }
    errors += std::ranges::count_if(cached.seen, [](const std::string& text) {
      return text.find("out of range") != std::string::npos;
    });
  }
  EXPECT_THAT(refusals, ::testing::AllOf(::testing::Gt(0), ::testing::Lt(20)));
  EXPECT_GT(errors, 100);
  EXPECT_GT(device.statistic(Statistic::graph_replays) - replays, 800U);
}

}  // namespace
}  // namespace tenon::testing
