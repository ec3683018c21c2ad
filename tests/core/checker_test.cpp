// The validation layer by itself, since a correct core never gives it these faults to find.
#include "driver/checker.hpp"

#include "support/log.hpp"
#include "support/support.hpp"

namespace tenon::detail {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

std::string logged;

class CheckerTest : public ::testing::Test {
 protected:
  CheckerTest() {
    logged.clear();
    checker.stream_created(a, "a");
    checker.stream_created(b, "b");
    checker.allocated(buffer, 64);
  }

  std::string use(tenon_stream* stream, const Footprint& footprint) {
    return testing::thrown_by([&] { checker.command(stream, "op", {&footprint, 1}); });
  }

  const std::string fine = "nothing was thrown";
  char handles[4]{};
  tenon_stream* a = reinterpret_cast<tenon_stream*>(&handles[0]);
  tenon_stream* b = reinterpret_cast<tenon_stream*>(&handles[1]);
  tenon_buffer* buffer = reinterpret_cast<tenon_buffer*>(&handles[2]);
  tenon_event* event = reinterpret_cast<tenon_event*>(&handles[3]);
  Checker checker{"test:0"};
};

TEST_F(CheckerTest, FindsAccessOutOfBounds) {
  EXPECT_EQ(use(a, {buffer, 60, 4, {}, false}), fine);
  EXPECT_THAT(use(a, {buffer, 61, 4, {}, false}), HasSubstr("out of bounds"));
  EXPECT_THAT(use(a, {buffer, 0, 4, {{3, 32}}, true}), HasSubstr("writes bytes 0 to 68"));
}

TEST_F(CheckerTest, FindsAFalseClaimOfIndependence) {
  const auto independent = [&](const Footprint& footprint) {
    return testing::thrown_by([&] { checker.command(a, "op", {&footprint, 1}, true); });
  };
  use(a, {buffer, 0, 8, {}, true});
  EXPECT_EQ(independent({buffer, 8, 8, {}, false}), fine);
  EXPECT_THAT(independent({buffer, 4, 4, {}, false}), HasSubstr("missing barrier"));
  EXPECT_THAT(independent({buffer, 12, 4, {}, true}), HasSubstr("missing barrier"));
  use(a, {buffer, 32, 8, {}, true});
  EXPECT_EQ(independent({buffer, 0, 16, {}, true}), fine);
}

TEST_F(CheckerTest, FindsAWaitForAnEventThatIsHeldBack) {
  checker.recorded(a, event, /*lazy=*/true);
  checker.flushed(b);
  EXPECT_THAT(testing::thrown_by([&] { checker.awaiting(event); }), HasSubstr("might never end"));
  checker.flushed(a);
  EXPECT_EQ(testing::thrown_by([&] { checker.awaiting(event); }), fine);
}

TEST_F(CheckerTest, FindsUseAfterFree) {
  use(a, {buffer, 0, 8, {}, true});
  checker.freed(buffer, b, true);
  EXPECT_THAT(logged, AllOf(HasSubstr("use after free"), HasSubstr("stream 'a'")));
  EXPECT_THAT(use(a, {buffer, 0, 8, {}, false}), HasSubstr("use after free"));
}

TEST_F(CheckerTest, AcceptsAFreeThatTheHostHasWaitedFor) {
  use(a, {buffer, 0, 8, {}, true});
  checker.recorded(a, event);
  checker.host_saw(event);
  checker.released(event);
  checker.freed(buffer, nullptr, true);
  checker.closing();
  EXPECT_EQ(logged, "");
}

TEST_F(CheckerTest, FindsLeaks) {
  checker.recorded(a, event);
  checker.closing();
  EXPECT_THAT(logged, HasSubstr("1 buffers (64 B) and 1 events"));
}

TEST_F(CheckerTest, TellsInterleavedColumnsApart) {
  EXPECT_EQ(use(a, {buffer, 0, 4, {{8, 8}}, true}), fine);
  EXPECT_EQ(use(b, {buffer, 4, 4, {{8, 8}}, true}), fine);
  EXPECT_THAT(use(b, {buffer, 19, 1, {}, false}), HasSubstr("unordered access"));
  checker.recorded(a, event);
  checker.waited(b, event);
  EXPECT_EQ(use(b, {buffer, 19, 1, {}, false}), fine);
  EXPECT_THAT(use(a, {buffer, 16, 4, {}, true}), HasSubstr("reads bytes 19 to 20"));
}

}  // namespace

void log(LogLevel /*level*/, std::string_view text) noexcept { logged += text; }

}  // namespace tenon::detail
