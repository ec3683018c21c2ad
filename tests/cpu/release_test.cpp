// What plugins keep of kernels that the host has released, seen through the ABI.
#include <dlfcn.h>
#include <malloc.h>

#include "support/support.hpp"
#include "tenon/hal/kernels.h"
#include "tenon/hal/plugin.h"

namespace tenon {
namespace {

constexpr tenon_host host{sizeof host, TENON_ABI_MAJOR, TENON_ABI_MINOR,
                          [](std::int32_t, const char*) {},
                          [](tenon_status status, std::int64_t, const char*) { return status; }};

class ReleasedKernels : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    const std::string path =
        testing::build_dir() / "lib/tenon/plugins" / ("libtenon_" + GetParam() + ".so");
    void* const library = dlopen(path.c_str(), RTLD_NOW);
    ASSERT_NE(library, nullptr) << dlerror();
    api =
        reinterpret_cast<decltype(&tenon_plugin_init)>(dlsym(library, "tenon_plugin_init"))(&host);
    std::uint32_t count = 0;
    if (api->count_devices(&count) != TENON_OK || count == 0) GTEST_SKIP() << "there is no device";
    const char* const no_options = nullptr;
    void* address = nullptr;
    ASSERT_EQ(api->open_device(0, &no_options, &device), TENON_OK);
    ASSERT_EQ(api->create_stream(device, &stream), TENON_OK);
    ASSERT_EQ(api->allocate(device, TENON_MEMORY_DEVICE, 1 << 20, &buffer, &address), TENON_OK);
  }

  void TearDown() override {
    if (buffer == nullptr) return;
    api->deallocate(device, buffer);
    api->destroy_stream(stream);
    api->close_device(device);
  }

  // Releases a kernel of its own as soon as the ABI allows: once its launch has finished.
  void copy(std::int64_t count) const {
    const auto& kernels = *static_cast<const tenon_kernels_table*>(
        api->find_table(device, TENON_KERNELS_TABLE, TENON_KERNELS_VERSION));
    const tenon_operand_type type{sizeof type, TENON_F32, 1, TENON_LAYOUT_CONTIGUOUS, &count};
    const tenon_operand_type* const types[]{&type, &type};
    const tenon_signature signature{sizeof signature, 1, "copy", 2, 0, types};
    tenon_kernel* kernel = nullptr;
    std::uint32_t flags = 0;
    ASSERT_EQ(kernels.prepare(device, &signature, &kernel, &flags), TENON_OK);
    const std::int64_t stride = 1;
    const tenon_tensor tensor{sizeof tensor, TENON_F32, 1, 0, buffer, 0, 0, &count, &stride};
    tenon_tensor target = tensor;
    target.allocation_offset = 1 << 19;
    const tenon_tensor* const operands[]{&tensor, &target};
    const tenon_launch launch{sizeof launch, 2, 0, operands};
    tenon_event* event = nullptr;
    ASSERT_EQ(kernels.launch(stream, kernel, &launch), TENON_OK);
    ASSERT_EQ(api->record_event(stream, 0, &event), TENON_OK);
    ASSERT_EQ(api->wait_event(event), TENON_OK);
    api->release_event(event);
    kernels.release(kernel);
  }

  const tenon_plugin* api = nullptr;
  tenon_device* device = nullptr;
  tenon_stream* stream = nullptr;
  tenon_buffer* buffer = nullptr;
};

TEST_P(ReleasedKernels, LeaveNothingOnTheHeap) {
  constexpr std::int64_t count = 1000;
  const auto heap_after_sizes_from = [&](std::int64_t first) {
    for (std::int64_t size = first; size < first + count && !HasFailure(); ++size) copy(size);
    const struct mallinfo2 heap = mallinfo2();
    return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
  };
  const std::int64_t settled = heap_after_sizes_from(1);
  // The smallest block of the heap has 32 bytes.
  EXPECT_LT(heap_after_sizes_from(1 + count) - settled, 24 * count);
}

INSTANTIATE_TEST_SUITE_P(Plugins, ReleasedKernels, ::testing::Values(TENON_PLUGINS));

}  // namespace
}  // namespace tenon
