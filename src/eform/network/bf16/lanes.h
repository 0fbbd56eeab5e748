// Sixteen floats at a time, stored as floats or as bf16.
#pragma once
#include <immintrin.h>

#include <cmath>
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

// SiLU as 32 parabolas: good to 5e-4, which is within bf16's precision, and quicker than exp.
struct SiluTable {
    static constexpr float STEP = 0.625f;
    alignas(64) float terms[3][32] = {};

    SiluTable() {
        auto exact = [](double x) { return x / (1 + std::exp(-x)); };
        for (int i = 1; i < 31; i++) {
            const double x = (i - 16) * STEP, h = 0.433 * STEP;  // Chebyshev's nodes
            const double slope = (exact(x + h) - exact(x - h)) / (2 * h);
            const double bend = (exact(x + h) + exact(x - h) - 2 * exact(x)) / (2 * h * h);
            terms[0][i] = exact(x) - slope * x + bend * x * x;
            terms[1][i] = slope - 2 * bend * x;
            terms[2][i] = bend;
        }
        terms[1][31] = 1;
    }
} const SILU;

struct Silu {
    Lanes value, slope;
};

INLINE Silu silu(Lanes x) {
    constexpr float STEP = SiluTable::STEP, ROUND = 0x1.8p23f;  // leaves an integer in the low bits
    const Lanes inside =
        _mm512_max_ps(_mm512_min_ps(x, _mm512_set1_ps(15 * STEP)), _mm512_set1_ps(-16 * STEP));
    const __m512i piece = (__m512i)(inside * (1 / STEP) + (ROUND + 16));
    auto term = [=](int power) {
        return _mm512_permutex2var_ps(load(SILU.terms[power]), piece, load(SILU.terms[power] + 16));
    };
    const Lanes bend = term(2), chord = term(1) + bend * x;
    return {term(0) + chord * x, chord + bend * x};
}
