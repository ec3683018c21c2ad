// Ids, labels and lengths out of range reach whoever takes the values.
#include <future>

#include "core/fixtures.hpp"
#include "support/devices.hpp"
#include "support/ranks.hpp"
#include "tenon/checkpoint.hpp"
#include "tenon/fused_head.hpp"
#include "tenon/math.hpp"
#include "tenon/ops.hpp"
#include "tenon/trace.hpp"
#include "tenon/transfer.hpp"

namespace tenon::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

const auto is_bad_data = HasSubstr("out of range");
const std::string nothing = "nothing was thrown";

// Rows 0 and 1 of the table hold 5. The id is the last of `rows`.
Tensor gather_id(const Stream& stream, int id, int rows = 1) {
  std::vector<int> ids(rows);
  ids.back() = id;
  return ops::gather(stream, full(stream, {2, 1}, 5), upload(stream, ids, {rows}));
}

std::future<std::string> callback_of(const Stream& stream) {
  const auto told = std::make_shared<std::promise<std::string>>();
  stream.on_completion([told](const std::exception_ptr& error) {
    told->set_value(error ? thrown_by([&] { std::rethrow_exception(error); }) : nothing);
  });
  return told->get_future();
}

using BadData = OnEachDevice;
INSTANTIATE_TEST_SUITE_P(Devices, BadData,
                         ::testing::Values("cpu", "npusim", "npusim_generation_1", "minimal"),
                         device_label);

TEST_P(BadData, NamesTheCallItsSpanTheRowAndTheLimit) {
  const Tensor table = full(stream, {4, 2}, 0), ids = upload(stream, std::vector{0, 3, 4}, {3});
  {
    const trace::Span outer("step");
    const trace::Span inner(std::string("embed") + "ding");
    ops::scatter_add(stream, full(stream, {3, 2}, 1), ids, table);
  }
  EXPECT_EQ(thrown_by([&] { values(table); }),
            "scatter_add met an index out of range in row 2 and skipped it, in span 'embedding' on "
            "stream '" +
                stream.name() + "' of " + device.name() + ": an id must be at least 0 and below 4");
}

TEST_P(BadData, DoesNotStayInAnOutThatIsWrittenAnew) {
  const Tensor out = empty(stream, {2, 1}), one = full(stream, {1, 1}, 1);
  const Tensor square = empty(stream, {2, 2});
  const std::function<void(const Tensor&)> requests[]{
      [&](const Tensor& x) { ops::matmul(stream, x, one, {}, out); },
      [&](const Tensor& x) { ops::concat(stream, {x.slice(0, 1, 2), x.slice(0, 0, 1)}, 0, out); },
      [&](const Tensor& x) {
        ops::concat(stream, {x, x}, 1, square.transpose(0, 1));
        copy(stream, square.slice(1, 0, 1), out);
      }};
  for (const auto& request : requests) {
    const auto answer = [&](int id) {
      request(gather_id(stream, id, 2));
      return download(stream, out);
    };
    const Tensor bad = answer(7), good = answer(1);
    EXPECT_EQ(thrown_by([&] { good.read<float>(); }), nothing);
    EXPECT_THAT(thrown_by([&] { bad.read<float>(); }), is_bad_data);
  }
}

TEST_P(BadData, OfTheFusedHeadHasItsRowAmongAllTokens) {
  std::vector<int> labels(70, 1);
  labels[66] = 8;
  const trace::Span span("loss");
  const HeadResult head =
      fused_head(stream, full(stream, {70, 2}, 1), full(stream, {8, 2}, 1),
                 upload(stream, labels, {70}), HeadOptions().workspace_bytes(1024));
  EXPECT_THAT(thrown_by([&] { values(head.loss()); }),
              AllOf(HasSubstr("fused_head met a label out of range in row 66"),
                    HasSubstr("span 'loss'"), HasSubstr("below 8")));
}

TEST_P(BadData, ThrowsOnceAtTheNextWaitOfAnyKind) {
  const std::vector<std::function<void(const Tensor&)>> waits{
      [&](const Tensor&) { stream.synchronize(); }, [&](const Tensor&) { device.synchronize(); },
      [&](const Tensor&) { stream.record().wait(); }, [&](const Tensor& rows) { values(rows); },
      [&](const Tensor& rows) { download(stream, rows).read<float>(); }};
  for (const auto& wait : waits) {
    const Tensor rows = gather_id(stream, 2, 2);
    EXPECT_THAT(thrown_by([&] { wait(rows); }),
                HasSubstr("gather met an index out of range in row 1"));
    EXPECT_EQ(thrown_by([&] { wait(rows); }), nothing);
    EXPECT_THAT(values(gather_id(stream, 1)), ElementsAre(5));
  }
}

TEST_P(BadData, ReachesEachStreamThatReadsWhatWasComputedFromIt) {
  const Stream second = device.create_stream(), third = device.create_stream();
  const Tensor derived = ops::affine(second, gather_id(stream, 9), 1, 1);
  const Tensor good = ops::affine(second, gather_id(stream, 1), 1, 1);
  EXPECT_THAT(to_vector<float>(third, good), ElementsAre(6));
  EXPECT_THAT(thrown_by([&] { stream.synchronize(); }), is_bad_data);
  EXPECT_THAT(thrown_by([&] { to_vector<double>(third, derived); }), is_bad_data);
  EXPECT_THAT(thrown_by([&] { second.synchronize(); }), is_bad_data);
  EXPECT_THAT(to_vector<float>(third, derived), ElementsAre(1));
}

TEST_P(BadData, CrossesToAnotherDevice) {
  Simulator far("", 1);
  const Stream there = far.create_stream();
  const Tensor bad = clone(there, gather_id(stream, 9)), good = clone(there, gather_id(stream, 0));
  EXPECT_THAT(download(there, good).read<float>(), ElementsAre(5));
  EXPECT_THAT(thrown_by([&] { download(there, bad).read<float>(); }), is_bad_data);
  EXPECT_THAT(thrown_by([&] { stream.synchronize(); }), is_bad_data);
}

TEST_P(BadData, OfRequestsInFlightStaysWithEachOne) {
  std::vector<Tensor> replies;
  for (const int request : {0, 1, 2, 3}) {
    replies.push_back(download(stream, gather_id(stream, request % 2 == 0 ? 9 : 1, request + 1)));
  }
  for (const int request : {3, 2, 1, 0, 2}) {
    const std::string error = thrown_by([&] { replies[request].read<float>(); });
    EXPECT_THAT(error, HasSubstr(request % 2 == 0 ? "in row " + std::to_string(request) : nothing));
    EXPECT_THAT(error, Not(HasSubstr("\n")));
  }
}

TEST_P(BadData, GoesToTheCallbackOfItsOwnRequestAndToTheNextWaitToo) {
  std::vector<std::future<std::string>> told;
  for (const int id : {1, 9, 1}) {
    gather_id(stream, id);
    told.push_back(callback_of(stream));
  }
  EXPECT_EQ(told[0].get(), nothing);
  EXPECT_THAT(told[1].get(), is_bad_data);
  EXPECT_EQ(told[2].get(), nothing);
  EXPECT_THAT(thrown_by([&] { stream.synchronize(); }), is_bad_data);
}

TEST_P(BadData, GoesToACallbackOfAStreamThatWaitsForIt) {
  const Stream other = device.create_stream();
  gather_id(stream, 9);
  other.wait(stream.record());
  EXPECT_THAT(callback_of(other).get(), is_bad_data);
}

TEST_P(BadData, ShowsInAPrintWhichLeavesItToBeThrown) {
  std::string line;
  print(stream, "rows", gather_id(stream, 9), [&](const std::string& text) { line = text; });
  EXPECT_THAT(callback_of(stream).get(), is_bad_data);
  EXPECT_THAT(line, HasSubstr("[0] (from bad data: gather met"));
  EXPECT_THAT(thrown_by([&] { stream.synchronize(); }), is_bad_data);
}

TEST_P(BadData, IsNeverSaved) {
  const TempDir dir;
  const std::string path = dir / "w.safetensors";
  const Tensor weights = full(stream, {2, 2}, 1);
  save(stream, path, {{"w", weights}});
  ops::add(stream, weights, gather_id(stream, 9), weights);
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_THAT(thrown_by([&] { save_in_background(stream, path, {{"w", weights}}).wait(); }),
                is_bad_data);
    ops::affine(stream, weights, 2, 0, weights);
  }
  EXPECT_THAT(thrown_by([&] { save(device.create_stream(), path, {{"w", weights}}); }),
              is_bad_data);
  EXPECT_THAT(thrown_by([&] { save(stream, path, {{"w", weights.transpose(0, 1)}}); }),
              is_bad_data);
  EXPECT_THAT(values(load(stream, path).at("w")), ::testing::Each(1));
}

TEST_P(BadData, OfOtherValuesFailsNoSave) {
  const TempDir dir;
  gather_id(stream, 9);
  save(stream, dir / "w.safetensors", {{"w", full(stream, {2, 3}, 1).transpose(0, 1)}},
       SaveOptions().cast(DType::bf16));
  EXPECT_THAT(thrown_by([&] { stream.synchronize(); }), is_bad_data);
}

TEST_P(BadData, EndsWithItsValuesOrOnceTheProgramHasGoneOn) {
  const Tensor overwritten = gather_id(stream, 9), cache = gather_id(stream, 9);
  fill(stream, overwritten, 3);
  EXPECT_THAT(download(stream, overwritten).read<float>(), ElementsAre(3));
  EXPECT_THAT(thrown_by([&] { values(cache); }), is_bad_data);
  for (const float count : {1.0F, 2.0F}) {
    const Stream request = device.create_stream();
    EXPECT_THAT(to_vector<float>(request, ops::affine(request, cache, 1, 1, cache)),
                ElementsAre(count));
  }
}

TEST(BadDataOnRanks, ReachesEveryRankThatGetsTheValues) {
  ThreadRanks(3).run([](const Communicator& ranks) {
    const Stream stream =
        open_device("cpu:0").create_stream("rank " + std::to_string(ranks.rank()));
    const Tensor bad = gather_id(stream, ranks.rank() == 1 ? 9 : 0), good = gather_id(stream, 0);
    ranks.all_reduce(stream, bad);
    ranks.all_reduce(stream, good);
    EXPECT_THAT(download(stream, good).read<float>(), ElementsAre(15));
    EXPECT_THAT(thrown_by([&] { download(stream, bad).read<float>(); }),
                HasSubstr("stream 'rank 1'"));
  });
}

TEST(BadDataOnSimulator, StaysWithItsRequestHoweverFarTheHostIsAhead) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  const Tensor ids = upload(stream, std::vector{0, 9}, {2}), rows = full(stream, {1, 1}, 1);
  const Tensor good = full(stream, {2, 1}, 0), bad = full(stream, {2, 1}, 0);
  auto gate = sim.hold(stream);
  for (int round = 0; round < 200; ++round) {
    ops::scatter_add(stream, rows, ids.slice(0, 0, 1), good);
    ops::scatter_add(stream, rows, round == 3 ? ids.slice(0, 1, 2) : ids.slice(0, 0, 1), bad);
  }
  gate.open();
  EXPECT_THAT(download(stream, good).read<float>(), ElementsAre(200, 0));
  EXPECT_THAT(thrown_by([&] { download(stream, bad).read<float>(); }), is_bad_data);
}

TEST(BadDataOnSimulator, EndsWithALargeUploadButNotWithACommandThatFails) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  const Tensor large = empty(stream, {3 << 20}), small = gather_id(stream, 9);
  copy(stream, small.view({1}), large);
  upload_bytes(stream, std::vector<std::byte>(large.byte_count()), large);
  EXPECT_EQ(download(stream, large).read<float>()[0], 0);
  full(stream, {1, 1}, 0);
  sim.fail_call(1);
  EXPECT_THAT(thrown_by([&] { fill(stream, small, 1); }), HasSubstr("fill failed"));
  EXPECT_THAT(thrown_by([&] { download(stream, small).read<float>(); }), is_bad_data);
}

TEST(BadDataOnSimulator, IsNotTakenByAWaitForAStreamThatHasEnded) {
  Simulator sim;
  Stream ended = sim.create_stream();
  const Tensor on_host = download(ended, full(ended, {1}, 5));
  const Event event = ended.record();
  ended.synchronize();
  ended = {};

  const Stream next = sim.create_stream();
  gather_id(next, 2);
  to_vector<float>(sim.create_stream(), full(next, {1}, 0));  // the host learns that it has run
  EXPECT_NO_THROW(event.wait());
  EXPECT_THAT(on_host.read<float>()[0], 5);
  EXPECT_THAT(thrown_by([&] { next.synchronize(); }), is_bad_data);
}

TEST(BadDataOnSimulator, IsNotLostAmongManyUnreadChecks) {
  for (const bool dropped : {false, true}) {
    Simulator sim;
    Stream stream = sim.create_stream();
    const Tensor table = full(stream, {2, 1}, 0);
    const Tensor ids = upload(stream, std::vector{0, 0, 9}, {3});
    auto gate = sim.hold(stream);
    for (int i = 0; i < 700; ++i) {
      ops::gather(stream, table, ids.slice(0, i == 290 ? 1 : 0, i == 290 || i == 699 ? 3 : 1));
      if (i % 100 == 7) stream.record();
    }
    if (dropped) stream = {};
    gate.open();
    sim.settle();
    sim.create_stream();
    EXPECT_THAT(thrown_by([&] { sim.device().synchronize(); }),
                AllOf(HasSubstr("row 1"), HasSubstr("row 2")));
    sim.device().synchronize();
  }
}

TEST(BadDataOnSimulator, OfEndedStreamsStaysWithTheirValuesHoweverManyThereAre) {
  Simulator sim;
  std::vector<Tensor> replies;
  for (int number = 0; number < 300; ++number) {
    const Stream stream = sim.create_stream("number " + std::to_string(number));
    replies.push_back(download(stream, gather_id(stream, 9)));
    sim.settle();
  }
  sim.create_stream().synchronize();
  for (int number = 1; number < 300; ++number) {
    ASSERT_THAT(thrown_by([&] { replies[number].read<float>(); }),
                HasSubstr("stream 'number " + std::to_string(number) + "'"));
  }
  EXPECT_THAT(thrown_by([&] { sim.device().synchronize(); }), HasSubstr("stream 'number 0'"));
  EXPECT_LT(sim.count(NPUSIM_ALLOCATIONS), 20U);
}

TEST(BadDataOnSimulator, OutlastsAFailureOfAnyCall) {
  for (std::uint64_t nth = 1; nth <= 8; ++nth) {
    Simulator sim;
    const Stream stream = sim.create_stream();
    const Tensor rows = gather_id(stream, 9);
    sim.fail_call(nth);
    const std::string first = thrown_by([&] { to_vector<float>(stream, rows); });
    sim.fail_call(0);
    EXPECT_THAT(first + thrown_by([&] { to_vector<float>(stream, rows); }), is_bad_data) << nth;
  }
}

TEST(BadDataOnSimulator, ThatNoOneTakesIsLoggedWhenTheDeviceCloses) {
  Simulator sim;
  gather_id(sim.create_stream("unread"), 9);
  const LogLines lines;
  sim.close();
  EXPECT_THAT(lines, ElementsAre(HasSubstr("stream 'unread'")));
}

TEST(BadDataOnSimulator, FindsRoomWhenTheCacheHasAllTheMemory) {
  Simulator sim("memory=16MiB");
  const Stream stream = sim.create_stream();
  const Tensor table = full(stream, {2, 1}, 4);
  const Tensor ids = upload(stream, std::vector{1}, {1});
  const Tensor rows = empty(stream, {1, 1});
  empty(stream, {(15 << 20) - 32}, DType::u8);
  ASSERT_EQ(sim.count(NPUSIM_DEVICE_BYTES), 16U << 20);
  EXPECT_THAT(to_vector<float>(stream, ops::gather(stream, table, ids, rows)), ElementsAre(4));
}

}  // namespace
}  // namespace tenon::testing
