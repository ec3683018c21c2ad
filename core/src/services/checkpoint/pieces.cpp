#include "services/checkpoint/pieces.hpp"

#include <algorithm>
#include <array>

#include "services/checkpoint/checksum.hpp"

namespace tenon::checkpoint {
namespace {

constexpr std::array reported_fields{&Piece::output,   &Piece::entry,          &Piece::offset,
                                     &Piece::bytes,    &Piece::position,       &Piece::writer,
                                     &Piece::head,     &Piece::tail,           &Piece::parked,
                                     &Piece::checksum, &Piece::parked_checksum};

// `run` is an unbroken range of the file that one rank writes.
void park_ends(std::span<Piece> run, std::uint64_t& parked_bytes) {
  const std::uint64_t first = whole_pages(run.front().position);
  const std::uint64_t last = (run.back().position + run.back().bytes) / page_bytes * page_bytes;
  for (Piece& piece : run) {
    const std::uint64_t end = piece.position + piece.bytes;
    piece.head = std::clamp(first, piece.position, end) - piece.position;
    piece.tail = end - std::clamp(last, piece.position + piece.head, end);
    piece.parked = parked_bytes;
    parked_bytes += piece.head + piece.tail;
  }
}

void park_shared_pages(std::span<Piece> pieces, std::uint64_t rank, std::uint64_t& parked_bytes) {
  std::size_t start = 0;
  for (std::size_t next = 1; next <= pieces.size(); ++next) {
    const Piece& last = pieces[next - 1];
    if (next < pieces.size() && pieces[next].writer == last.writer &&
        pieces[next].position == last.position + last.bytes) {
      continue;
    }
    if (last.writer == rank) park_ends(pieces.subspan(start, next - start), parked_bytes);
    start = next;
  }
}

void require_seen(std::span<const std::byte> bytes, std::uint64_t checksum, const Piece& piece) {
  if (checksum_of(bytes) == checksum) return;
  throw Error(ErrorCode::io, "rank 0 does not see the bytes that rank " +
                                 std::to_string(piece.writer) +
                                 " wrote; the ranks need a file system that lets several machines "
                                 "write to one file");
}

}  // namespace

Pieces cut_pieces(const Plan& plan, std::uint64_t rank) {
  Pieces own;
  for (const Plan::Output& output : plan.outputs) {
    const std::uint64_t index = own.by_output.size();
    std::vector<Piece>& pieces = own.by_output.emplace_back();
    for (const Plan::Share& share : output.shares) {
      const auto start = output.header.data_start + output.header.entries[share.entry].offset;
      for (std::uint64_t offset = share.begin; offset < share.end; offset += pieces.back().bytes) {
        const std::uint64_t end = std::min(share.end, (offset / block_bytes + 1) * block_bytes);
        pieces.push_back({index, share.entry, offset, end - offset, offset - share.begin,
                          start + offset, share.writer});
      }
    }
    std::ranges::sort(pieces, {}, &Piece::position);
    if (rank != 0) park_shared_pages(pieces, rank, own.parked_bytes);
  }
  return own;
}

void put_piece(Message& report, const Piece& piece) {
  for (const auto field : reported_fields) report.put(piece.*field);
}

std::vector<std::vector<Piece>> take_pieces(std::vector<Message> reports, std::size_t outputs) {
  std::vector<std::vector<Piece>> by_output(outputs);
  for (Message& report : reports) {
    while (!report.at_end()) {
      Piece piece{};
      for (const auto field : reported_fields) piece.*field = report.number();
      by_output.at(piece.output).push_back(piece);
    }
  }
  for (std::vector<Piece>& pieces : by_output) std::ranges::sort(pieces, {}, &Piece::position);
  return by_output;
}

void require_same_as_written(const Piece& own, std::span<const Piece> written, const Header& header,
                             std::uint64_t rank) {
  const Piece& theirs = *std::ranges::lower_bound(written, own.position, {}, &Piece::position);
  if (theirs.checksum == own.checksum) return;
  throw Error(ErrorCode::invalid_argument,
              "ranks " + std::to_string(own.writer) + " and " + std::to_string(rank) +
                  " hold different values of tensor " + in_quotes(header.entries[own.entry].name) +
                  ". If each has its own rows, say so with SaveOptions::part; if they are replicas "
                  "that have drifted, broadcast one or give it on one rank alone");
}

void move_parked_bytes(std::span<const Piece> written, const Path& draft, const File& output) {
  File source;
  std::vector<std::byte> bytes;
  for (const Piece& piece : written) {
    if (piece.head + piece.tail == 0) continue;
    // Opened only now, since it is opening that makes a client drop what it has cached.
    if (source.descriptor() < 0) source = File::for_reading(draft);
    bytes.resize(piece.head + piece.tail);
    source.read(piece.parked, bytes);
    require_seen(bytes, piece.parked_checksum, piece);
    output.write(piece.position, std::span{bytes}.first(piece.head));
    output.write(piece.position + piece.bytes - piece.tail, std::span{bytes}.last(piece.tail));
  }
  if (source.descriptor() >= 0) output.sync();
}

void gather_checksums(std::span<const Piece> written, const Path& output, Header& header) {
  File file;
  std::vector<std::byte> bytes;
  for (const Piece& piece : written) {
    Entry& entry = header.entries.at(piece.entry);
    const std::uint64_t block = piece.offset / block_bytes;
    const std::uint64_t size = std::min(block_bytes, entry.bytes - block * block_bytes);
    if (piece.bytes == size) {
      entry.checksums.at(block) = piece.checksum;
      continue;
    }
    if (piece.offset % block_bytes == 0) {  // the block's other pieces follow
      if (file.descriptor() < 0) file = File::for_reading(output);
      bytes.resize(size);
      file.read(piece.position, bytes);
      entry.checksums.at(block) = checksum_of(bytes);
    }
    require_seen(std::span{bytes}.subspan(piece.offset % block_bytes, piece.bytes), piece.checksum,
                 piece);
  }
}

}  // namespace tenon::checkpoint
