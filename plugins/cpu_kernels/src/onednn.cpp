#include "onednn.hpp"

#include <omp.h>
#include <pthread.h>

#include <array>
#include <cstdlib>
#include <map>
#include <new>
#include <vector>

#include "exit_gate.hpp"
#include "room.hpp"
#include "tenon/hal/helper.hpp"

namespace tenon::cpu::onednn {
namespace {

// oneDNN writes its code without asking whether it got the memory: 6 MiB of shared code with AVX2,
// and at most a few for one primitive.
constexpr std::size_t mebibytes_to_start = 64;
constexpr std::size_t mebibytes_for_primitive = 16;

// Behind this cache is oneDNN's own, of 1,024 primitives, which is too slow to ask at each call.
constexpr std::size_t most_cached = 512;

constinit ExitGate gate;

// oneDNN takes a large aligned buffer for each call. Before 2.38, glibc puts the offcuts at
// both ends into the thread's cache of small blocks, where they fence the freed buffer in, too
// short for the next request: the heap grows by a buffer a call. A full cache takes no offcuts.
void fill_small_block_cache() {
  constexpr std::size_t blocks_per_size = 7, size_step = 16, largest_size = 1032;
  for (std::size_t size = largest_size; size > size_step; size -= size_step) {
    void* volatile blocks[blocks_per_size];  // or the compiler leaves the calls out
    for (auto& block : blocks) block = std::malloc(size);
    for (auto& block : blocks) std::free(block);
  }
}

struct OneThread {
  int threads = omp_get_max_threads();

  OneThread() { omp_set_num_threads(1); }
  ~OneThread() { omp_set_num_threads(threads); }
};

}  // namespace

void start(Callback<> use) {
  const std::lock_guard lock(room_mutex());
  try {
    if (!has_room_for_mappings(mebibytes_to_start)) throw std::bad_alloc();
    visit(use);
  } catch (const std::bad_alloc&) {
    throw hal::Failure(TENON_OUT_OF_MEMORY, "the host cannot map " +
                                                std::to_string(mebibytes_to_start) +
                                                " MiB, in which oneDNN generates its code");
  }
  // Registered after oneDNN's destructors, so it runs before them.
  std::atexit([] {
    leave_openmp();  // first, so that the commands that it waits for still have oneDNN
    gate.close();
  });
  // A thread that was inside at a fork may have held a lock, which the child would wait for in
  // vain.
  pthread_atfork(nullptr, nullptr, [] {
    if (gate.forget_threads()) gate.close();
  });
}

void visit(Callback<> body) {
  thread_local bool heap_is_ready = false;
  if (!std::exchange(heap_is_ready, true)) fill_small_block_cache();
  const ExitGate::Pass pass(gate);
  if (!pass) return;
  const OneThread one_thread;
  try {
    body();
  } catch (const dnnl::error& error) {
    if (error.status == dnnl_out_of_memory) throw std::bad_alloc();
    throw;
  }
}

const dnnl::engine& engine() {
  static const auto* const engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *engine;
}

dnnl::primitive_attr attributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

void Primitive::operator()(std::initializer_list<Argument> arguments) const {
  std::array<dnnl::memory, 5> memories;
  std::array<dnnl_exec_arg_t, 5> list{};
  int count = 0;
  const auto add = [&](const Argument& argument) {
    if (argument.data == nullptr) return;
    memories.at(count) = dnnl::memory(argument.layout, engine(), const_cast<void*>(argument.data));
    list[count] = {argument.role, memories[count].get()};
    ++count;
  };
  std::ranges::for_each(arguments, add);
  Scratch scratch;
  if (const auto bytes = static_cast<Index>(temporaries_.get_size())) {
    add({DNNL_ARG_SCRATCHPAD, temporaries_, scratch.take<std::byte>(bytes)});
  }
  dnnl::stream stream(engine());
  dnnl::error::wrap_c_api(
      dnnl_primitive_execute(primitive_.get(), stream.get(), count, list.data()),
      "oneDNN could not run a primitive");
  stream.wait();
}

Value find_or_make(std::span<const Index> key, Callback<Value&> make) {
  struct Cache {
    std::mutex mutex;
    std::map<std::vector<Index>, Value> values;
  };
  static auto* const cache = new Cache;  // a stream may still use it during exit
  std::vector<Index> whole_key(key.begin(), key.end());
  const std::lock_guard lock(cache->mutex);
  if (const auto found = cache->values.find(whole_key); found != cache->values.end()) {
    return found->second;
  }
  if (cache->values.size() == most_cached) cache->values.clear();
  const std::lock_guard room(room_mutex());
  if (!has_room_for_mappings(mebibytes_for_primitive)) return nullptr;
  Value value;
  make(value);
  return cache->values[std::move(whole_key)] = value;
}

}  // namespace tenon::cpu::onednn
