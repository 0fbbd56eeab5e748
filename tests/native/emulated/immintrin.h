// The AVX-512 instructions that the bf16 kernel uses, in plain C++, so that any processor tests it.
#pragma once
#include <cstdint>
#include <cstring>

#define VECTOR(Number, bytes) Number __attribute__((vector_size(bytes), may_alias))
typedef VECTOR(float, 64) __m512;
typedef VECTOR(uint32_t, 64) __m512i;
typedef VECTOR(uint16_t, 64) __m512bh;
typedef VECTOR(uint16_t, 32) __m256i;

template <class Vector>
Vector read_bytes(const void* from, size_t bytes = sizeof(Vector)) {
    Vector x{};
    return std::memcpy(&x, from, bytes), x;
}

inline __m512 _mm512_loadu_ps(const void* from) { return read_bytes<__m512>(from); }
inline __m512i _mm512_loadu_si512(const void* from) { return read_bytes<__m512i>(from); }
inline __m256i _mm256_loadu_si256(const void* from) { return read_bytes<__m256i>(from); }
inline __m512 _mm512_maskz_loadu_ps(unsigned low_lanes, const void* from) {
    return read_bytes<__m512>(from, 4 * __builtin_popcount(low_lanes));
}
inline void _mm512_storeu_ps(void* to, __m512 x) { std::memcpy(to, &x, 64); }
inline void _mm512_storeu_si512(void* to, __m512i x) { std::memcpy(to, &x, 64); }
inline void _mm256_storeu_si256(void* to, __m256i x) { std::memcpy(to, &x, 32); }
inline __m512 _mm512_set1_ps(float x) { return __m512{} + x; }
inline __m512i _mm512_set1_epi32(uint32_t x) { return __m512i{} + x; }
#define _mm512_setr_epi32(...) (__m512i{__VA_ARGS__})
inline __m512 _mm512_max_ps(__m512 a, __m512 b) { return a > b ? a : b; }
inline __m512 _mm512_min_ps(__m512 a, __m512 b) { return a < b ? a : b; }
inline __m512i _mm512_slli_epi32(__m512i x, int bits) { return x << bits; }
inline __m512i _mm512_cvtepu16_epi32(__m256i x) { return __builtin_convertvector(x, __m512i); }
inline __m512i _mm512_castsi256_si512(__m256i x) { return read_bytes<__m512i>(&x, 32); }

inline __m256i _mm512_cvtneps_pbh(__m512 x) {
    const __m512i bits = (__m512i)x;
    return __builtin_convertvector((bits + 0x7fff + (bits >> 16 & 1)) >> 16, __m256i);
}

inline __m512 _mm512_dpbf16_ps(__m512 sum, __m512bh a, __m512bh b) {
    const __m512i x = (__m512i)a, y = (__m512i)b;
    return sum + (__m512)(x & 0xffff0000) * (__m512)(y & 0xffff0000) +
           (__m512)(x << 16) * (__m512)(y << 16);
}

inline float _mm512_reduce_add_ps(__m512 x) {
    float sum = 0;
    for (int i = 0; i < 16; i++) sum += x[i];
    return sum;
}

inline __m512 _mm512_permutex2var_ps(__m512 a, __m512i index, __m512 b) {
    return __builtin_shuffle(a, b, index);
}
inline __m512i _mm512_permutex2var_epi16(__m512i a, __m512i index, __m512i b) {
    return (__m512i)__builtin_shuffle((__m512bh)a, (__m512bh)b, (__m512bh)index);
}
