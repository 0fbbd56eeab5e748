// Sixteen floats at a time, stored as floats or as bf16.
#pragma once
#include <immintrin.h>

#include <cstdint>

using bf16 = uint16_t;
using Lanes = __m512;
constexpr int LANES = 16;

#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

constexpr int whole_lanes(int count) { return (count + LANES - 1) / LANES * LANES; }

INLINE Lanes load(const float* from) { return _mm512_loadu_ps(from); }
INLINE void store(float* to, Lanes x) { _mm512_storeu_ps(to, x); }
INLINE void add(float* to, Lanes x) { store(to, load(to) + x); }
INLINE __m512i widen(const bf16* from) {
    return _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i*)from));
}
INLINE Lanes load(const bf16* from) { return (Lanes)_mm512_slli_epi32(widen(from), 16); }
INLINE void store(bf16* to, Lanes x) {
    _mm256_storeu_si256((__m256i*)to, (__m256i)_mm512_cvtneps_pbh(x));
}

// Good to 1e-4, well within bf16's precision.
INLINE Lanes sigmoid(Lanes x) {
    Lanes power = x * -1.44269504f;
    Lanes rest = _mm512_reduce_ps(power, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    Lanes cubic = 0.99992522f + rest * (0.69583354f + rest * (0.22606716f + rest * 0.07802452f));
    return _mm512_rcp14_ps(1.0f + _mm512_scalef_ps(cubic, power));  // cubic ≈ 2^rest
}

struct Silu {
    Lanes value, slope;
};

INLINE Silu silu(Lanes x) {
    Lanes gate = sigmoid(x), value = x * gate;
    return {value, gate + value - value * gate};
}
