#include "sgemm.hpp"

#include <dnnl.h>
#include <omp.h>
#include <pthread.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <new>
#include <thread>
#include <vector>

#include "room.hpp"
#include "tenon/hal/helper.hpp"

namespace tenon::cpu {
namespace {

std::atomic<bool> exiting{false};
std::atomic<int> threads_inside{0};

void leave_onednn() {
  exiting = true;
  while (threads_inside != 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

// oneDNN takes an large aligned buffer for each call. Before 2.38, glibc puts the offcuts at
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

dnnl_status_t call_onednn(const Matrix& a, const Matrix& b, const Matrix& out, bool accumulate) {
  const auto order = [](const Matrix& matrix) { return matrix.plain() ? 'N' : 'T'; };
  const auto stride = [](const Matrix& matrix) {
    const Matrix stored = matrix.plain() ? matrix : matrix.transposed();
    return std::max(stored.row_stride, stored.columns);
  };
  thread_local bool heap_is_ready = false;
  if (!std::exchange(heap_is_ready, true)) fill_small_block_cache();
  const int threads = omp_get_max_threads();
  omp_set_num_threads(1);
  const dnnl_status_t status =
      dnnl_sgemm(order(a), order(b), out.rows, out.columns, a.columns, 1, a.floats(), stride(a),
                 b.floats(), stride(b), accumulate ? 1 : 0, out.floats(), stride(out));
  omp_set_num_threads(threads);
  return status;
}

// oneDNN generates each family of kernels on first use, and registers its destructor then.
void use_each_kernel_family() {
  // It writes the code without asking whether it got the memory: 6 MiB with AVX2.
  constexpr std::size_t ample_mebibytes = 64;
  const std::lock_guard lock(room_mutex());
  if (!has_room_for_mappings(ample_mebibytes)) {
    throw hal::Failure(TENON_OUT_OF_MEMORY, "the host cannot map " +
                                                std::to_string(ample_mebibytes) +
                                                " MiB, in which oneDNN generates its code");
  }
  constexpr Index side = 128;
  std::vector<float> zeros(side * side), results(side * side);
  const Matrix plain = plain_matrix(zeros.data(), side, side, side);
  for (const Index rows : {Index{1}, Index{4}, side}) {
    for (const Index columns : {Index{1}, Index{4}, side}) {
      for (const Matrix& a : {plain, plain.transposed()}) {
        for (const Matrix& b : {plain, plain.transposed()}) {
          call_onednn(a.row_range(0, rows), b.column_range(0, columns),
                      plain_matrix(results.data(), rows, columns, side), false);
        }
      }
    }
  }
}

}  // namespace

void prepare_sgemm() {
  [[maybe_unused]] static const bool prepared = [] {
    use_each_kernel_family();
    // Registered after those destructors, so it runs before them.
    std::atexit(leave_onednn);
    pthread_atfork(nullptr, nullptr, [] { threads_inside = 0; });
    return true;
  }();
}

bool sgemm(const Matrix& a, const Matrix& b, const Matrix& out, bool accumulate) {
  ++threads_inside;
  const bool usable = !exiting;
  const bool failed = usable && call_onednn(a, b, out, accumulate) != dnnl_success;
  --threads_inside;
  if (failed) throw std::bad_alloc();  // the arguments are valid
  return usable;
}

}  // namespace tenon::cpu
