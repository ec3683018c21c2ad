// One group's keys and values, a block at a time, in the forms that attention multiplies them in.
#pragma once

#include "attention_tile.hpp"

namespace tenon::cpu::attending {

// A block of keys, or of values.
struct Forms {
  Matrix rows;     // a row for each
  Matrix columns;  // a column for each
  bool finite;     // false if that is not known
};

struct Block {
  Index first_key = -1;
  Forms keys{}, values{};

  bool finite() const { return keys.finite && values.finite; }
};

class Blocks {
 public:
  enum class Use : std::uint8_t {
    thin,      // the rows of both, as they are stored unless a row has gaps
    forward,   // the keys' columns and the values' rows, in f32
    backward,  // the columns of both and the keys' rows, in f32
  };

  // With `keep`, a block is made only once. Without, it takes the memory of the one before.
  Blocks(const Problem& problem, Index b, Index group, Use use, bool keep, Scratch& scratch);

  bool thin() const { return use_ == Use::thin; }
  const Block& at(Index first_key);
  // Fetches one tile row's share of the block after this one, unless that is made already.
  void fetch_next(Index first_key, Index r) const;

 private:
  // Where the keys or values come from, and where their copies go.
  struct Side {
    Matrix stored;
    float* rows = nullptr;
    float* columns = nullptr;
    bool keeps_rows = false;

    Forms make(Index first_key, Index place) const;
  };

  Use use_;
  Index places_, last_made_ = 0;
  Block* blocks_;
  Side keys_, values_;
};

}  // namespace tenon::cpu::attending
