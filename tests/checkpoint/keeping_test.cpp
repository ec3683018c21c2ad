// What a save must leave as it is: other jobs' steps, kept shards, privacy, the standard streams.
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "checkpoint/common.hpp"
#include "checkpoint/file_calls.hpp"

namespace tenon::testing {
namespace {

namespace fs = std::filesystem;

class Keeping : public ::testing::Test {
 protected:
  void save_model(const std::string& to, unsigned seed) {
    save(stream, to, small_model(stream, seed), small_shards_for(to));
  }
  void save_step(const CheckpointFolder& folder, int step) {
    folder.save(stream, step, small_model(stream, step));
  }
  Contents model(unsigned seed) { return contents_of(stream, small_model(stream, seed)); }
  void TearDown() override { umask(usual_umask); }

  TempDir dir;
  std::string root = fs::canonical(dir.path());
  std::string path = root + "/model.safetensors";
  std::string index = root + "/model.safetensors.index.json";
  Stream stream = cpu_stream();
  mode_t usual_umask = umask(022);
};

struct stat status_of(const std::string& path) {
  struct stat status{};
  EXPECT_EQ(stat(path.c_str(), &status), 0) << path;
  return status;
}

mode_t mode_of(const std::string& path) { return status_of(path).st_mode & 0777; }

bool another_process_can_claim(const std::string& folder) {
  const pid_t child = fork();
  if (child == 0) {
    _exit(thrown_by([&] { CheckpointFolder(folder).claim(); }).starts_with("another job is using"));
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

TEST_F(Keeping, AFolderIsOneProcesssUntilItsObjectGoes) {
  for (const bool by_saving : {false, true}) {
    const CheckpointFolder folder(root + "/run");
    EXPECT_TRUE(another_process_can_claim(root + "/run"));
    by_saving ? save_step(folder, 1) : folder.claim();
    EXPECT_EQ(CheckpointFolder(root + "/run").newest().has_value(), by_saving);
    EXPECT_FALSE(another_process_can_claim(root + "/run"));
  }
}

TEST_F(Keeping, AJobCannotSaveAmongStepsThatCameAfterItLooked) {
  const CheckpointFolder slow(root, 1);
  EXPECT_EQ(slow.newest(), std::nullopt);
  save_step(CheckpointFolder(root, 1), 50);
  for (const int step : {10, 50, 100}) {
    EXPECT_THAT(thrown_by([&] { save_step(slow, step); }), HasSubstr("has saved step 50"));
  }
  EXPECT_THAT(slow.steps(), ElementsAre(50));
  EXPECT_EQ(slow.newest(), 50);  // so it goes on from there
  save_step(slow, 100);

  // Nor can it commit if they came while it was writing.
  const Progress other_job = [&](std::uint64_t done, std::uint64_t total) {
    if (done == total) save_step(CheckpointFolder(root, 1), 120);
  };
  const auto save_150 = [&] {
    slow.save(stream, 150, small_model(stream, 1), SaveOptions().progress(other_job));
  };
  EXPECT_THAT(thrown_by(save_150), HasSubstr("has saved step 120"));
  EXPECT_THAT(slow.steps(), ElementsAre(120));
}

TEST_F(Keeping, ARollBackSetsLaterStepsAsideAndIsWholeAtEveryInstant) {
  for (const int step : {10, 20, 30}) save_step(CheckpointFolder(root), step);
  const CheckpointFolder folder(root, 1);
  {
    const FileWatch watch(root, [&](const FileCall&) {
      EXPECT_THAT(CheckpointFolder(root).newest().value(), ::testing::AnyOf(30, 15));
      return 0;
    });
    save_step(folder, 15);
  }
  EXPECT_THAT(folder.steps(), ElementsAre(15));
  EXPECT_EQ(contents_at(stream, root + "/abandoned-step-00000020.safetensors"), model(20));
  EXPECT_EQ(contents_at(stream, root + "/abandoned-step-00000030.safetensors"), model(30));
}

TEST_F(Keeping, ASecondRollBackKeepsWhatTheFirstSetAside) {
  const CheckpointFolder folder(root);
  for (const int version : {1, 2}) {
    folder.save(stream, 20, {{"x", full(stream, {1}, version)}});
    save_step(folder, 10);
  }
  const auto kept = [&](const std::string& name) {
    return to_vector<float>(stream,
                            load(stream, root + name + "step-00000020.safetensors").at("x"));
  };
  EXPECT_THAT(kept("/abandoned-"), ElementsAre(1));
  EXPECT_THAT(kept("/abandoned-2-"), ElementsAre(2));
}

TEST_F(Keeping, NewestTakesNoFailedCallForDamage) {
  const CheckpointFolder folder(root);
  for (const int step : {10, 20}) save_step(folder, step);
  for (const int code : {EIO, ESTALE, EMFILE, ENOMEM, ENOENT, EACCES}) {
    int failing = 0;
    for (;; ++failing) {
      int calls = 0;
      const FileWatch watch(root, [&](const FileCall&) { return calls++ == failing ? code : 0; });
      const std::string problem = thrown_by([&] { EXPECT_EQ(folder.newest(), 20); });
      if (calls <= failing) break;
      EXPECT_THAT(problem, HasSubstr(std::generic_category().message(code)));
    }
    EXPECT_GT(failing, 5);
  }
}

TEST_F(Keeping, AFolderOfManyStepsStillRollsBack) {
  const CheckpointFolder folder(root, 0);
  for (int step = 0; step < 600; ++step) folder.save(stream, step, {});
  EXPECT_EQ(folder.steps().size(), 600U);
  folder.save(stream, 597, {});
  EXPECT_EQ(folder.newest(), 597);
}

TEST_F(Keeping, AFolderLoadsWhatWasLastSavedIntoIt) {
  for (unsigned seed = 1; seed <= 5; ++seed) {
    const std::string& to = seed % 2 == 0 ? index : path;
    const std::string& other = seed % 2 == 0 ? path : index;
    save_model(to, seed);
    EXPECT_EQ(contents_at(stream, root), model(seed));
    EXPECT_FALSE(fs::exists(other));
    const std::string kept =
        root + (seed < 4 ? "/replaced-" : "/replaced-2-") + fs::path(other).filename().native();
    if (seed > 1) {
      EXPECT_EQ(contents_at(stream, kept), model(seed - 1));
    }
  }
}

TEST_F(Keeping, AFolderWhoseShardsMayBeNewerThanItsSingleFileIsRefused) {
  save_model(root + "/single", 1);
  save_model(index, 2);
  fs::rename(root + "/single", path);
  const auto date_index = [&](int hours) {
    fs::last_write_time(index, fs::last_write_time(path) + std::chrono::hours(hours));
  };
  date_index(1);
  EXPECT_THAT(thrown_by([&] { load(stream, root); }), HasSubstr("holds two models"));
  date_index(-1);
  EXPECT_EQ(contents_at(stream, root), model(1));
  for (const std::string shard : {"./model.safetensors", "gone.safetensors"}) {
    write_file(index, R"({"weight_map": {"ids": ")" + shard + "\"}}");
    date_index(1);
    EXPECT_EQ(contents_at(stream, root), model(1));
  }
}

TEST_F(Keeping, ShardsStayWhileAnIndexOfAnyNameNamesThem) {
  write_file(root + "/config.json", R"({"note": "1-of-2"})");
  ASSERT_EQ(mkfifo((root + "/pipe").c_str(), 0600), 0);
  for (const char* name : {"best.json", "index.bak", ".kept", "best.safetensors"}) {
    save_model(index, 1);
    fs::copy(index, dir / name);
    save_model(index, 2);
    save_model(index, 3);
    EXPECT_EQ(contents_at(stream, dir / name), model(1));
    fs::remove(dir / name);
  }
  save_model(index, 4);
  EXPECT_EQ(files_in(root).size(), 2U + 4);
}

TEST_F(Keeping, ReplacedAndConvertedFilesAreNoMoreOpenThanTheirSources) {
  const auto convert_to = [&](const std::string& from, const std::string& to) {
    convert(stream, Checkpoint(from), {"ids"}, to);
    return mode_of(to);
  };
  for (const mode_t mode : {0400, 0444, 0600, 0640, 0604, 0666}) {
    fs::remove_all(root);
    fs::create_directory(root);
    save_model(path, 1);
    chmod(path.c_str(), mode);
    for (const char* name : {"copy", "copy.npy", "copy.index.json"}) {
      convert_to(path, dir / name);
    }
    save_model(path, 2);
    save_model(index, 3);
    for (const std::string& name : files_in(root)) {
      EXPECT_EQ(mode_of(dir / name), mode & 0644) << name;
    }
  }
  // One private shard makes the checkpoint private.
  fs::remove_all(root);
  fs::create_directory(root);
  save_model(index, 1);
  chmod((dir / files_in(root)[1]).c_str(), 0600);
  EXPECT_EQ(convert_to(index, dir / "joined"), 0600U);
  const FileWatch watch(root, [&](const FileCall& call) {
    if (call.name == "write") {
      EXPECT_EQ(mode_of(call.path), 0600U);
    }
    return 0;
  });
  save_model(index, 2);
  EXPECT_EQ(mode_of(index), 0600U);
}

TEST_F(Keeping, AGroupsPermissionsDoNotPassToAnotherGroup) {
  save_model(path, 1);
  if (chown(path.c_str(), -1, getegid() + 1) != 0) GTEST_SKIP() << "this user has one group";
  chmod(path.c_str(), 0640);
  save_model(path, 2);
  EXPECT_EQ(status_of(path).st_gid, getegid() + 1);
  EXPECT_EQ(mode_of(path), 0640U);

  save_model(dir / "ours", 1);
  chmod((dir / "ours").c_str(), 0640);
  convert(stream, Checkpoint(dir / "ours"), {"ids"}, path);
  EXPECT_EQ(mode_of(path), 0600U);
}

TEST_F(Keeping, AnAccessListIsKeptAndNoneIsInherited) {
  // The owner and user 1234 may read, and the owning group may not; the mode shows 0640.
  struct Rule {
    std::uint16_t tag, allowed;
    std::int32_t id;
  };
  const Rule rules[]{{1, 6, -1}, {2, 4, 1234}, {4, 0, -1}, {16, 4, -1}, {32, 0, -1}};
  const std::string acl =
      std::string("\2\0\0\0", 4).append(reinterpret_cast<const char*>(rules), sizeof rules);
  const char* const name = "system.posix_acl_access";
  const auto acl_of = [&](const std::string& file) {
    std::string bytes(100, '\0');
    bytes.resize(std::max<ssize_t>(0, getxattr(file.c_str(), name, bytes.data(), bytes.size())));
    return bytes;
  };
  save_model(dir / "listed", 1);
  save_model(path, 1);
  if (setxattr((dir / "listed").c_str(), name, acl.data(), acl.size(), 0) != 0) {
    GTEST_SKIP() << "this file system has no access lists";
  }
  save_model(dir / "listed", 2);
  EXPECT_EQ(acl_of(dir / "listed"), acl);

  chmod(path.c_str(), 0640);
  ASSERT_EQ(setxattr(root.c_str(), "system.posix_acl_default", acl.data(), acl.size(), 0), 0);
  save_model(path, 2);
  EXPECT_EQ(acl_of(path), "");
  EXPECT_EQ(mode_of(path), 0640U);
}

TEST_F(Keeping, NoFileTakesTheNumberOfAClosedStandardStream) {
  const int copies[]{dup(0), dup(1), dup(2)};
  int on_standard = 0;
  const std::string problem = thrown_by([&] {
    const FileWatch watch(root, [&](const FileCall& call) {
      on_standard += call.descriptor >= 0 && call.descriptor <= 2 ? 1 : 0;
      return 0;
    });
    const std::function<void()> uses[]{[&] { save_model(index, 1); }, [&] { load(stream, index); },
                                       [&] { save_step(CheckpointFolder(root), 1); }};
    for (const auto& use : uses) {
      for (const int number : {0, 1, 2}) close(number);
      use();
    }
  });
  const bool still_closed = write(1, "x", 1) < 0;
  for (const int number : {0, 1, 2}) {
    dup2(copies[number], number);
    close(copies[number]);
  }
  EXPECT_EQ(problem, "nothing was thrown");
  EXPECT_EQ(on_standard, 0);
  EXPECT_TRUE(still_closed);
}

}  // namespace
}  // namespace tenon::testing
