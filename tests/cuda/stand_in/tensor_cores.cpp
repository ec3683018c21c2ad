// Votes, tensor cores and copies into shared memory, with the layouts of PTX's manual.
#include <algorithm>
#include <array>
#include <cstring>

#include "grid.hpp"
#include "machine.hpp"
#include "tenon/hal/dtype.hpp"

namespace stand_in {
namespace {

namespace hal = tenon::hal;

constexpr unsigned block_size = 128;

// What the threads of a block hand to each other. The machine's mutex guards it.
template <typename Item>
class Board {
 public:
  // Gives all items once `meet` has returned. Two sides take turns, since a thread may post again
  // before its neighbours have read.
  const Item* post(const Item& item, void (*meet)()) {
    const unsigned thread = running_thread();
    auto& side = sides_.at(turns_.at(thread) ^= 1U);
    side[thread] = item;
    meet();
    return side.data();
  }
  const Item* post_to_warp(const Item& item) {
    const unsigned first = running_thread() / warp_size * warp_size;
    return post(item, meet_warp) + first;
  }

 private:
  std::array<std::array<Item, block_size>, 2> sides_{};
  std::array<unsigned, block_size> turns_{};
};

struct Copy {
  unsigned* target;
  const unsigned char* source;
};

std::vector<Copy>& pending_copies() {
  static auto& all = *new std::array<std::vector<Copy>, block_size>;
  return all.at(running_thread());
}

bool is_aligned(const void* address) { return reinterpret_cast<std::uintptr_t>(address) % 16 == 0; }

void load(unsigned* four, const unsigned* row, bool transposed) {
  static Board<std::array<std::uint16_t, 8>> board;
  demand(is_aligned(row), "a row of a matrix is not aligned to 16 bytes");
  std::array<std::uint16_t, 8> own{};
  std::memcpy(own.data(), row, sizeof own);
  const std::size_t lane = running_thread() % warp_size, line = lane / 4, pair = lane % 4 * 2;
  const auto* rows = board.post_to_warp(own);
  for (unsigned matrix = 0; matrix < 4; ++matrix, rows += 8) {
    const auto at = [&](std::size_t i) -> unsigned {
      return transposed ? rows[i][line] : rows[line][i];
    };
    four[matrix] = at(pair) | at(pair + 1) << 16;
  }
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;

extern "C" {

// NOLINTBEGIN(readability-identifier-naming,bugprone-reserved-identifier): CUDA's own functions
int __any_sync(unsigned mask, int condition) {
  static Board<bool> board;
  demand(mask == ~0U, "a vote must be among the threads of one whole warp");
  const bool* const votes = board.post_to_warp(condition != 0);
  return std::count(votes, votes + warp_size, true) != 0 ? 1 : 0;
}

int __syncthreads_or(int condition) {
  static Board<bool> board;
  const bool* const votes = board.post(condition != 0, barrier);
  return std::count(votes, votes + block_size, true) != 0 ? 1 : 0;
}
// NOLINTEND(readability-identifier-naming,bugprone-reserved-identifier)

void multiply_matrices(float* sums, const unsigned* a, const unsigned* b, bool is_f16) {
  static Board<std::array<float, 12>> board;  // a's eight elements, and then b's four
  std::array<float, 12> own{};
  for (unsigned i = 0; i < own.size(); ++i) {
    const auto bits = static_cast<std::uint16_t>((i < 8 ? a[i / 2] : b[i / 2 - 4]) >> i % 2 * 16);
    own[i] = is_f16 ? hal::f16_to_float(bits) : hal::bf16_to_float(bits);
  }
  const unsigned lane = running_thread() % warp_size;
  const auto* const all = board.post_to_warp(own);
  for (unsigned i = 0; i < 4; ++i) {
    const unsigned column = lane % 4 * 2 + i % 2;
    for (unsigned k = 0; k < 16; ++k) {
      sums[i] += all[lane / 4 * 4 + k % 8 / 2][k / 8 * 4 + i / 2 * 2 + k % 2] *
                 all[column * 4 + k % 8 / 2][8 + k / 8 * 2 + k % 2];
    }
  }
}

void load_matrices(unsigned* four, const unsigned* row) { load(four, row, false); }
void load_transposes(unsigned* four, const unsigned* row) { load(four, row, true); }

// Until the wait, the target holds NaN.
void start_copy(unsigned* target, const unsigned char* source) {
  demand(is_aligned(target) && is_aligned(source), "a copy is not aligned to 16 bytes");
  std::memset(target, 0xff, 16);
  pending_copies().push_back({target, source});
}

void await_copies() {
  for (const auto& [target, source] : pending_copies()) std::memcpy(target, source, 16);
  pending_copies().clear();
}

unsigned rounded_pair(float low, float high, bool is_f16) {
  const auto rounded = [&](float value) -> unsigned {
    return is_f16 ? hal::float_to_f16(value) : hal::float_to_bf16(value);
  };
  return rounded(low) | rounded(high) << 16;
}
}
