// `sort`. Each value becomes an unsigned key with the same order, and is sorted together with its
// place. So no two entries are equal, and any sort is stable.
#include <hwy/contrib/sort/vqsort.h>

#include <bit>

#include "axes.hpp"
#include "operators.hpp"
#include "typed_rows.hpp"

namespace tenon::cpu {
namespace {

template <typename Key, typename Float>
Key key_of_float(Float value) {
  using Signed = std::make_signed_t<Key>;
  const auto bits = std::bit_cast<Signed>(value);
  constexpr Signed most = std::numeric_limits<Signed>::max();
  constexpr auto infinite = std::bit_cast<Signed>(std::numeric_limits<Float>::infinity());
  const Signed size = bits & most;
  const Signed ordered = size > infinite ? most : bits < 0 ? -size : size;
  return static_cast<Key>(ordered) ^ ~static_cast<Key>(most);
}

// Keys of 32 bits hold any dtype that is no larger.
template <typename Key>
void read_keys(Row row, Index n, Key flip, Key* keys) {
  if (hal::contains(hal::dtypes::all_floats, row.dtype)) {
    using Float = std::conditional_t<sizeof(Key) == sizeof(float), float, double>;
    Float buffer[run_length];
    const Float* const values = read_as(row, n, buffer);
    for (Index i = 0; i < n; ++i) keys[i] = key_of_float<Key>(values[i]) ^ flip;
  } else {
    Index buffer[run_length];
    const Index* const values = read_as(row, n, buffer);
    if (row.dtype != TENON_U32) flip ^= ~(~Key{0} >> 1);
    for (Index i = 0; i < n; ++i) keys[i] = static_cast<Key>(values[i]) ^ flip;
  }
}

// A key and a place in one word, which vectors sort.
struct Packed {
  using Key = std::uint32_t;
  using Entry = std::uint64_t;
  static Entry entry(Key key, Index place) { return Entry{key} << 32 | static_cast<Entry>(place); }
  static Key key(Entry entry) { return entry >> 32; }
  static Index place(Entry entry) { return static_cast<Key>(entry); }
  void sort(Entry* entries, Index n) const { sorter(entries, n, hwy::SortAscending{}); }

  hwy::Sorter sorter;
};

struct Paired {
  using Key = std::uint64_t;
  using Entry = std::pair<Key, Index>;
  static Entry entry(Key key, Index place) { return {key, place}; }
  static Key key(const Entry& entry) { return entry.first; }
  static Index place(const Entry& entry) { return entry.second; }
  static void sort(Entry* entries, Index n) { std::sort(entries, entries + n); }
};

// Finds the first `kept` entries of lines of `length` values. It gathers candidates; whenever they
// fill its room, it keeps the best, and from then on passes over values that do not beat them.
template <typename Form>
class Selection {
 public:
  using Key = typename Form::Key;
  using Entry = typename Form::Entry;

  Selection(Index length, Index kept, bool descending)
      : length_(length),
        kept_(kept),
        room_(std::min(length, 2 * kept + 4 * group)),
        flip_(descending ? ~Key{0} : 0),
        entries_(scratch_.take<Entry>(room_ + group)) {}

  const Entry* select(Row line) {
    count_ = 0;
    for (Index first = 0; first < length_; first += run_length) {
      const Index n = std::min(run_length, length_ - first);
      Key keys[run_length];
      read_keys(line.from(first), n, flip_, keys);
      const Index unseen = std::clamp<Index>(room_ - first, 0, n);
      for (Index i = 0; i < unseen; ++i) entries_[first + i] = Form::entry(keys[i], first + i);
      count_ += unseen;
      for (Index i = unseen; i < n; i += group) offer(keys + i, std::min(group, n - i), first + i);
    }
    form_.sort(entries_, count_);
    return entries_;
  }

 private:
  static constexpr Index group = 32;

  void offer(const Key* keys, Index n, Index first) {
    if (count_ >= room_) {
      form_.sort(entries_, count_);
      count_ = kept_;
      bar_ = Form::key(entries_[kept_ - 1]);
    }
    const Key bar = bar_;
    Key passing = 0;
    for (Index i = 0; i < n; ++i) passing += keys[i] < bar;
    if (passing == 0) return;
    Index count = count_;
    for (Index i = 0; i < n; ++i) {
      entries_[count] = Form::entry(keys[i], first + i);
      count += keys[i] < bar;
    }
    count_ = count;
  }

  const Index length_, kept_, room_;
  const Key flip_;
  Form form_;
  Scratch scratch_;
  Entry* entries_;
  Index count_ = 0;
  Key bar_ = 0;
};

template <typename Form>
void sort_lines(const Arguments& arguments, const Axes& lines, const Axis& axis, Index kept) {
  const Operand &x = arguments.operands[0], &out = arguments.operands[1],
                &index = arguments.operands[2];
  for_ranges(lines.count(), axis.extent + 16 * kept + 64, [&](Index begin, Index end) {
    Selection<Form> selection(axis.extent, kept, arguments.attributes[1] != 0);
    for (Cursor at(lines, begin); begin < end; ++begin, at.next()) {
      const Row line = row_at(x, at[0], axis.strides[0]);
      const auto* const entries = selection.select(line);
      with_bits(x.dtype, [&, values = row_at(out, at[1], axis.strides[1])]<typename Bits>(Bits) {
        for (Index i = 0; i < kept; ++i) {
          values.as<Bits>()[i * values.stride] =
              line.as<Bits>()[Form::place(entries[i]) * line.stride];
        }
      });
      if (!index) continue;
      with_bits(index.dtype, [&, places = row_at(index, at[2], axis.strides[2])]<typename T>(T) {
        for (Index i = 0; i < kept; ++i) {
          places.as<T>()[i * places.stride] = static_cast<T>(Form::place(entries[i]));
        }
      });
    }
  });
}

}  // namespace

void sort(const Arguments& arguments) {
  const Operand& x = arguments.operands[0];
  const Index kept = arguments.operands[1].shape[arguments.attributes[0]];
  const auto [lines, axis] = Lines(arguments.operands, arguments.attributes[0]);
  if (kept == 0 || lines.count() == 0) return;
  const bool packs = hal::element_size(x.dtype) <= 4 && axis.extent <= Index{1} << 32;
  packs ? sort_lines<Packed>(arguments, lines, axis, kept)
        : sort_lines<Paired>(arguments, lines, axis, kept);
}

}  // namespace tenon::cpu
