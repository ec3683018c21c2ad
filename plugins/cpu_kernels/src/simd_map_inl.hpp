// Making a step out of a function of one chunk. Highway includes this file once for each
// instruction set.
#if defined(TENON_CPU_SIMD_MAP_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef TENON_CPU_SIMD_MAP_INL_HPP
#undef TENON_CPU_SIMD_MAP_INL_HPP
#else
#define TENON_CPU_SIMD_MAP_INL_HPP
#endif

#include <cstring>
#include <utility>

#include "map_steps.hpp"
#include "simd_inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {

// The last few elements are padded to a chunk, so that they go through the same code as the others.
// The sizes are those of an element of the result and of each source.
template <std::size_t OutSize, std::size_t... Sizes>
HWY_NOINLINE void finish_step(StepFunction whole, const void* a, const void* b, void* out, Index n,
                              const void* c) {
  constexpr std::size_t sizes[3]{Sizes...};
  const void* const sources[]{a, b, c};
  alignas(64) std::byte padded[3][chunk * 8], results[chunk * OutSize];
  for (std::size_t i = 0; i < sizeof...(Sizes); ++i) {
    std::memset(padded[i], 0, chunk * sizes[i]);
    std::memcpy(padded[i], sources[i], n * sizes[i]);
  }
  whole(padded[0], padded[1], results, chunk, padded[2], 0);
  std::memcpy(out, results, n * OutSize);
}

// 16-bit floats take several steps, during which memory would stand idle.
template <typename T>
HWY_INLINE void fetch_ahead(const void* place) {
  if constexpr (sizeof(T) == 2) __builtin_prefetch(static_cast<const std::byte*>(place) + 2048);
}

template <auto Body, auto Rest, typename Out, typename... In, std::size_t... Places>
HWY_INLINE void run_chunks(StepFunction self, const void* const* sources, Out* out, Index n,
                           unsigned uniform, std::index_sequence<Places...>) {
  const std::byte* at[3]{static_cast<const std::byte*>(sources[Places])...};
  const std::size_t advances[]{((uniform >> Places & 1U) != 0 ? 0 : chunk * sizeof(In))...};
  for (; n >= chunk; n -= chunk, out += chunk) {
    (fetch_ahead<In>(at[Places]), ...);
    fetch_ahead<Out>(out);
    Body(out, reinterpret_cast<const In*>(at[Places])...);
    ((at[Places] += advances[Places]), ...);
  }
  if constexpr (!std::is_null_pointer_v<decltype(Rest)>) {
    Rest(out, n, reinterpret_cast<const In*>(at[Places])...);
  } else if (n != 0) {
    finish_step<sizeof(Out), sizeof(In)...>(self, at[0], at[1], out, n, at[2]);
  }
}

template <auto Body, auto Rest, typename Out, typename... In>
void step(const void* a, const void* b, void* out, Index n, const void* c, unsigned uniform) {
  const void* const sources[]{a, b, c};
  run_chunks<Body, Rest, Out, In...>(step<Body, Rest, Out, In...>, sources, static_cast<Out*>(out),
                                     n, uniform, std::index_sequence_for<In...>{});
}

template <auto Body, auto Rest, typename Out, typename... In>
constexpr StepFunction step_with(void (*)(Out*, const In*...)) {
  return step<Body, Rest, Out, In...>;
}

// `Body(out, sources...)` computes one chunk. `Rest(out, n, sources...)`, if there is one, computes
// fewer elements with the same results, and spares the padding.
template <auto Body, auto Rest = nullptr>
inline constexpr StepFunction step_of = step_with<Body, Rest>(Body);

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
