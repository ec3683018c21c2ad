// Saves on network file systems, tested against models of Linux's clients and not on real mounts.
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <latch>

#include "checkpoint/common.hpp"
#include "checkpoint/file_calls.hpp"
#include "support/ranks.hpp"

namespace tenon::testing {
namespace {

// Each thread is a machine, and the real file is the server's. At its worst a client completes a
// page from the server when it first writes into it, and sends all of the page when it syncs.
class NfsClients {
 public:
  int operator()(const FileCall& call) {
    if (call.name != "write" && call.name != "sync") return 0;
    Pages& pages = dirty_[{std::this_thread::get_id(), call.path}];
    std::fstream server(call.path, std::ios::in | std::ios::out | std::ios::binary);
    if (call.name == "sync") {
      for (const auto& [start, page] : std::exchange(pages, {})) server.seekp(start) << page;
      return 0;
    }
    for (std::string_view rest = call.bytes; !rest.empty();) {
      const std::int64_t at = call.offset + std::ssize(call.bytes) - std::ssize(rest);
      const auto [found, fresh] = pages.try_emplace(at - at % page_bytes, page_bytes, '\0');
      std::string& page = found->second;
      if (fresh) {
        server.clear();
        page.resize(server.seekg(found->first).read(page.data(), page_bytes).gcount());
      }
      const std::string_view part = rest.substr(0, page_bytes - at % page_bytes);
      page.resize(std::max(page.size(), at % page_bytes + part.size()));
      page.replace(at % page_bytes, part.size(), part);
      rest.remove_prefix(part.size());
    }
    return FileWatch::absorbed;
  }

 private:
  static constexpr std::int64_t page_bytes = 65536;
  using Pages = std::map<std::int64_t, std::string>;
  std::map<std::pair<std::thread::id, std::string>, Pages> dirty_;
};

// Locks are mandatory: a locked file can be read and written only through the locking descriptor.
class SmbClient {
 public:
  int operator()(const FileCall& call) {
    if (call.name == "lock") holders_.emplace(call.path, call.descriptor);
    const auto holder = holders_.find(call.path);
    const bool moves_data = call.name == "read" || call.name == "write" || call.name == "resize";
    return moves_data && holder != holders_.end() && holder->second != call.descriptor ? EACCES : 0;
  }

 private:
  std::map<std::string, int> holders_;
};

class Network : public ::testing::Test {
 protected:
  // Every rank has a small model, and the rows of `head` between two of the cuts. No rank syncs
  // before all have written. Gives what each threw.
  std::vector<std::string> save_across(const std::string& target,
                                       const std::vector<std::int64_t>& cuts) {
    const int size = static_cast<int>(cuts.size()) - 1;
    std::vector<std::string> problems(size);
    std::latch written(size);
    ThreadRanks(size).run([&](const Communicator& ranks) {
      const int rank = ranks.rank();
      const Stream on = cpu_stream();
      NamedTensors own = small_model(on, 1);
      own["head"] = head.slice(0, cuts[rank], cuts[rank + 1]);
      SaveOptions options = small_shards_for(target);
      options.across(ranks).part("head", cuts[rank], head.extent(0));
      options.progress([&](std::uint64_t done, std::uint64_t total) {
        if (done == total) written.arrive_and_wait();
      });
      problems[rank] = thrown_by([&] { save(on, target, own, options); });
    });
    return problems;
  }

  Contents whole() {
    NamedTensors tensors = small_model(stream, 1);
    tensors["head"] = head;
    return contents_of(stream, tensors);
  }

  TempDir dir;
  std::string root = std::filesystem::canonical(dir.path());
  std::vector<std::string> targets{root + "/a.safetensors", root + "/b.index.json"};
  Stream stream = cpu_stream();
  // Of two blocks, and small enough for a rank to write on its own thread.
  Tensor head = random_bits(stream, {5000, 1001}, DType::u8, 2);
};

const auto all_succeed = ::testing::Each("nothing was thrown");

TEST_F(Network, TheModelsShowTheFaultsOfPlainWriters) {
  const std::string path = root + "/plain";
  write_file(path, "..");
  {
    const FileWatch nfs(root, NfsClients());
    std::latch written(2);
    const auto write_byte = [&](int at) {
      const int file = open(path.c_str(), O_WRONLY);
      EXPECT_EQ(pwrite(file, "x", 1, at), 1);
      written.arrive_and_wait();
      fsync(file);
      close(file);
    };
    const std::jthread first(write_byte, 0), second(write_byte, 1);
  }
  EXPECT_THAT(read_file(path), ::testing::AnyOf("x.", ".x"));

  const FileWatch smb(root, SmbClient());
  const int locking = open(path.c_str(), O_RDWR), other = open(path.c_str(), O_RDWR);
  flock(locking, LOCK_EX);
  EXPECT_EQ(pwrite(locking, "x", 1, 0), 1);
  EXPECT_EQ(pwrite(other, "x", 1, 0), -1);
  close(locking);
  close(other);
}

TEST_F(Network, RanksOnNfsKeepEachOthersBytes) {
  std::mt19937 random(1);
  for (int round = 0; round < 8; ++round) {
    // Parts of one row to many pages, several of them in one page.
    std::vector<std::int64_t> cuts{0};
    for (int rank = 0; rank < 1 + round / 2; ++rank) {
      cuts.push_back(cuts.back() + 1 + random() % (random() % 2 == 0 ? 70 : 1200));
    }
    cuts.push_back(5000);
    const std::string& target = targets[round % 2];
    {
      const FileWatch nfs(root, NfsClients());
      ASSERT_THAT(save_across(target, cuts), all_succeed);
    }
    EXPECT_EQ(contents_at(stream, target), whole()) << ::testing::PrintToString(cuts);
  }
}

TEST_F(Network, SavesOnSmbWriteNoLockedFile) {
  const FileWatch smb(root, SmbClient());
  for (const std::string& target : targets) {
    for (const auto& cuts : {std::vector<std::int64_t>{0, 5000}, {0, 77, 5000}}) {
      ASSERT_THAT(save_across(target, cuts), all_succeed);
      EXPECT_EQ(contents_at(stream, target), whole());
    }
  }
  const CheckpointFolder folder(root + "/run");
  folder.save(stream, 1, small_model(stream, 1));
  EXPECT_EQ(folder.newest(), 1);
}

TEST_F(Network, ASaveFailsWhereRanksDoNotSeeEachOthersBytes) {
  std::optional<std::thread::id> first_rank;
  const FileWatch private_copies(root, [&](const FileCall& call) {
    if (!first_rank) first_rank = std::this_thread::get_id();
    const bool lost = call.name == "write" && first_rank != std::this_thread::get_id();
    return lost ? FileWatch::absorbed : 0;
  });
  EXPECT_THAT(save_across(targets[0], {0, 77, 5000}),
              ::testing::Each(HasSubstr("does not see the bytes that rank 1 wrote")));
  EXPECT_THAT(files_in(root), IsEmpty());
}

TEST_F(Network, ReplicasThatDifferInOneBitAreRefusedOnAllRanks) {
  save(stream, targets[0], small_model(stream, 1));
  // Ranks 0 and 1 hold the same rows. Where the tensor is split, so do 2 and 3.
  for (const bool split : {false, true}) {
    for (int odd = 0; odd < 4; ++odd) {
      ThreadRanks(4).run([&](const Communicator& ranks) {
        const Stream on = cpu_stream();
        const std::int64_t first = split ? ranks.rank() / 2 * 2500 : 0;
        const Tensor own = clone(on, head.slice(0, first, split ? first + 2500 : 5000));
        if (ranks.rank() == odd) {
          const Tensor last = own.view({-1}).slice(0, own.element_count() - 1, own.element_count());
          fill(on, last, to_vector<std::uint8_t>(on, last)[0] ^ 1);
        }
        const SaveOptions options = SaveOptions().across(ranks).part("head", first, 5000);
        EXPECT_THAT(thrown_by([&] { save(on, targets[0], {{"head", own}}, options); }),
                    HasSubstr("different values of tensor \"head\""));
      });
    }
  }
  EXPECT_EQ(contents_at(stream, targets[0]), contents_of(stream, small_model(stream, 1)));
  EXPECT_THAT(files_in(root), ElementsAre("a.safetensors"));
}

}  // namespace
}  // namespace tenon::testing
