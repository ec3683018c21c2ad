// Dividing a save's files among its ranks, so that no page has two writers.
//
// A network file system's client may write back a whole page of which it changed a part, over what
// another machine wrote there. So a rank writes in place only the pages that it fills alone. It
// parks its bytes of the others in pages of its own, at the end of the draft, and rank 0 moves them
// into place when all have synced. Rank 0 itself parks nothing, so a save by one rank moves
// nothing.
#pragma once

#include "services/checkpoint/plan.hpp"

namespace tenon::checkpoint {

// The largest that Linux has. Its clients cache larger runs of pages too, but do not read the rest
// of one to complete it if the descriptor is for writing only, as all of a save's are.
inline constexpr std::uint64_t page_bytes = 64 << 10;

constexpr std::uint64_t whole_pages(std::uint64_t bytes) {
  return (bytes + page_bytes - 1) / page_bytes * page_bytes;
}

// What one rank has of one block of an entry.
struct Piece {
  std::uint64_t output;
  std::uint64_t entry;
  std::uint64_t offset;  // in the entry's stored bytes
  std::uint64_t bytes;
  std::uint64_t source_offset;  // likewise, in the rank's tensor
  std::uint64_t position;       // in the file
  std::uint64_t writer;         // another rank, if this one has only a replica
  // Its first `head` and last `tail` bytes go to `parked` in the draft, one after the other.
  std::uint64_t head = 0;
  std::uint64_t tail = 0;
  std::uint64_t parked = 0;
  std::uint64_t checksum = 0;
  std::uint64_t parked_checksum = 0;
};

struct Pieces {
  std::vector<std::vector<Piece>> by_output;  // each in the order of the file
  std::uint64_t parked_bytes = 0;             // `parked` counts from the start of these
};

Pieces cut_pieces(const Plan& plan, std::uint64_t rank);

void put_piece(Message& report, const Piece& piece);
// Those of all reports, by output, and each in the order of the file.
std::vector<std::vector<Piece>> take_pieces(std::vector<Message> reports, std::size_t outputs);

// Throws unless `own`, which has its checksum, holds what its writer wrote.
void require_same_as_written(const Piece& own, std::span<const Piece> written, const Header& header,
                             std::uint64_t rank);

// These are for rank 0, once all ranks have synced `written`, the pieces of one output. They throw
// if the file system does not show them what the other ranks wrote.

void move_parked_bytes(std::span<const Piece> written, const Path& draft, const File& output);
// Reads back the blocks that several ranks wrote, since none of them has seen all of such a block.
void gather_checksums(std::span<const Piece> written, const Path& output, Header& header);

}  // namespace tenon::checkpoint
