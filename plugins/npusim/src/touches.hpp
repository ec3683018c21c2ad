// What commands have done to a buffer.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>

namespace npusim {

// What a command, or a file transfer, does to a range of a buffer.
struct Touch {
  std::uint64_t begin;
  std::uint64_t end;
  bool writes;
  std::string_view by;  // static text
};

// For each byte, the last of one lane's touches. Whoever follows that one follows the earlier ones.
class LastTouches {
 public:
  // The number of the last command that was added.
  std::uint64_t last() const { return last_; }

  // Notes that command `number`, the newest, covers the bytes from `begin` to `end`.
  void add(std::uint64_t begin, std::uint64_t end, std::uint64_t number, const Touch& touch) {
    const auto past = cut_at(end);
    const auto first = cut_at(begin);
    pieces_.emplace_hint(pieces_.erase(first, past), begin, Piece{end, number, touch});
    last_ = number;
  }

  // A touch of these bytes by a command after `known`, or null.
  const Touch* find(std::uint64_t begin, std::uint64_t end, std::uint64_t known) const {
    if (last_ <= known) return nullptr;
    for (auto piece = pieces_.lower_bound(end); piece != pieces_.begin();) {
      if ((--piece)->second.end <= begin) break;
      if (piece->second.number > known) return &piece->second.touch;
    }
    return nullptr;
  }

 private:
  struct Piece {
    std::uint64_t end;
    std::uint64_t number;
    Touch touch;
  };
  using Pieces = std::map<std::uint64_t, Piece>;  // disjoint, by their first bytes

  // Splits the piece that lies across `position`, and gives the first one from there on.
  Pieces::iterator cut_at(std::uint64_t position) {
    const auto next = pieces_.lower_bound(position);
    if (next == pieces_.begin() || std::prev(next)->second.end <= position) return next;
    Piece& across = std::prev(next)->second;
    const auto rest = pieces_.emplace_hint(next, position, across);
    across.end = position;
    return rest;
  }

  Pieces pieces_;
  std::uint64_t last_ = 0;
};

}  // namespace npusim
