// Preloaded into a program, this makes Highway pass over the best instruction set that the kernels
// would use on this processor: AVX-512 gives way to AVX2, and AVX2 to plain C++.
#include <hwy/targets.h>

namespace {

[[gnu::constructor]] void disable_best_target() {
  const bool has_avx512 = (hwy::SupportedTargets() & HWY_AVX3) != 0;
  hwy::DisableTargets(has_avx512 ? HWY_AVX3 : HWY_AVX2);
}

}  // namespace
