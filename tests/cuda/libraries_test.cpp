// How the cuda plugin finds NVIDIA's libraries, and what it says when it cannot use them.
#include "libraries.hpp"

#include "fixture.hpp"

namespace tenon::conform {
namespace {

std::string why_unusable(std::vector<std::string> words) {
  words.insert(words.end(), {tenon::testing::build_dir() / "bin/tenon-conform", plugin});
  const auto outcome = tenon::testing::run(words);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("count_devices returned TENON_UNSUPPORTED"));
  return outcome.err;
}

TEST(CudaDriver, AnUnusableOneIsExplained) {
  const std::string path = "LD_LIBRARY_PATH=" + stand_in_folder.string();
  EXPECT_THAT(why_unusable({path, "STAND_IN_VERSION=11040"}), HasSubstr("supports CUDA 11.4"));
  EXPECT_THAT(why_unusable({path, "STAND_IN_DEVICES=0"}), HasSubstr("CUDA_ERROR_NO_DEVICE"));
  // A file that cannot be loaded hides a real driver, if this machine has one.
  const tenon::testing::TempDir dir;
  tenon::testing::write_file(dir / "libcuda.so.1", "");
  EXPECT_THAT(why_unusable({"LD_LIBRARY_PATH=" + dir.path().string()}),
              HasSubstr("no NVIDIA driver: " + dir / "libcuda.so.1"));
}

const std::string major = std::to_string(CUDA_VERSION / 1000);

TEST(CudaDriver, WithoutNvrtcItSaysHowToInstallThat) {
  const tenon::testing::TempDir dir;
  tenon::testing::write_file(dir / ("libnvrtc.so." + major), "");
  EXPECT_THAT(
      why_unusable({"LD_LIBRARY_PATH=" + dir.path().string() + ":" + stand_in_folder.string()}),
      AllOf(HasSubstr("libnvrtc.so"), HasSubstr("pip install 'nvidia-cuda-nvrtc")));
}

std::string devices_with(const std::string& library_path) {
  return tenon::testing::run({"LD_LIBRARY_PATH=" + library_path,
                              tenon::testing::build_dir() / "bin/tenon", "devices"})
      .out;
}

TEST(CudaDriver, TheListOfDevicesSaysWhatWasFound) {
  const std::string folder = stand_in_folder;
  EXPECT_THAT(devices_with(folder), HasSubstr("(NVRTC), cuBLASLt " + major + ".0.0"));
  EXPECT_THAT(devices_with(folder + "/without_cublas:" + folder),
              HasSubstr("(NVRTC), no cuBLASLt"));
}

TEST(CudaLibraries, AreFoundInTheWheelsOfAVirtualEnvironment) {
  const tenon::testing::TempDir dir;
  const auto folder = dir.path() / "my [venv]/lib/python3.12/site-packages/nvidia/cu13/lib";
  std::filesystem::create_directories(folder);
  std::filesystem::copy_file(stand_in_folder / "libnvrtc.so", folder / ("libother.so." + major));
  EXPECT_THAT(tenon::testing::thrown_by([] { cuda::open_library("other", "package"); }),
              HasSubstr("pip install 'package"));
  setenv("VIRTUAL_ENV", (dir / "my [venv]").c_str(), 1);
  EXPECT_EQ(cuda::open_library("other", "package").path.parent_path(), canonical(folder));
}

TEST(CudaDriver, ALackOfMemoryAtItsStartPasses) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto load_twice = [] {
    settings.plugin = plugin;
    stand_in::fail_creation(1);
    std::cerr << tenon::testing::thrown_by(load_plugin);
    load_plugin();
    std::exit(0);
  };
  EXPECT_EXIT(load_twice(), ::testing::ExitedWithCode(0), "TENON_OUT_OF_MEMORY.*cuInit");
}

}  // namespace
}  // namespace tenon::conform
