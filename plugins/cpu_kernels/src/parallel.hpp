// Spreading work over threads, and each thread's scratch memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace tenon::cpu {

using Index = std::int64_t;

constexpr Index divide_up(Index value, Index unit) { return (value + unit - 1) / unit; }
constexpr Index round_up(Index value, Index unit) { return divide_up(value, unit) * unit; }

// A reference to a callable, so that the threading code is compiled once.
template <typename... Parameters>
class Callback {
 public:
  template <typename Function>
  Callback(const Function& function)
      : function_(&function), call_([](const void* self, Parameters... parameters) {
          (*static_cast<const Function*>(self))(parameters...);
        }) {}

  void operator()(Parameters... parameters) const { call_(function_, parameters...); }

 private:
  const void* function_;
  void (*call_)(const void*, Parameters...);
};

// How many threads `work` is worth, counted in elements of a simple pass; at most `limit`.
int parts_for(Index work, Index limit);

// Calls `body(part, parts)` for each part, in parallel, and passes an exception on.
void run_parts(int parts, Callback<int, int> body);

// One part's range of `count` items, cut at multiples of `unit`.
constexpr std::pair<Index, Index> share(Index count, int part, int parts, Index unit = 1) {
  const Index units = divide_up(count, unit);
  return {std::min(count, units * part / parts * unit),
          std::min(count, units * (part + 1) / parts * unit)};
}

// Calls `body(begin, end)` on ranges that cover `count` items, each of which is `cost` work.
void for_ranges(Index count, Index cost, Callback<Index, Index> body);

// Calls `body(item)` for each item, on whichever thread is free: for items of uneven cost.
void for_items(Index count, Index cost, Callback<Index> body);

// Memory that lasts as long as this object, from a stack that the thread keeps between launches.
class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  // Aligned to 64 bytes, with undefined contents. Only a thread's newest Scratch may take.
  template <typename T = float>
  T* take(Index count) {
    return static_cast<T*>(take_bytes(count * sizeof(T)));
  }

 private:
  static void* take_bytes(std::size_t bytes);

  std::size_t used_;
  std::size_t overflows_;
};

// At exit: waits for the commands that teams are running. Later ones run on one thread.
void leave_openmp();

}  // namespace tenon::cpu
