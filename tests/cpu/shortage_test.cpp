// The cpu plugin and the simulator when the system is short of memory, threads or descriptors.
// Each case has a new process, since the libraries take most of what they need only once.
#include <dlfcn.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>

#include "support/support.hpp"
#include "tenon/ops.hpp"
#include "tenon/transfer.hpp"

namespace {
std::atomic<bool> refuse_threads = false;
}

// The libraries' calls come here.
extern "C" [[gnu::visibility("default")]] int pthread_create(pthread_t* thread,
                                                             const pthread_attr_t* attributes,
                                                             void* (*start)(void*),
                                                             void* argument) noexcept {
  static const auto real =
      reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  return refuse_threads ? EAGAIN : real(thread, attributes, start, argument);
}

namespace tenon {
namespace {

using ::testing::ExitedWithCode;
using ::testing::HasSubstr;

// The fields of /proc/self/statm.
enum class Pages : std::uint8_t { mapped, resident };

std::uint64_t bytes_of(Pages kind) {
  std::uint64_t mapped = 0;
  std::uint64_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return (kind == Pages::mapped ? mapped : resident) * getpagesize();
}

// Returns whether `work` got through under the limit. Only a tenon::Error may stop it.
template <typename Work>
bool under_limit(decltype(RLIMIT_AS) resource, rlim_t most, const Work& work) {
  rlimit usual{};
  getrlimit(resource, &usual);
  const rlimit limit{most, usual.rlim_max};
  setrlimit(resource, &limit);
  bool done = true;
  try {
    work();
  } catch (const Error&) {
    done = false;
  }
  setrlimit(resource, &usual);
  return done;
}

bool multiplies(const Stream& stream) {
  const Tensor ones = full(stream, {256, 256}, 1);
  return to_vector<float>(stream, ops::matmul(stream, ones, ones).select(0, 255))[255] == 256;
}

class Shortage : public ::testing::Test {
  void SetUp() override {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    setenv("OMP_NUM_THREADS", "3", 1);
  }
};

TEST_F(Shortage, OfAddressSpaceIsAnErrorThatPasses) {
  const auto multiply_with = [](const char* name, std::uint64_t spare) {
    const Stream stream = open_device(name).create_stream();
    const Tensor x = empty(stream, {256, 256});
    stream.synchronize();
    under_limit(RLIMIT_AS, bytes_of(Pages::mapped) + spare, [&] {
      fill(stream, x, 1);
      ops::matmul(stream, x, x);
      ops::conv1d(stream, x.view({1, -1, 8}), x.select(0, 0).view({8, 4, 8}));
      stream.synchronize();
    });
    std::exit(multiplies(stream) ? 0 : 1);
  };
  for (const char* name : {"cpu", "npusim"}) {
    for (const std::uint64_t mib : {1, 4, 12, 20, 96}) {
      EXPECT_EXIT(multiply_with(name, mib << 20), ExitedWithCode(0), "") << name << ", " << mib;
    }
  }
}

TEST_F(Shortage, OfDescriptorsIsAnErrorThatPasses) {
  const auto open_twice = [] {
    const bool opened = under_limit(RLIMIT_NOFILE, 0, [] { open_device("cpu"); });
    std::exit(!opened && multiplies(open_device("cpu").create_stream()) ? 0 : 1);
  };
  EXPECT_EXIT(open_twice(), ExitedWithCode(0), "");
}

TEST_F(Shortage, OfThreadsIsAnErrorOrChangesNoBit) {
  const auto work_without_threads = [] {
    const Device device = open_device("cpu");
    const Stream stream = device.create_stream();
    const auto result = [&] {
      const Tensor x = empty(stream, {300, 700});
      ops::fill_uniform(stream, ops::random_state(stream, 1), x, -1, 1);
      const Tensor product = ops::matmul(stream, x.transpose(0, 1), x);
      return to_vector<float>(stream, ops::sum(stream, product, 0));
    };
    refuse_threads = true;
    const std::vector<float> alone = result();
    EXPECT_THAT(testing::thrown_by([&] { device.create_stream(); }),
                HasSubstr("cannot start the stream's thread"));
    EXPECT_THAT(testing::thrown_by([] { open_device("npusim"); }),
                HasSubstr("cannot start the simulator's thread"));
    refuse_threads = false;
    std::exit(result() == alone && !HasFailure() ? 0 : 1);
  };
  EXPECT_EXIT(work_without_threads(), ExitedWithCode(0), "");
}

TEST_F(Shortage, AStreamWithASmallTensorTakesLittleMemory) {
  const Device device = open_device("cpu");
  std::vector<std::pair<Stream, Tensor>> held;
  const std::uint64_t before = bytes_of(Pages::resident);
  for (int i = 0; i < 50; ++i) {
    const Stream stream = device.create_stream();
    held.emplace_back(stream, full(stream, {16}, 1));
  }
  device.synchronize();
  EXPECT_LT((bytes_of(Pages::resident) - before) / held.size(), 1U << 20);
}

}  // namespace
}  // namespace tenon
