// Making a step out of a function of one chunk. Highway includes this file once for each
// instruction set.
#if defined(TENON_CPU_SIMD_MAP_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef TENON_CPU_SIMD_MAP_INL_HPP
#undef TENON_CPU_SIMD_MAP_INL_HPP
#else
#define TENON_CPU_SIMD_MAP_INL_HPP
#endif

#include <cstring>

#include "map_steps.hpp"
#include "simd_inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {

// The last few elements are padded to a chunk, so that they go through the same code as the others.
// The sizes are of elements, and 0 for a source that is absent.
template <std::size_t OutSize, std::size_t... Sizes>
HWY_NOINLINE void finish_step(StepFunction step, const void* a, const void* b, void* out, Index n,
                              const void* c) {
  constexpr std::size_t sizes[3]{Sizes...};
  const void* const sources[]{a, b, c};
  alignas(64) std::byte padded[3][chunk * 8], results[chunk * OutSize];
  for (std::size_t i = 0; i < sizeof...(Sizes); ++i) {
    std::memset(padded[i], 0, chunk * sizes[i]);
    std::memcpy(padded[i], sources[i], n * sizes[i]);
  }
  step(padded[0], padded[1], results, chunk, padded[2], 0);
  std::memcpy(out, results, n * OutSize);
}

template <auto Body, typename Out, typename A, typename B = A, typename C = A, int Sources = 1>
void step_of_chunks(const void* first, const void* second, void* results, Index n,
                    const void* third, unsigned uniform) {
  auto* a = static_cast<const A*>(first);
  auto* b = static_cast<const B*>(second);
  auto* c = static_cast<const C*>(third);
  auto* out = static_cast<Out*>(results);
  const auto advance = [=](unsigned source) { return (uniform >> source & 1U) != 0 ? 0 : chunk; };
  for (; n >= chunk; n -= chunk, out += chunk) {
    if constexpr (Sources == 1) Body(out, a);
    if constexpr (Sources == 2) Body(out, a, b);
    if constexpr (Sources == 3) Body(out, a, b, c);
    a += advance(0);
    if constexpr (Sources >= 2) b += advance(1);
    if constexpr (Sources == 3) c += advance(2);
  }
  if (n == 0) return;
  constexpr StepFunction self = step_of_chunks<Body, Out, A, B, C, Sources>;
  if constexpr (Sources == 1) finish_step<sizeof(Out), sizeof(A)>(self, a, b, out, n, c);
  if constexpr (Sources == 2) finish_step<sizeof(Out), sizeof(A), sizeof(B)>(self, a, b, out, n, c);
  if constexpr (Sources == 3) {
    finish_step<sizeof(Out), sizeof(A), sizeof(B), sizeof(C)>(self, a, b, out, n, c);
  }
}

template <auto Body, typename Out, typename... In>
constexpr StepFunction step_with(void (*)(Out*, const In*...)) {
  if constexpr (sizeof...(In) == 3) {
    return step_of_chunks<Body, Out, In..., 3>;
  } else if constexpr (sizeof...(In) == 2) {
    return step_of_chunks<Body, Out, In..., Out, 2>;
  } else {
    return step_of_chunks<Body, Out, In...>;
  }
}

// `Body(out, sources...)` computes one chunk.
template <auto Body>
inline constexpr StepFunction step_of = step_with<Body>(Body);

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
