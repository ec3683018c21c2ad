#include "tenon/loader.hpp"

#include <pthread.h>

#include <latch>
#include <numeric>
#include <set>
#include <thread>

#include "support/devices.hpp"
#include "support/ranks.hpp"
#include "tenon/fused_head.hpp"

namespace tenon::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Numbers = std::vector<std::int64_t>;

// Each row holds its example's number, plus one to tell it from padding.
void number_rows(BatchBuilder& batch) {
  const auto numbers = batch.add<std::int64_t>("numbers", {batch.rows()});
  std::ranges::transform(batch.indices(), numbers.begin(), [](auto index) { return index + 1; });
}

// Each batch's examples, as they arrive on the device.
std::vector<Numbers> drain(std::int64_t count, const LoaderOptions& options) {
  const Stream stream = open_device("cpu").create_stream();
  const Loader loader(stream.device(), count, number_rows, options);
  std::vector<Numbers> batches;
  while (const Batch batch = loader.next()) {
    batches.push_back(to_vector<std::int64_t>(stream, batch.at("numbers")));
    std::erase(batches.back(), 0);
  }
  return batches;
}

std::string bookmark_after(int batches, std::int64_t count, const LoaderOptions& options) {
  const Loader loader(open_device("cpu"), count, number_rows, options);
  for (int batch = 0; batch < batches; ++batch) loader.next();
  return loader.bookmark();
}

template <typename Body>
std::optional<ErrorCode> code_thrown_by(const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    return error.code();
  }
  return std::nullopt;
}

// The mean loss of three examples, in a program that knows nothing of padding.
float loss_of_three(std::int64_t batch_size, const Communicator& ranks) {
  const Stream stream = open_device("cpu").create_stream();
  const auto source = [](BatchBuilder& batch) {
    const auto x = batch.add<float>("x", {batch.rows(), 2});
    const auto labels = batch.add<std::int32_t>("labels", {batch.rows()});
    for (std::size_t row = 0; const std::int64_t index : batch.indices()) {
      labels[row] = static_cast<std::int32_t>(index % 2);
      x[2 * row++ + index % 2] = 5;
    }
  };
  const Batch batch =
      Loader(stream.device(), 3, source,
             LoaderOptions().batch_size(batch_size).shard(ranks.rank(), ranks.size()))
          .next();
  const Tensor weight = upload(stream, std::vector<float>{1, 0, 0, 1}, {2, 2});
  const HeadResult head = fused_head_backward(stream, batch.at("x"), weight, batch.at("labels"),
                                              HeadOptions().split_tokens(ranks));
  return to_vector<float>(stream, head.loss())[0];
}

TEST(Loader, AShortBatchGivesTheLossOfItsExamplesOnAnyNumberOfRanks) {
  for (const int count : {1, 2, 4}) {
    ThreadRanks(count).run([](const Communicator& ranks) {
      for (const int batch_size : {3, 8}) {
        EXPECT_NEAR(loss_of_three(batch_size, ranks), std::log1p(std::exp(-5.0)), 1e-6);
      }
    });
  }
}

TEST(Loader, RanksShareABatchEvenlyAndEachGetsEveryBatch) {
  const Stream stream = open_device("cpu").create_stream();
  std::vector<Numbers> rows;
  for (int rank = 0; rank < 4; ++rank) {
    const Loader loader(stream.device(), 11, number_rows,
                        LoaderOptions().batch_size(9).shard(rank, 4));
    rows.emplace_back();
    while (const Batch batch = loader.next()) {
      rows.back().push_back(batch.at("numbers").extent(0));
      EXPECT_EQ(to_vector<bool>(stream, batch.mask()), std::vector(batch.indices().size(), true));
      EXPECT_EQ(batch.global_indices().size(), loader.position() == 1 ? 9U : 2U);
    }
  }
  EXPECT_THAT(rows, ElementsAre(Numbers{3, 1}, Numbers{2, 1}, Numbers{2, 0}, Numbers{2, 0}));
}

TEST(Loader, PadsTheLastBatchAndMasksItWhenAsked) {
  const Stream stream = open_device("cpu").create_stream();
  const Loader loader(stream.device(), 5, number_rows,
                      LoaderOptions().batch_size(3).epochs(2).pad());
  EXPECT_EQ(loader.batches_per_epoch(), 2);
  for (const std::int64_t epoch : {0, 1}) {
    EXPECT_THAT(to_vector<int>(stream, loader.next().mask()), ElementsAre(1, 1, 1));
    const Batch last = loader.next();
    EXPECT_THAT(to_vector<int>(stream, last.at("numbers")), ElementsAre(4, 5, 0));
    EXPECT_THAT(to_vector<int>(stream, last.mask()), ElementsAre(1, 1, 0));
    EXPECT_EQ(last.epoch(), epoch);
  }
  EXPECT_FALSE(loader.next());
  EXPECT_FALSE(loader.next());
  EXPECT_EQ(loader.position(), 4);
  EXPECT_TRUE(drain(0, LoaderOptions().epochs(0).shuffle(1)).empty());
}

TEST(Loader, ShufflesEachEpochAnewByItsSeed) {
  for (const std::int64_t count : {1, 2, 3, 64, 65, 1000}) {
    Numbers all(count);
    std::iota(all.begin(), all.end(), 1);
    const auto options = LoaderOptions().batch_size(count).epochs(2).shuffle(7);
    const std::vector<Numbers> epochs = drain(count, options);
    for (const Numbers& epoch : epochs) {
      EXPECT_EQ(std::multiset(epoch.begin(), epoch.end()), std::multiset(all.begin(), all.end()));
    }
    EXPECT_EQ(epochs, drain(count, LoaderOptions(options).workers(3).depth(4)));
    if (count < 64) continue;
    EXPECT_NE(epochs[0], all);
    EXPECT_NE(epochs[0], epochs[1]);
    EXPECT_NE(epochs, drain(count, LoaderOptions(options).shuffle(8)));
  }
}

// A saved position means the same examples only while these values stay as they are.
TEST(Loader, ShufflesAsEveryReleaseHas) {
  const auto options = LoaderOptions().batch_size(10).epochs(2);
  EXPECT_THAT(
      drain(10, LoaderOptions(options).shuffle(1)),
      ElementsAre(Numbers{6, 8, 10, 5, 7, 9, 4, 3, 2, 1}, Numbers{6, 1, 9, 4, 3, 5, 8, 10, 2, 7}));
  EXPECT_THAT(
      drain(10, LoaderOptions(options).shuffle(42)),
      ElementsAre(Numbers{5, 4, 3, 7, 10, 8, 6, 9, 2, 1}, Numbers{8, 2, 6, 9, 7, 10, 4, 1, 5, 3}));

  const Stream stream = open_device("cpu").create_stream();
  const Loader large(stream.device(), 5'000'000'000, number_rows,
                     LoaderOptions().batch_size(3).shuffle(1));
  EXPECT_EQ(to_vector<std::int64_t>(stream, large.next().at("numbers")),
            (Numbers{1878149429, 4548640465, 2429507960}));
}

TEST(Loader, DrawsEveryOrderOfASmallSetAboutEquallyOften) {
  std::map<Numbers, int> seen;
  for (const Numbers& order : drain(3, LoaderOptions().batch_size(3).epochs(600).shuffle(1))) {
    ++seen[order];
  }
  ASSERT_EQ(seen.size(), 6U);
  for (const auto& [order, times] : seen) EXPECT_NEAR(times, 100, 35);
}

TEST(Loader, ResumesAtAnyPositionOnAnyNumberOfRanks) {
  auto options = LoaderOptions().batch_size(7).epochs(2).shuffle(3);
  const std::vector<Numbers> unbroken = drain(23, options);
  for (const int ranks : {1, 2, 3, 8}) {
    for (const int position : {0, 3, 5, 8}) {
      const std::string bookmark = bookmark_after(position, 23, options.pad(position % 2 == 1));
      std::vector<Numbers> joined(unbroken.size() - position);
      for (int rank = 0; rank < ranks; ++rank) {
        const auto parts = drain(23, LoaderOptions(options).shard(rank, ranks).start_at(bookmark));
        ASSERT_EQ(parts.size(), joined.size());
        for (std::size_t i = 0; i < parts.size(); ++i) {
          joined[i].insert(joined[i].end(), parts[i].begin(), parts[i].end());
        }
      }
      EXPECT_EQ(joined, std::vector(unbroken.begin() + position, unbroken.end()));
    }
  }
}

TEST(Loader, ReadsAndWritesBookmarksAsEveryReleaseHas) {
  EXPECT_EQ(bookmark_after(2, 5, {}), "position=2,examples=5,batch_size=1,seed=none");
  EXPECT_EQ(bookmark_after(1, 5, LoaderOptions().batch_size(2).shuffle(-7)),
            "position=1,examples=5,batch_size=2,seed=-7");
  EXPECT_THAT(drain(5, LoaderOptions().start_at("position=4,examples=5,batch_size=1,seed=none\n")),
              ElementsAre(Numbers{5}));
  for (const char* text : {"", "4", "position=4", "position=-1,examples=5,batch_size=1,seed=none",
                           "position=4,examples=5,batch_size=1,seed=",
                           "position=4,examples=5,batch_size=1,seed=0,more"}) {
    EXPECT_THAT(thrown_by([&] { LoaderOptions().start_at(text); }), HasSubstr("Loader::bookmark"))
        << text;
  }
}

TEST(Loader, RefusesToResumeInAnotherOrder) {
  const auto options = LoaderOptions().batch_size(4).shuffle(0);
  const std::string bookmark = bookmark_after(2, 23, options);
  const auto refusal = [&](std::int64_t count, LoaderOptions other) {
    return thrown_by([&] { drain(count, other.start_at(bookmark)); });
  };
  EXPECT_THAT(refusal(24, options), HasSubstr(": the example count was 23 (now 24), so"));
  EXPECT_THAT(refusal(23, LoaderOptions().batch_size(4)), HasSubstr("seed was 0 (now none)"));
  EXPECT_THAT(refusal(23, LoaderOptions().batch_size(5).shuffle(1)),
              HasSubstr("the batch size was 4 (now 5) and the seed was 0 (now 1)"));
  EXPECT_EQ(drain(23, LoaderOptions(options).epochs(2).start_at(bookmark)).size(), 10U);
}

TEST(Loader, LetsRanksAgreeOnAShapeThatChangesByBatch) {
  const auto widest = [](BatchBuilder& batch) {
    batch.add<float>("frames", {batch.rows(), batch.global_indices().back()});
  };
  const Loader loader(open_device("cpu"), 8, widest, LoaderOptions().batch_size(4).shard(0, 2));
  EXPECT_EQ(loader.next().at("frames").shape(), (Shape{2, 3}));
  EXPECT_EQ(loader.next().at("frames").shape(), (Shape{2, 7}));
}

TEST(Loader, NeverRefillsStagingMemoryBeforeItsSlowCopy) {
  constexpr std::int64_t width = 1 << 14;
  Simulator sim("seed=5");
  const Stream stream = sim.create_stream();
  auto gate = sim.hold_next_stream();
  const auto source = [&](BatchBuilder& batch) {
    std::ranges::fill(batch.add<std::int64_t>("numbers", {width}), batch.position());
  };
  const Loader loader(sim.device(), 100, source, LoaderOptions().workers(2).depth(3));
  // The copies stay held until a worker, or else the check below, waits for one.
  std::jthread opener([&] {
    sim.await_count(NPUSIM_BLOCKED_WAITS, 1);
    gate.open();
  });
  std::vector<Batch> batches;
  while (Batch batch = loader.next()) batches.push_back(std::move(batch));
  ASSERT_EQ(batches.size(), 100U);
  for (std::int64_t number = 0; number < 100; ++number) {
    ASSERT_EQ(to_vector<std::int64_t>(stream, batches[number].at("numbers")),
              Numbers(width, number));
  }
}

TEST(Loader, AManualStreamMayUseABatchAtOnce) {
  Simulator sim;
  const Stream manual = sim.create_stream("manual", Ordering::manual);
  auto gate = sim.hold_next_stream();
  const Loader loader(sim.device(), 3, number_rows, LoaderOptions().batch_size(3));
  const Tensor seen = clone(manual, loader.next().at("numbers"));
  sim.settle();
  gate.open();
  EXPECT_THAT(to_vector<std::int64_t>(manual, seen), ElementsAre(1, 2, 3));
}

TEST(Loader, DeliversWhatCameBeforeAnErrorAndThenTheError) {
  std::latch failed(1);
  const auto source = [&](BatchBuilder& batch) {
    if (batch.position() == 3) {
      failed.count_down();
      throw std::runtime_error("clip 3 is unreadable");
    }
    failed.wait();  // so the earlier batches finish after the failure
    number_rows(batch);
  };
  const Loader loader(open_device("cpu"), 10, source, LoaderOptions().workers(4).depth(4));
  for (const std::int64_t index : {0, 1, 2}) EXPECT_EQ(loader.next().indices()[0], index);
  EXPECT_EQ(thrown_by([&] { loader.next(); }), "clip 3 is unreadable");
  EXPECT_EQ(thrown_by([&] { loader.next(); }), "clip 3 is unreadable");
  EXPECT_EQ(loader.position(), 3);
}

// Each batch takes 3 MiB, and holds its position.
void large_batch(BatchBuilder& batch) {
  std::ranges::fill(batch.add<std::int64_t>("x", {3 << 17}), batch.position());
}

std::int64_t value_of(const Stream& stream, const Batch& batch) {
  return to_vector<std::int64_t>(stream, batch.at("x")).back();
}

TEST(Loader, GoesOnAfterALackOfMemoryAndAsksTheSourceOnceForEachBatch) {
  Simulator sim("memory=16MiB");
  const Stream stream = sim.create_stream();
  Tensor hoard = empty(stream, {14 << 20}, DType::u8);
  Numbers asked;
  const Loader loader(sim.device(), 6, [&](BatchBuilder& batch) {
    asked.push_back(batch.position());
    large_batch(batch);
  });
  for (int call = 0; call < 2; ++call) {
    EXPECT_EQ(code_thrown_by([&] { loader.next(); }), ErrorCode::out_of_memory);
  }
  EXPECT_EQ(loader.position(), 0);
  hoard = {};
  Numbers given;
  while (const Batch batch = loader.next()) given.push_back(value_of(stream, batch));
  EXPECT_THAT(given, ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_EQ(asked, given);
}

TEST(Loader, LaterBatchesGiveUpTheRoomThatAnEarlierOneNeeds) {
  Simulator sim("memory=6MiB");
  const Stream stream = sim.create_stream();
  const auto source = [&](BatchBuilder& batch) {
    if (batch.position() == 0) {
      while (sim.device().statistic(Statistic::live_bytes) < 3 << 20) std::this_thread::yield();
    }
    large_batch(batch);
  };
  const Loader loader(sim.device(), 4, source, LoaderOptions().workers(2));
  for (const int position : {0, 1, 2, 3}) EXPECT_EQ(value_of(stream, loader.next()), position);
}

TEST(Loader, ASourceThatRunsOutOfHostMemoryIsAskedAgain) {
  std::atomic<bool> short_of_memory = true;
  const auto source = [&](BatchBuilder& batch) {
    number_rows(batch);
    if (batch.position() == 1 && short_of_memory) throw std::bad_alloc();
  };
  const Loader loader(open_device("cpu"), 4, source, LoaderOptions().workers(3).depth(3));
  EXPECT_THAT(loader.next().indices(), ElementsAre(0));
  EXPECT_EQ(code_thrown_by([&] { loader.next(); }), ErrorCode::out_of_memory);
  short_of_memory = false;
  for (const int index : {1, 2, 3}) EXPECT_THAT(loader.next().indices(), ElementsAre(index));
  EXPECT_FALSE(loader.next());
}

TEST(Loader, AThreadThatCannotStartIsAnError) {
  Simulator sim;  // whose streams need no threads of their own
  pthread_attr_t usual, impossible;
  ASSERT_EQ(pthread_getattr_default_np(&usual), 0);
  pthread_attr_init(&impossible);
  pthread_attr_setstacksize(&impossible, std::size_t{1} << 60);
  ASSERT_EQ(pthread_setattr_default_np(&impossible), 0);
  const auto start = [&] { Loader(sim.device(), 1, number_rows); };
  const std::string message = thrown_by(start);
  const std::optional<ErrorCode> code = code_thrown_by(start);
  pthread_setattr_default_np(&usual);
  pthread_attr_destroy(&usual);
  pthread_attr_destroy(&impossible);
  EXPECT_THAT(message, HasSubstr("cannot start worker thread 1 of 1"));
  EXPECT_EQ(code, ErrorCode::busy);
  EXPECT_TRUE(Loader(sim.device(), 1, number_rows).next());
}

TEST(Loader, IsDestroyedWithAFullQueueAndItsCopiesHeld) {
  Simulator sim;
  const auto gate = sim.hold_next_stream();
  std::atomic<int> made = 0;
  std::latch full_queue(3);
  const auto source = [&](BatchBuilder& batch) {
    number_rows(batch);
    if (++made <= 3) full_queue.count_down();
  };
  {
    const Loader loader(sim.device(), 1000, source, LoaderOptions().depth(3));
    full_queue.wait();
  }
  EXPECT_EQ(made, 3);
}

TEST(Loader, NamesWhatIsWrong) {
  const Device cpu = open_device("cpu");
  EXPECT_THAT(thrown_by([] { LoaderOptions().batch_size(0); }), HasSubstr("batch size is 0"));
  EXPECT_THAT(thrown_by([] { LoaderOptions().shard(2, 2); }), HasSubstr("number of ranks is 2"));
  EXPECT_THAT(thrown_by([&] { Loader(cpu, -1, number_rows); }), HasSubstr("example count is -1"));
  EXPECT_THAT(thrown_by([&] { Loader(cpu, 1, number_rows).next().at("labels"); }),
              AllOf(HasSubstr("\"labels\""), HasSubstr("\"numbers\"")));
  const auto twice = [](BatchBuilder& batch) {
    number_rows(batch);
    number_rows(batch);
  };
  EXPECT_THAT(thrown_by([&] { Loader(cpu, 1, twice).next(); }), HasSubstr("twice"));
}

}  // namespace
}  // namespace tenon::testing
