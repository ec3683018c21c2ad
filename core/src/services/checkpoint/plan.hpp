// Where each tensor of a save goes, and which rank writes it.
#pragma once

#include "services/checkpoint/ranks.hpp"
#include "services/checkpoint/save.hpp"

namespace tenon::checkpoint {

struct Plan {
  // The stored bytes [begin, end) of an entry, which this rank's tensor of that name holds.
  struct Share {
    std::size_t entry;
    std::uint64_t begin;
    std::uint64_t end;
    std::size_t writer;  // of the ranks that hold these bytes
  };
  struct Output {
    Header header;  // its checksums are zero until the data is written
    std::uint64_t data_bytes = 0;
    std::vector<Share> shares;
  };

  Format format;
  std::vector<Output> outputs;  // one, or the shards

  std::string header_bytes(const Output& output) const;
};

Format format_for(const Path& path);

// Checks one rank's arguments, and describes them in `offer`.
void make_offer(const Save& save, Message& offer);

// Every rank gets the same layout, or the same error, from the same offers.
Plan make_plan(std::vector<Message> offers, int rank);

}  // namespace tenon::checkpoint
