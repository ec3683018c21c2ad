// NumPy's .npz format: a zip archive of .npy files. As in format.hpp, nothing here touches a file,
// and an error's message is written to follow the name of one.
#pragma once

#include <memory>
#include <span>

#include "services/checkpoint/format.hpp"

namespace tenon::checkpoint {

inline constexpr std::uint64_t max_zip_directory_bytes = 100'000'000;
// Deflate reaches 1,032 at most, as on an array of zeros.
inline constexpr std::uint64_t max_zip_expansion = 1'100;

// Several threads may use it.
class Archive {
  struct State;
  struct Reading;

 public:
  struct Member {
    std::uint64_t index;
    std::uint64_t data_start;  // in the member, once it is expanded
    Entry entry;
  };
  // One thread's place in a member, so that reading on does not expand it from its start again.
  using Cursor = std::shared_ptr<Reading>;

  // Reads the list of members, and each one's header.
  explicit Archive(Input input);

  // Sorted by name.
  const std::vector<Member>& members() const { return members_; }

  // The read that reaches a member's end checks the CRC of all of it.
  void read(std::uint64_t index, std::uint64_t offset, std::span<std::byte> bytes,
            Cursor& cursor) const;

 private:
  void add_member(std::uint64_t index, std::string_view name, std::uint64_t size);

  std::shared_ptr<State> state_;
  std::vector<Member> members_;
};

}  // namespace tenon::checkpoint
